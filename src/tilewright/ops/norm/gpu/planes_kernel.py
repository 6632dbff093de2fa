"""The kernels of the `planes` and `channels` variants. A block is [LANES, VECTOR], with a lane in one plane.

A column is one channel of the whole batch in a batch norm, and one plane in a group norm.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import divide
from tilewright.ops.norm.gpu.arguments import NormNumbers, NormPointers
from tilewright.ops.norm.gpu.finish_kernel import store_partials
from tilewright.ops.norm.gpu.formulas import (
    gradient_terms,
    load_affine,
    load_averages,
    load_coefficients,
    load_data,
    program_number,
    save_running_statistics,
    store_parameter_gradients,
    store_result,
    to_work,
)
from tilewright.ops.norm.gpu.moments import (
    finish_statistics,
    merge_rows,
    recentre,
    rounded_product,
    sum_rows,
    zeros,
)
from tilewright.ops.norm.gpu.partials import PartialsShape
from tilewright.ops.norm.gpu.planes import PlaneSizes


@triton.jit
def _owners(plane: tl.tensor, sizes: PlaneSizes, NORM: tl.constexpr) -> tl.tuple:
    """The planes' cohorts and channels."""
    channel = divide(plane, sizes.channels)[1]
    if NORM.is_batch_norm:
        cohort = channel
    else:
        cohort = divide(plane, sizes.group)[0]
    return cohort, channel


@triton.jit
def _block(
    sizes: PlaneSizes,
    column: tl.tensor,
    first: tl.tensor,
    LANES: tl.constexpr,
    VECTOR: tl.constexpr,
    NORM: tl.constexpr,
) -> tl.tuple:
    """The offsets and the mask of a column's vectors from `first` on."""
    number = first + tl.arange(0, LANES)[:, None].to(column.dtype)
    if NORM.is_batch_norm:
        sample, within = divide(number, sizes.plane)
        start = (sample * sizes.channels.value + column) * sizes.plane.value + within
    else:
        start = column * sizes.plane.value + number
    return start * VECTOR + tl.arange(0, VECTOR)[None, :], number < sizes.column_vectors


@triton.jit
def _sum_column(
    at: NormPointers,
    sizes: PlaneSizes,
    column: tl.tensor,
    split: tl.tensor,
    splits: tl.tensor,
    coefficients: tl.tuple,
    LANES: tl.constexpr,
    VECTOR: tl.constexpr,
    UNROLL: tl.constexpr,
    NORM: tl.constexpr,
) -> tl.tuple:
    """One split's partial sums, each of shape [1, 1]. Only the backward pass has coefficients."""
    count = zeros(LANES, 1, NORM)
    pivot = zeros(LANES, 1, NORM)
    plain = zeros(LANES, 1, NORM)
    product = zeros(LANES, 1, NORM)
    for first in range(split * (UNROLL * LANES), sizes.column_vectors, splits * (UNROLL * LANES)):
        loaded = ()
        masks = ()
        for i in tl.static_range(UNROLL):
            offsets, mask = _block(sizes, column, first + i * LANES, LANES, VECTOR, NORM)
            loaded = loaded + (load_data(at, offsets, mask, False, NORM),)
            masks = masks + (mask,)
        if NORM.is_backward:
            for i in tl.static_range(UNROLL):
                dz, centred = gradient_terms(loaded[i], coefficients, NORM)
                plain += tl.sum(dz, 1, keep_dims=True)
                product += tl.sum(dz * centred, 1, keep_dims=True)
        else:
            for i in tl.static_range(UNROLL):
                x = to_work(loaded[i][0], NORM)
                if i == 0:
                    pivot = tl.where(count == 0, tl.sum(x, 1, keep_dims=True) * (1.0 / VECTOR), pivot)
                centred = x - pivot
                count += masks[i].to(count.dtype) * VECTOR
                plain += tl.where(masks[i], tl.sum(centred, 1, keep_dims=True), 0.0)
                product += tl.where(masks[i], tl.sum(centred * centred, 1, keep_dims=True), 0.0)
            count, pivot, plain, product = recentre((count, pivot, plain, product))
    if NORM.is_backward:
        totals = sum_rows(plain, rounded_product(product, coefficients[1]))
    else:
        totals = merge_rows((count, pivot, plain, product))
    return totals


@triton.jit
def _as_block(number: tl.tensor) -> tl.tuple:
    """A number as a [1, 1] block, and a mask that is true for it."""
    return number + tl.zeros((1, 1), number.dtype), tl.full((1, 1), True, tl.int1)


@triton.jit
def sum_planes(
    at: NormPointers,
    numbers: NormNumbers,
    sizes: PlaneSizes,
    partials: PartialsShape,
    LANES: tl.constexpr,
    VECTOR: tl.constexpr,
    UNROLL: tl.constexpr,
    NORM: tl.constexpr,
) -> None:
    """The splits take the steps in turn, so all move through memory together and its end stays cached."""
    program = program_number(numbers)
    column = program // partials.splits
    split = program % partials.splits
    own, exists = _as_block(column)
    coefficients = ()
    if NORM.is_backward:
        cohort, channel = _owners(own, sizes, NORM)
        coefficients = load_coefficients(at, numbers, cohort, channel, exists, NORM)
    totals = _sum_column(at, sizes, column, split, partials.splits, coefficients, LANES, VECTOR, UNROLL, NORM)
    store_partials(at, partials, split, own, exists, totals)


@triton.jit
def apply_planes(
    at: NormPointers,
    numbers: NormNumbers,
    sizes: PlaneSizes,
    LANES: tl.constexpr,
    VECTOR: tl.constexpr,
    NORM: tl.constexpr,
) -> None:
    """The elementwise pass. It starts at the end of memory, which the kernel before it left in the cache."""
    number = (tl.num_programs(0) - 1 - program_number(numbers)) * LANES + tl.arange(0, LANES)[:, None]
    mask = number < sizes.all_vectors
    offsets = number * VECTOR + tl.arange(0, VECTOR)[None, :]
    data = load_data(at, offsets, mask, NORM.training, NORM)
    cohort, channel = _owners(divide(number, sizes.plane)[0], sizes, NORM)
    coefficients = load_coefficients(at, numbers, cohort, channel, mask, NORM)
    store_result(at, offsets, mask, data, coefficients, load_averages(at, numbers, cohort, mask, NORM), NORM)
    save_running_statistics(at, numbers, NORM)


@triton.jit
def normalize_channels(
    at: NormPointers,
    numbers: NormNumbers,
    sizes: PlaneSizes,
    LANES: tl.constexpr,
    VECTOR: tl.constexpr,
    UNROLL: tl.constexpr,
    NORM: tl.constexpr,
) -> None:
    """A program makes both passes over one channel. The second runs backwards, from the newest data."""
    column = program_number(numbers)
    channel, exists = _as_block(column)
    if NORM.is_backward:
        coefficients = load_coefficients(at, numbers, channel, channel, exists, NORM)
        dbias, dweight = _sum_column(at, sizes, column, 0, 1, coefficients, LANES, VECTOR, UNROLL, NORM)
        store_parameter_gradients(at, channel, exists, dbias, dweight, NORM)
        share = coefficients[2] / numbers.cohort_size
        averages = (dbias * share, dweight * share)
    else:
        weight, bias = load_affine(at, channel, exists, NORM)
        averages = ()
        moments = _sum_column(at, sizes, column, 0, 1, averages, LANES, VECTOR, UNROLL, NORM)
        mean, rstd = finish_statistics(at, numbers, channel, exists, moments, NORM)
        coefficients = (mean, rstd, weight, bias)
    steps = tl.cdiv(sizes.column_vectors, UNROLL * LANES)
    for step in range(0, steps):
        first = (steps - 1 - step) * (UNROLL * LANES)
        blocks = ()
        loaded = ()
        for i in tl.static_range(UNROLL):
            block = _block(sizes, column, first + i * LANES, LANES, VECTOR, NORM)
            blocks = blocks + (block,)
            loaded = loaded + (load_data(at, block[0], block[1], True, NORM),)
        for i in tl.static_range(UNROLL):
            store_result(at, blocks[i][0], blocks[i][1], loaded[i], coefficients, averages, NORM)
