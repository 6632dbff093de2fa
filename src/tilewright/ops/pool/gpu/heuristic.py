"""The GPU instance for a plain pooling: a pure function of the problem and the device.

Image and batch sizes enter only through a few classes (alignment, small or large), so a stream of
different sizes compiles few kernels. Figures in the comments are shares of copy on an H100.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tilewright.backends.gpu.limits import SECTOR_BYTES
from tilewright.backends.targets import max_shared_bytes
from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.integers import ceil_div, next_power_of_two
from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.by_reduce import ByReduce
from tilewright.ops.pool.gpu import table, whole
from tilewright.ops.pool.gpu.arguments import Geometry
from tilewright.ops.pool.gpu.boxes import Boxes
from tilewright.ops.pool.gpu.ck_tile import CkTile
from tilewright.ops.pool.gpu.doubling import Doubling
from tilewright.ops.pool.gpu.marching import MarchingPixels, MarchingRows
from tilewright.ops.pool.gpu.merge_plan import plan_merges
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
from tilewright.ops.pool.gpu.whole import WholeImage
from tilewright.ops.pool.problem import PoolProblem

VARIANTS = (Pixels, Rows, MarchingPixels, MarchingRows, Doubling, Boxes, WholeImage, ByReduce, CkTile)

_MAX_LOADS = 64  # unrolled in one lane; Triton's compile time grows with the square of their number
_MAX_SMALL_TAPS = 48  # past this, several lanes may share a window
_MIN_BYTES_IN_FLIGHT = 64  # new input per lane that hides the memory's latency
_MAX_LOAD_RATIO = 0.8  # a patch doubles only if that cuts its inputs per output to this fraction
_TINY_OUTPUTS_PER_CORE = 256  # below this, strips of several rows would leave multiprocessors idle
_MARCHING_OUTPUTS_PER_CORE = 32 << 10  # a marching lane takes several patches, so there are fewer lanes
_MIN_LANES_PER_CORE = 512
_MIN_DOUBLING_WINDOW = 7  # from this width on, overlapping windows are cheaper by doubling
_MAX_PAIRED_PATCH_WINDOW = 9
_MAX_SHORT_DOUBLING = 9  # a wider window would waste too many of 32 columns
_MAX_DOUBLING_SPAN = 2048
_CACHE_LINE_BYTES = 128


def _overlaps(axis: Axis) -> bool:
    return axis.window > axis.stride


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


def _pixels(problem: PoolProblem, device: Device) -> Instance:
    geometry = Geometry.of(problem)
    itemsize = problem.input.dtype.itemsize
    reuse = problem.taps / math.prod(axis.stride for axis in problem.axes)  # windows that share a tap
    vector = min(8, geometry.max_channel_vector())
    # Half-width vectors leave the registers for a larger patch (5x5: 0.97 against 0.93).
    if max(axis.window for axis in problem.axes) > 3 or (problem.taps > 16 and reuse < 9):
        vector = min(vector, max(4, 8 // itemsize))
    paired = vector > 1 and GpuWindowReducer.of(problem, device, fixed_window=True).in_pairs(device).paired
    # Where many windows share a tap, merges cost more than loads, and a large patch saves merges.
    is_merge_bound = geometry.rank == 2 and reuse > 9
    if problem.indexed:
        vector = min(vector, 4 if reuse < 9 or (paired and not is_merge_bound) else 2)
    if is_small(problem, device):
        return Pixels(min(vector, 2 if problem.indexed or itemsize > 2 else 4), warps=8)

    if problem.indexed and not paired:
        max_elements = 16
    elif paired or itemsize == 8 or problem.needs_fp64 or problem.counts_nans:
        max_elements = 32
    else:
        max_elements = 64
    max_outputs = min(16 if geometry.rank > 1 or reuse > 3 else 8, max_elements // vector)
    if problem.output.size // (vector * max_outputs) < _MIN_LANES_PER_CORE * device.cores:
        max_outputs = min(max_outputs, 4)
    load_bytes = vector * itemsize
    tile = _grow_patch(
        geometry.axes, [1, 1, 1], spatial_order(geometry.rank), max_outputs, _MAX_LOADS, load_bytes
    )

    # With small loads or small pixels, a wide patch spreads a warp's loads over too many cache lines.
    has_small_loads = load_bytes < 8 and not (paired and is_merge_bound)
    has_small_pixels = problem.channels * itemsize < SECTOR_BYTES
    if (has_small_loads or has_small_pixels) and problem.axes[-1].window < _MIN_DOUBLING_WINDOW:
        max_width = 2
        if geometry.rank == 1 and has_small_loads:
            max_width = 8 if load_bytes == 1 else 4
        elif geometry.rank == 2 and load_bytes == 4 and problem.axes[-1].stride == 1 and not is_merge_bound:
            max_width = 1  # 3x3 in fp32: 0.96 against 0.81
        tile[2] = min(tile[2], max_width)
        if is_merge_bound and not problem.indexed:
            tile = _grow_patch(geometry.axes, tile, [1], max_outputs, 80, load_bytes)

    # A group covers at least one cache line of each pixel, and more where lines straddle pixels.
    min_group = 8 if geometry.rank == 3 else 16
    group = max(64 if has_small_loads else min_group, _CACHE_LINE_BYTES // load_bytes)
    if problem.axes[0].window > 2 and not paired and (flat := _marching_tile(problem, vector, tile, device)):
        vector = min(vector, 4) if problem.adds else vector
        return MarchingPixels(vector, flat[0], flat[1], flat[2], group=max(group, 16))
    if paired and reuse >= 9:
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
    if _overlaps(width) and width.stride == 1 and (problem.indexed or problem.taps > 9):
        return (4, 2, 1)
    return (8, 4, 2, 1)


def _rows(problem: PoolProblem, device: Device) -> Instance | None:
    geometry = Geometry.of(problem, signals_as_rows=True)
    depth, height, width = geometry.axes
    has_few_outputs = is_small(problem, device) or height.out < 3
    vectors = _row_vectors(problem, width, has_few_outputs)
    candidates = (Rows(vector, 1, 1, vector // math.gcd(vector, width.stride)) for vector in vectors)
    rows = next((each for each in candidates if each.supports(problem, device)), None)
    if rows is None or _loads_per_row(width, rows) * depth.window * height.window > _MAX_LOADS:
        return None
    if has_few_outputs:
        return rows
    if rows.vector == 1 and width.stride == 1 and width.window >= 3 and not problem.indexed:
        return None  # single loads that overlap: 0.49 at 5x5, where doubling has 0.74
    max_rows = 8 if width.stride == 1 else 4
    max_outputs = min(max_rows * rows.tile_w, 2 * max_rows if problem.indexed else 32)
    max_inputs = min(128, (_MAX_LOADS // _loads_per_row(width, rows)) * inputs_along(width, rows.tile_w))
    free_axes = [1, 0] if geometry.rank == 3 else [1]
    itemsize = problem.input.dtype.itemsize
    tile = _grow_patch(geometry.axes, [1, 1, rows.tile_w], free_axes, max_outputs, max_inputs, itemsize)
    if flat := _marching_tile(problem, rows.vector, tile, device):
        return MarchingRows(rows.vector, *flat)
    return Rows(rows.vector, *tile)


def _unrolled_rows(height: Axis, tile_h: int) -> int:
    plan = plan_merges(height.window, height.stride, height.dilation, tile_h, long_segments=True)
    return sum(min(length, 16) for length in plan.lengths)


def _packs_two_values(problem: PoolProblem) -> bool:
    """Whether two partial results share a register."""
    return not (problem.indexed or problem.adds) and problem.input.dtype.itemsize <= 2


def _doubling_pixels(problem: PoolProblem, device: Device) -> Instance:
    itemsize = problem.input.dtype.itemsize
    packs = _packs_two_values(problem)
    max_vector = Geometry.of(problem).max_channel_vector()
    has_long_pixels = problem.channels * itemsize >= _CACHE_LINE_BYTES and max_vector >= 8
    if problem.adds and itemsize == 2 and has_long_pixels and problem.axes[-1].span <= _MAX_SHORT_DOUBLING:
        return _with_best_height(Doubling(8, 1, 32, 4, 8), (8,), problem, device)  # two sectors a pixel
    vector = min(4, max_vector)
    columns = max(64, next_power_of_two(4 * problem.axes[-1].span))
    load_bytes = vector * itemsize
    # Wide sums load each row many times, so they read two sectors of a pixel at once.
    reloads = problem.adds and itemsize <= 2 and columns > 64
    wanted_group = max(4 if vector == 4 and not (packs or reloads) else 8, SECTOR_BYTES // load_bytes)
    # Eight lanes with tiny loads would read only part of a sector, and the next pixel is far away.
    is_scattered = (load_bytes < 4 or vector == 1) and problem.channels > 16 * vector and not problem.indexed
    wanted_group = max(wanted_group, 16) if is_scattered else wanted_group
    max_lanes = 1024 if reloads or is_scattered else 512
    group = max(1, min(max_lanes // columns, wanted_group, next_power_of_two(problem.channels // vector)))
    one_lane_per_thread = columns > 64 if packs else (vector == 4 and not problem.indexed)
    warps = max(2, min(16, columns * group // (32 if one_lane_per_thread else 64)))

    if packs:
        heights = (8, 10) if columns == 64 else (10, 16)
    else:
        heights = (8, 12 if itemsize > 2 and columns > 64 and not problem.indexed else 8)
    if vector == 1 and itemsize <= 2 and not problem.indexed:
        heights = (heights[0], 16)
    return _with_best_height(Doubling(vector, 1, columns, group, warps), heights, problem, device)


def _doubling_rows(problem: PoolProblem, device: Device) -> Instance:
    span = problem.axes[-1].span
    columns = min(4096, max(256 if span > 5 else 128, next_power_of_two(8 * span)))
    if problem.indexed:
        heights = (4, 8)
    elif _packs_two_values(problem) and span > 5:
        heights = (10, 20)
    else:
        heights = (8, 16 if span > 16 else 12)
    strip = Doubling(1, 1, columns, 1, min(16, max(4, columns // 64)))
    return _with_best_height(strip, heights, problem, device)


def _with_best_height(
    strip: Doubling, heights: Sequence[int], problem: PoolProblem, device: Device
) -> Instance:
    """The instance with the cheapest of these heights, which count input rows."""
    height = strip.geometry(problem).axes[1]
    max_rows = max(1, 80 * 32 * strip.warps // (strip.columns * strip.group * strip.vector))
    if height.out < 3 or problem.output.size < _TINY_OUTPUTS_PER_CORE * device.cores:
        max_rows = 1
    elif is_small(problem, device):
        max_rows = min(max_rows, 4)
    tiles = [max(1, min(max_rows, rows // height.stride)) for rows in heights]
    # The cost is the rows loaded plus the rows carried through the doubling steps, over the whole height.
    tile_h = min(tiles, key=lambda t: ceil_div(height.out, t) * (inputs_along(height, t) + 2 * t))
    while tile_h > 1 and _unrolled_rows(height, tile_h) * min(2, problem.axes3[0].window) > _MAX_LOADS:
        tile_h //= 2
    return _within_shared_memory(replace(strip, tile_h=tile_h), problem, device)


def _within_shared_memory(strip: Doubling, problem: PoolProblem, device: Device) -> Doubling:
    """The instance, shrunk until it fits: its columns while half give outputs, its vector, then its rows."""
    while strip.shared_bytes(problem, device) > max_shared_bytes(device):
        if strip.columns >= 4 * problem.axes[-1].span:
            strip = replace(strip, columns=strip.columns // 2)
        elif strip.vector > 1:
            strip = replace(strip, vector=strip.vector // 2)
        else:
            strip = replace(strip, tile_h=strip.tile_h // 2)
    return strip


def _whole_image(problem: PoolProblem) -> Instance:
    max_vector = whole.max_vector(Geometry.of(problem))
    if problem.channels_last:
        is_small_image = problem.taps <= 256
        vector = min(max_vector, 4 if problem.indexed else 8)
        outputs = min(32 if is_small_image else 8, next_power_of_two(problem.channels // vector))
        # One warp spares the merge across warps, which would outweigh a small image.
        return WholeImage(vector, outputs, 128 // outputs, warps=1 if is_small_image else 4)
    if problem.taps <= 512:
        return WholeImage(1, 64, 8)
    return WholeImage(4, 1, 256) if max_vector >= 4 else WholeImage(1, 1, 1024)


def _lanes_per_window(problem: PoolProblem, vector: int, device: Device) -> int:
    _, height, width = problem.axes3
    itemsize = problem.input.dtype.itemsize
    slab_taps = height.window * width.window
    taps_per_lane = 16 if itemsize > 2 else 32
    if vector > 1:
        taps_per_lane = 12
    # A lane has a fixed cost, so small windows get few: along a signal, one for each sector.
    if problem.has_pixels:
        min_lanes = 2
    elif height.window == 1:
        min_lanes = max(1, min(4, slab_taps * itemsize // SECTOR_BYTES))
    else:
        min_lanes = 1
    lanes = min(32, next_power_of_two(max(min_lanes, slab_taps // taps_per_lane) + 1) // 2)
    max_lanes = min(512, slab_taps // 2, problem.taps // 8)
    windows = problem.output.size // vector
    while windows * lanes < _MIN_LANES_PER_CORE * device.cores and 2 * lanes <= max_lanes:
        lanes *= 2
    return lanes


def _boxes(problem: PoolProblem, device: Device) -> Instance:
    _, height, width = problem.axes3
    vector = min(8, Geometry.of(problem).max_channel_vector())
    lanes = _lanes_per_window(problem, vector, device)
    columns = min(lanes, next_power_of_two(width.window))
    if height.window > 1:
        columns = min(columns, 8 if problem.has_pixels and lanes <= 32 else 32)
    rows = min(lanes // columns, next_power_of_two(ceil_div(height.window, 4)))
    steps = ceil_div(height.window, rows) if height.window > 1 else ceil_div(width.window, columns)
    outputs = max(1, 128 // (rows * columns))
    if problem.has_pixels:  # the lanes of a pixel should read at least a sector
        outputs = max(outputs, 8 if rows * columns <= 32 else 4 if rows * columns <= 128 else 2)
    unroll = 4 if steps <= 4 or 8 < steps <= 12 else 8
    return Boxes(vector, outputs, rows, columns, unroll, warps=min(16, outputs * rows * columns // 32))


def _shares_few_taps(problem: PoolProblem) -> bool:
    return problem.adaptive or problem.taps <= 2 * math.prod(axis.stride for axis in problem.axes)


def _wide_indexed_patch(problem: PoolProblem, device: Device) -> Instance | None:
    """A 4 x 4 patch for wide windows with indices. Doubling merges those in any order, at twice the cost."""
    is_dense = len(problem.axes) == 2 and all(axis.stride == axis.dilation == 1 for axis in problem.axes)
    if not (problem.indexed and is_dense) or is_small(problem, device):
        return None
    instance: Instance
    if not problem.has_pixels:
        is_narrow = problem.input.dtype.itemsize == 2
        instance, max_window = (
            Rows(4, 1, 4, 4),
            _MAX_PAIRED_PATCH_WINDOW if is_narrow else _MIN_DOUBLING_WINDOW,
        )
    elif GpuWindowReducer.of(problem, device, fixed_window=True).in_pairs(device).paired:
        instance, max_window = Pixels(2, 1, 4, 4, group=32), _MAX_PAIRED_PATCH_WINDOW
    else:
        return None
    fits = max(axis.window for axis in problem.axes) <= max_window and instance.supports(problem, device)
    return instance if fits else None


def by_rules(problem: PoolProblem, device: Device) -> Instance:
    """The heuristic's choice, before the shipped table may change its knobs."""
    width, pixels = problem.axes[-1], problem.has_pixels
    max_vector = Geometry.of(problem).max_channel_vector()
    if problem.is_global and not problem.adaptive:
        for instance in (ByReduce(), _whole_image(problem)):
            if instance.supports(problem, device):
                return instance
    if _shares_few_taps(problem) and problem.taps > _MAX_SMALL_TAPS:
        has_vector_pixels = len(problem.axes) > 1 and max_vector >= 4
        if problem.taps > _MAX_LOADS or (is_small(problem, device) and not pixels) or has_vector_pixels:
            return _boxes(problem, device)
    if problem.adaptive:
        # Channels-first, `boxes` is up to twice as fast from this width on, and slower below it.
        if not pixels and len(problem.axes) < 3 and width.window >= (12 if problem.indexed else 6):
            return _boxes(problem, device)
        return Pixels(min(4, max_vector), group=32 if problem.channels_last else 1)

    suits_doubling = width.window >= _MIN_DOUBLING_WINDOW and width.window > 2 * width.stride
    if suits_doubling and (patch := _wide_indexed_patch(problem, device)):
        return patch
    is_short_signal_window = len(problem.axes) == 1 and width.window <= 32
    if pixels and problem.taps <= _MAX_LOADS and (is_short_signal_window or not suits_doubling):
        return _pixels(problem, device)
    if not (pixels or suits_doubling) and (rows := _rows(problem, device)):
        return rows
    # Doubling visits every column, so it wastes lanes where windows skip most of them.
    shares_columns = _overlaps(width) or not pixels
    if shares_columns and width.span <= _MAX_DOUBLING_SPAN and width.stride <= 4 * width.window:
        instance = _doubling_pixels(problem, device) if pixels else _doubling_rows(problem, device)
        if instance.supports(problem, device):
            return instance
    return _pixels(problem, device) if problem.taps <= _MAX_LOADS else _boxes(problem, device)


def choose(problem: PoolProblem, device: Device) -> Instance:
    """The GPU instance for a plain call."""
    return table.with_measured_knobs(by_rules(problem, device), problem, device)
