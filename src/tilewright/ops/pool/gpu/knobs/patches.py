"""The knobs of `pixels`, `rows` and their marching forms."""

from __future__ import annotations

import math
from typing import NamedTuple

from tilewright.backends.gpu.limits import SECTOR_BYTES
from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.integers import ceil_div
from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.gpu.arguments import Geometry
from tilewright.ops.pool.gpu.knobs.limits import (
    CACHE_LINE_BYTES,
    MAX_LOADS,
    MIN_DOUBLING_WINDOW,
    MIN_LANES_PER_CORE,
)
from tilewright.ops.pool.gpu.marching import MarchingPixels, MarchingRows
from tilewright.ops.pool.gpu.patch import (
    Pixels,
    Rows,
    doubled,
    inputs_along,
    is_power_of_two,
    is_small,
    spatial_order,
)
from tilewright.ops.pool.gpu.reducer import GpuWindowReducer
from tilewright.ops.pool.problem import PoolProblem

_MIN_BYTES_IN_FLIGHT = 64  # new input per lane that hides the memory's latency
_MAX_LOAD_RATIO = 0.8  # a patch doubles only if that cuts its inputs per output to this fraction
_MARCHING_OUTPUTS_PER_CORE = 32 << 10  # a marching lane takes several patches, so there are fewer lanes
_MAX_NARROW_PATCH_LOADS = 80
_MIN_FULL_LOAD_BYTES = 8
_SHARERS_OF_3X3 = 9


def _patch_inputs(axes: tuple[Axis, ...], tile: list[int]) -> int:
    return math.prod(map(inputs_along, axes, tile))


def _grow_patch(
    axes: tuple[Axis, ...],
    tile: list[int],
    free_axes: list[int],
    max_outputs: int,
    max_inputs: int,
    input_bytes: int,
) -> list[int]:
    """The patch, doubled along the free axes while that saves loads or too few bytes are in flight."""
    while 2 * math.prod(tile) <= max_outputs:
        best = min((doubled(tile, axis) for axis in free_axes), key=lambda each: _patch_inputs(axes, each))
        if _patch_inputs(axes, best) > max_inputs or best[0] > 8:
            break
        new_inputs = math.prod(min(a.stride, a.window) * extent for a, extent in zip(axes, tile, strict=True))
        saves_loads = _patch_inputs(axes, best) <= 2 * _MAX_LOAD_RATIO * _patch_inputs(axes, tile)
        if not saves_loads and new_inputs * input_bytes >= _MIN_BYTES_IN_FLIGHT:
            break
        tile = best
    return tile


def _marching_tile(problem: PoolProblem, vector: int, tile: list[int], device: Device) -> list[int] | None:
    """A patch of depth 1 to move along the depth, if that beats the given one of depth 2."""
    depth = problem.axes3[0]
    is_compute_bound = problem.indexed or problem.input.dtype.itemsize <= 2
    is_large = depth.out >= 4 and problem.output.size >= _MARCHING_OUTPUTS_PER_CORE * device.cores
    slides = depth.stride == 1 and depth.dilation == 1 and depth.window > 1
    if not (is_compute_bound and is_large and slides and tile[0] == 2):
        return None
    return [1, 4 if vector <= 2 and tile[1] == 2 else tile[1], tile[2]]


class _Reuse(NamedTuple):
    """How much a problem's windows overlap, and what that means for a patch of pixels."""

    sharers: float  # the windows that share a tap
    paired: bool  # see `pairs_channels`
    is_merge_bound: bool  # merges then cost more than loads, and a large patch saves merges

    @classmethod
    def of(cls, problem: PoolProblem, device: Device) -> _Reuse:
        geometry = Geometry.of(problem)
        sharers = problem.taps / math.prod(axis.stride for axis in problem.axes)
        return cls(sharers, pairs_channels(problem, device), geometry.rank == 2 and sharers > _SHARERS_OF_3X3)


def pairs_channels(problem: PoolProblem, device: Device) -> bool:
    """Whether a register holds two channels' values, and another their taps' numbers."""
    reducer = GpuWindowReducer.of(problem, device, fixed_window=True)
    return Geometry.of(problem).max_channel_vector() > 1 and reducer.in_pairs(device).paired


def _pixel_vector(problem: PoolProblem, reuse: _Reuse) -> int:
    vector = min(8, Geometry.of(problem).max_channel_vector())
    shares_little = reuse.sharers < _SHARERS_OF_3X3
    # Half-width vectors leave the registers for a larger patch (5x5: 0.97 against 0.93).
    if max(axis.window for axis in problem.axes) > 3 or (problem.taps > 16 and shares_little):
        vector = min(vector, max(4, 8 // problem.input.dtype.itemsize))
    if problem.indexed:
        vector = min(vector, 4 if shares_little or (reuse.paired and not reuse.is_merge_bound) else 2)
    return vector


def _max_pixels(problem: PoolProblem, vector: int, reuse: _Reuse, device: Device) -> int:
    """The outputs of a patch that fit the registers, and leave enough lanes."""
    if problem.indexed and not reuse.paired:
        max_elements = 16
    elif reuse.paired or problem.input.dtype.itemsize == 8 or problem.needs_fp64 or problem.counts_nans:
        max_elements = 32
    else:
        max_elements = 64
    outputs = min(16 if Geometry.of(problem).rank > 1 or reuse.sharers > 3 else 8, max_elements // vector)
    has_few_lanes = problem.output.size // (vector * outputs) < MIN_LANES_PER_CORE * device.cores
    return min(outputs, 4) if has_few_lanes else outputs


def _narrow_width(problem: PoolProblem, load_bytes: int, reuse: _Reuse) -> int:
    """The columns of a patch whose loads or pixels are small."""
    rank = Geometry.of(problem).rank
    if rank == 1 and load_bytes < _MIN_FULL_LOAD_BYTES:
        return 8 if load_bytes == 1 else 4
    if rank == 2 and load_bytes == 4 and problem.axes[-1].stride == 1 and not reuse.is_merge_bound:
        return 1  # 3x3 in fp32: 0.96 against 0.81
    return 2


def of_pixels(problem: PoolProblem, device: Device) -> Instance:
    geometry, itemsize, reuse = Geometry.of(problem), problem.input.dtype.itemsize, _Reuse.of(problem, device)
    vector = _pixel_vector(problem, reuse)
    if is_small(problem, device):
        return Pixels(min(vector, 2 if problem.indexed or itemsize > 2 else 4), warps=8)
    max_outputs, load_bytes = _max_pixels(problem, vector, reuse, device), vector * itemsize
    free_axes = spatial_order(geometry.rank)
    tile = _grow_patch(geometry.axes, [1, 1, 1], free_axes, max_outputs, MAX_LOADS, load_bytes)

    # With small loads or small pixels, a wide patch spreads a warp's loads over too many cache lines.
    has_small_loads = load_bytes < _MIN_FULL_LOAD_BYTES and not (reuse.paired and reuse.is_merge_bound)
    has_small_pixels = problem.channels * itemsize < SECTOR_BYTES
    if (has_small_loads or has_small_pixels) and problem.axes[-1].window < MIN_DOUBLING_WINDOW:
        tile[2] = min(tile[2], _narrow_width(problem, load_bytes, reuse))
        if reuse.is_merge_bound and not problem.indexed:
            tile = _grow_patch(geometry.axes, tile, [1], max_outputs, _MAX_NARROW_PATCH_LOADS, load_bytes)

    # A group covers at least one cache line of each pixel, and more where lines straddle pixels.
    min_group = 8 if geometry.rank == 3 else 16
    group = max(64 if has_small_loads else min_group, CACHE_LINE_BYTES // load_bytes)
    may_march = problem.axes[0].window > 2 and not reuse.paired
    if may_march and (flat := _marching_tile(problem, vector, tile, device)):
        vector = min(vector, 4) if problem.adds else vector
        return MarchingPixels(vector, flat[0], flat[1], flat[2], group=max(group, 16))
    if reuse.paired and reuse.sharers >= _SHARERS_OF_3X3:
        group = max(group, 32)
    return Pixels(vector, tile[0], tile[1], tile[2], group=group)


def _loads_per_row(width: Axis, rows: Rows) -> int:
    """At most how many loads one row of a patch takes."""
    loads = ceil_div((rows.tile_w - 1) * width.stride + width.span, rows.vector)
    if rows.vector > 1:  # the first tap may lie anywhere in its vector
        loads += 1
    return min(loads, inputs_along(width, rows.tile_w))


def _row_vectors(problem: PoolProblem, width: Axis, has_few_outputs: bool) -> tuple[int, ...]:
    """The vector widths to try, best first."""
    if not is_power_of_two(width.stride):  # a lane would store more columns than it loads at once
        return (1,) if has_few_outputs else (2, 1)
    if has_few_outputs:
        return (4, 1)
    if width.window > width.stride == 1 and (problem.indexed or problem.taps > 9):
        return (4, 2, 1)
    return (8, 4, 2, 1)


def of_rows(problem: PoolProblem, device: Device) -> Instance | None:
    geometry = Geometry.of(problem).for_rows()
    depth, height, width = geometry.axes
    has_few_outputs = is_small(problem, device) or height.out < 3
    vectors = _row_vectors(problem, width, has_few_outputs)
    candidates = (Rows(vector, 1, 1, vector // math.gcd(vector, width.stride)) for vector in vectors)
    rows = next((each for each in candidates if each.supports(problem, device)), None)
    if rows is None or _loads_per_row(width, rows) * depth.window * height.window > MAX_LOADS:
        return None
    if has_few_outputs:
        return rows
    if rows.vector == 1 and width.stride == 1 and width.window >= 3 and not problem.indexed:
        return None  # single loads that overlap: 0.49 at 5x5, where doubling has 0.74
    max_rows = 8 if width.stride == 1 else 4
    max_outputs = min(max_rows * rows.tile_w, 2 * max_rows if problem.indexed else 32)
    max_inputs = min(128, (MAX_LOADS // _loads_per_row(width, rows)) * inputs_along(width, rows.tile_w))
    free_axes = [1, 0] if geometry.rank == 3 else [1]
    itemsize = problem.input.dtype.itemsize
    tile = _grow_patch(geometry.axes, [1, 1, rows.tile_w], free_axes, max_outputs, max_inputs, itemsize)
    if flat := _marching_tile(problem, rows.vector, tile, device):
        return MarchingRows(rows.vector, *flat)
    return Rows(rows.vector, *tile)


def column_patches(channel_vector: int, itemsize: int) -> list[tuple[int, int]]:
    """The (vector, rows) of the patches that take pixels as columns, best first.

    There are none if a pixel's own channels already make full loads.
    """
    if channel_vector * itemsize >= _MIN_FULL_LOAD_BYTES:
        return []
    return [(vector, rows) for vector, rows in ((4, 4), (2, 8)) if vector > channel_vector]


def pixels_as_columns(problem: PoolProblem, device: Device) -> Instance | None:
    shapes = column_patches(Geometry.of(problem).max_channel_vector(), problem.input.dtype.itemsize)
    candidates = (Rows(vector, 1, rows, vector) for vector, rows in shapes)
    return next((each for each in candidates if each.supports(problem, device)), None)


def marching_pixel(problem: PoolProblem) -> Instance | None:
    """One output at a time along the depth, where that beats `doubling`."""
    itemsize, max_vector = problem.input.dtype.itemsize, Geometry.of(problem).max_channel_vector()
    has_small_pixels = problem.channels * itemsize < 2 * SECTOR_BYTES
    if (has_small_pixels and not problem.indexed) or (itemsize > 2 and max_vector > 1):
        return None
    return MarchingPixels(min(2 if problem.indexed else 4, max_vector), 1, 1, 1, group=64)


def single_pixel(problem: PoolProblem) -> Instance:
    """For adaptive windows, whose patches have one output."""
    vector = min(4, Geometry.of(problem).max_channel_vector())
    return Pixels(vector, group=32 if problem.channels_last else 1)
