"""The small kernels that merge the partial sums of a split norm, and the helper that stores those.

The partials are a [fields, splits, batches, columns] array. The forward pass has the four fields of moments.
The backward pass has two: the sum of dz, and the sum of dz * (x - mean) * rstd.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import divide
from tilewright.ops.norm.gpu.arguments import ColumnMap, NormNumbers, NormPointers
from tilewright.ops.norm.gpu.formulas import load_affine, program_number, store_parameter_gradients
from tilewright.ops.norm.gpu.moments import finish_statistics, merge, merge_rows, sum_rows, zeros
from tilewright.ops.norm.gpu.partials import PartialsShape


@triton.jit
def store_partials(
    at: NormPointers,
    partials: PartialsShape,
    split: tl.tensor,
    column: tl.tensor,
    mask: tl.tensor,
    fields: tl.tuple,
) -> None:
    """Store one split's sums. `column` counts through all batches."""
    for i in tl.static_range(len(fields)):
        tl.store(
            at.partials + (i * partials.field_size + split * partials.split_size + column), fields[i], mask
        )


@triton.jit
def _block(first: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tuple:
    """The [ROWS, 1] numbers of a block's terms, and the [1, COLUMNS] numbers of its results."""
    return tl.arange(0, ROWS)[:, None].to(first.dtype), first + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def finish_forward(
    at: NormPointers,
    numbers: NormNumbers,
    partials: PartialsShape,
    column_map: ColumnMap,
    TERMS: tl.constexpr,
    COHORTS: tl.constexpr,
    NORM: tl.constexpr,
) -> None:
    """A program merges the moments of COHORTS cohorts, TERMS partials of each at a time."""
    term, cohort = _block(program_number(numbers) * COHORTS, TERMS, COHORTS)
    exists = cohort < numbers.cohorts
    terms = partials.splits * column_map.cohort.value
    nothing = zeros(TERMS, COHORTS, NORM)
    moments = (nothing, nothing, nothing, nothing)
    for first in range(0, terms, TERMS):
        split, within = divide(first + term, column_map.cohort)
        pointers = at.partials + (split * partials.split_size + cohort * column_map.cohort.value + within)
        mask = exists & (first + term < terms)
        loaded = ()
        for i in tl.static_range(4):
            loaded = loaded + (tl.load(pointers + i * partials.field_size, mask, 0),)
        moments = merge(moments, loaded)
    finish_statistics(at, numbers, cohort, exists, merge_rows(moments), NORM)


@triton.jit
def _sum_channels(
    at: NormPointers,
    numbers: NormNumbers,
    partials: PartialsShape,
    column_map: ColumnMap,
    program: tl.tensor,
    TERMS: tl.constexpr,
    CHANNELS: tl.constexpr,
    NORM: tl.constexpr,
) -> None:
    """Write dweight and dbias. A batch norm's averages follow from the same sums."""
    term, channel = _block(program * CHANNELS, TERMS, CHANNELS)
    exists = channel < numbers.channels
    terms = partials.splits * partials.batches * column_map.channel.value
    dbias = zeros(TERMS, CHANNELS, NORM)
    dweight = zeros(TERMS, CHANNELS, NORM)
    for first in range(0, terms, TERMS):
        row, within = divide(first + term, column_map.channel)
        pointers = at.partials + (row * partials.columns.value + channel * column_map.channel.value + within)
        mask = exists & (first + term < terms)
        dbias += tl.load(pointers, mask, 0)
        dweight += tl.load(pointers + partials.field_size, mask, 0)
    dbias, dweight = sum_rows(dbias, dweight)
    store_parameter_gradients(at, channel, exists, dbias, dweight, NORM)
    if NORM.is_batch_norm and NORM.training:
        weight, _ = load_affine(at, channel, exists, NORM)
        _store_averages(at, numbers, channel, exists, weight * dbias, weight * dweight)


@triton.jit
def _store_averages(
    at: NormPointers,
    numbers: NormNumbers,
    cohort: tl.tensor,
    mask: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
) -> None:
    tl.store(at.averages + cohort, first / numbers.cohort_size, mask)
    tl.store(at.averages + numbers.cohorts + cohort, second / numbers.cohort_size, mask)


@triton.jit
def _sum_groups(
    at: NormPointers,
    numbers: NormNumbers,
    partials: PartialsShape,
    column_map: ColumnMap,
    program: tl.tensor,
    TERMS: tl.constexpr,
    COHORTS: tl.constexpr,
    NORM: tl.constexpr,
) -> None:
    """Write a group norm's averages."""
    term, cohort = _block(program * COHORTS, TERMS, COHORTS)
    exists = cohort < numbers.cohorts
    terms = partials.splits * column_map.cohort.value
    plain = zeros(TERMS, COHORTS, NORM)
    product = zeros(TERMS, COHORTS, NORM)
    for first in range(0, terms, TERMS):
        split, within = divide(first + term, column_map.cohort)
        column = cohort * column_map.cohort.value + within
        mask = exists & (first + term < terms)
        channel = divide(divide(column, partials.columns)[1], column_map.channel)[0]
        weight = load_affine(at, channel, mask, NORM)[0]
        pointers = at.partials + (split * partials.split_size + column)
        plain += weight * tl.load(pointers, mask, 0)
        product += weight * tl.load(pointers + partials.field_size, mask, 0)
    plain, product = sum_rows(plain, product)
    _store_averages(at, numbers, cohort, exists, plain, product)


@triton.jit
def finish_backward(
    at: NormPointers,
    numbers: NormNumbers,
    partials: PartialsShape,
    column_map: ColumnMap,
    channel_programs: tl.tensor,
    TERMS: tl.constexpr,
    RESULTS: tl.constexpr,
    SUMS_GROUPS: tl.constexpr,
    NORM: tl.constexpr,
) -> None:
    """The first `channel_programs` programs sum over channels. With SUMS_GROUPS, the rest sum over groups."""
    program = program_number(numbers)
    if program < channel_programs:
        _sum_channels(at, numbers, partials, column_map, program, TERMS, RESULTS, NORM)
    elif SUMS_GROUPS:
        _sum_groups(at, numbers, partials, column_map, program - channel_programs, TERMS, RESULTS, NORM)
