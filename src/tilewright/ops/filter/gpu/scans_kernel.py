"""The kernel for a long window along one axis.

A program computes LANES segments of LENGTH results, which is less than a window. So each window is a suffix
of the first LENGTH taps, then taps that the whole segment shares, then a prefix of the last LENGTH taps.
Segments lie along the tile's axis DIM, so that its last axis follows memory.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import as_constexpr, divide, offset_of
from tilewright.backends.gpu.prefetch_kernel import prefetch_l2
from tilewright.backends.gpu.ranking import best_value_along
from tilewright.ops.filter.gpu.arguments import Batch, FilterNumbers, GpuAxis
from tilewright.ops.filter.gpu.reducer import extended, load_taps, maximum, merge, minimum, store_windows
from tilewright.ops.filter.gpu.scans import Segments


@triton.jit
def _load(
    x: tl.tensor,
    position: tl.tensor,
    is_inside: tl.tensor,
    axis: GpuAxis,
    numbers: FilterNumbers,
    REDUCER: tl.constexpr,
) -> tl.tensor:
    """Most programs read no border, and skip its arithmetic."""
    is_cval = tl.zeros(position.shape, tl.int1)
    if not is_inside:
        position, is_cval = extended(position, axis)
    return load_taps(x + position * axis.source, None, is_cval, numbers, REDUCER)


@triton.jit
def _prefixes(taps: tl.tensor, DIM: tl.constexpr, REDUCER: tl.constexpr) -> tl.tensor:
    if REDUCER.op == "max":
        prefixes = tl.associative_scan(taps, DIM, maximum)
    elif REDUCER.op == "min":
        prefixes = tl.associative_scan(taps, DIM, minimum)
    else:
        prefixes = tl.cumsum(taps, DIM)
    return prefixes


@triton.jit
def filter_scans(
    x: tl.tensor,
    y: tl.tensor,
    numbers: FilterNumbers,
    axis: GpuAxis,
    batch: Batch,
    segments: Segments,
    prefetch: tl.tuple,
    LENGTH: tl.constexpr,
    LANES: tl.constexpr,
    DIM: tl.constexpr,
    REDUCER: tl.constexpr,
) -> None:
    prefetch_l2(x, prefetch)
    step = tl.expand_dims(tl.arange(0, LENGTH), 1 - DIM)
    segment = tl.program_id(0).to(axis.extent.dtype) * LANES + tl.expand_dims(tl.arange(0, LANES), DIM)
    rest, beside = divide(tl.minimum(segment, segments.count - 1), segments.beside)
    outer, along = divide(rest, segments.along)
    line = outer * segments.beside.value + beside
    x += offset_of(line, batch.source)
    first = along * LENGTH - axis.left
    last = first + (axis.size - 1)
    is_inside = tl.min(((first >= 0) & (last + LENGTH <= axis.extent)).to(tl.int32)) != 0

    # The suffixes are the prefixes of the reversed taps, reversed.
    backwards = LENGTH - 1 - step
    reversed_suffixes = _prefixes(
        _load(x, first + backwards, is_inside, axis, numbers, REDUCER), DIM, REDUCER
    )
    suffixes = tl.gather(reversed_suffixes, tl.broadcast_to(backwards, reversed_suffixes.shape), DIM)
    prefixes = _prefixes(_load(x, last + step, is_inside, axis, numbers, REDUCER), DIM, REDUCER)
    shared = tl.full(prefixes.shape, REDUCER.identity, prefixes.dtype)
    for start in range(LENGTH, axis.size - 1, LENGTH):
        taps = _load(x, first + start + step, is_inside, axis, numbers, REDUCER)
        shared = tl.where(start + step < axis.size - 1, merge(shared, taps, REDUCER), shared)
    if REDUCER.op == "mean":
        middle = tl.sum(shared, DIM, keep_dims=True)
    else:
        middle = best_value_along(shared, DIM, as_constexpr(REDUCER.ranking))
    windows = merge(merge(suffixes, middle, REDUCER), prefixes, REDUCER)

    position = along * LENGTH + step
    pointers = y + offset_of(line, batch.target) + position * axis.target
    store_windows(pointers, (segment < segments.count) & (position < axis.extent), windows, numbers, REDUCER)
