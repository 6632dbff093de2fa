"""The kernel of the `registers` variant. A program's tile is [ROWS, RUN]; see `HeldBlock`."""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import divide
from tilewright.ops.norm.gpu.arguments import NormNumbers, NormPointers
from tilewright.ops.norm.gpu.finish_kernel import store_partials
from tilewright.ops.norm.gpu.formulas import (
    gradient_terms,
    load_affine,
    load_data,
    load_statistics,
    program_number,
    store_parameter_gradients,
    store_result,
    to_work,
)
from tilewright.ops.norm.gpu.moments import finish_statistics, rounded_product
from tilewright.ops.norm.gpu.partials import PartialsShape
from tilewright.ops.norm.gpu.registers import HeldSizes


@triton.jit
def _sum_except(block: tl.tensor, KEPT_AXIS: tl.constexpr) -> tl.tensor:
    """The sum over the other axis than KEPT_AXIS. If that is -1, it is the scalar sum over both."""
    if KEPT_AXIS == -1:
        total = tl.sum(block)
    else:
        total = tl.sum(block, 1 - KEPT_AXIS, keep_dims=True)
    return total


@triton.jit
def normalize_in_registers(
    at: NormPointers,
    numbers: NormNumbers,
    sizes: HeldSizes,
    partials: PartialsShape,
    ROWS: tl.constexpr,
    RUN: tl.constexpr,
    VECTOR: tl.constexpr,
    CHANNEL_AXIS: tl.constexpr,
    NORM: tl.constexpr,
) -> None:
    COHORT_AXIS: tl.constexpr = CHANNEL_AXIS if NORM.is_batch_norm else -1
    program = program_number(numbers)
    batch, block = divide(program, sizes.blocks)
    row = tl.arange(0, ROWS)[:, None]
    along = tl.arange(0, RUN)[None, :]
    row_exists = row < sizes.rows
    along_exists = along < sizes.run * VECTOR
    cohort = program
    cohort_exists = program < numbers.cohorts
    if CHANNEL_AXIS == -1:
        channel = cohort
        channel_exists = cohort_exists
    elif CHANNEL_AXIS == 0:
        channel = block * sizes.rows + row
        channel_exists = row_exists
    else:
        channel = block * sizes.run * VECTOR + along
        along_exists &= channel < sizes.pitch * VECTOR
        channel_exists = along_exists
        if NORM.is_batch_norm:
            cohort = channel
            cohort_exists = channel_exists

    offsets = (batch * sizes.batch_step + block * sizes.block_step + row * sizes.pitch) * VECTOR + along
    mask = row_exists & along_exists
    data = load_data(at, offsets, mask, False, NORM)
    if CHANNEL_AXIS == 0:  # Triton would repeat a [ROWS, 1] load for each element of a vector
        each_row = tl.arange(0, ROWS)
        weight, bias = load_affine(at, block * sizes.rows + each_row, each_row < sizes.rows, NORM)
        weight = weight[:, None]
        bias = bias[:, None]
    else:
        weight, bias = load_affine(at, channel, channel_exists, NORM)
    if NORM.is_backward:
        mean, rstd = load_statistics(at, numbers, cohort, cohort_exists, NORM)
        dz, centred = gradient_terms(data, (mean, rstd, weight, bias), NORM)
        dbias = _sum_except(dz, CHANNEL_AXIS)
        dweight = _sum_except(dz * centred, CHANNEL_AXIS) * rstd
        share = weight / numbers.cohort_size
        if NORM.is_batch_norm:
            store_parameter_gradients(at, channel, channel_exists, dbias, dweight, NORM)
            averages = (dbias * share, dweight * share)
        else:
            if NORM.has_dweight or NORM.has_dbias:
                column = batch * numbers.channels + channel
                store_partials(at, partials, 0, column, channel_exists, (dbias, dweight))
            averages = (tl.sum(rounded_product(dbias, share)), tl.sum(rounded_product(dweight, share)))
    else:
        x = to_work(data[0], NORM)
        pivot = _sum_except(x, COHORT_AXIS) / numbers.cohort_size
        centred = tl.where(mask, x - pivot, 0.0)
        linear = _sum_except(centred, COHORT_AXIS)
        moments = (numbers.cohort_size, pivot, linear, _sum_except(centred * centred, COHORT_AXIS))
        mean, rstd = finish_statistics(at, numbers, cohort, cohort_exists, moments, NORM)
        averages = ()
    store_result(at, offsets, mask, data, (mean, rstd, weight, bias), averages, NORM)
