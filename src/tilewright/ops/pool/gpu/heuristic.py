"""The instance for a plain call: a pure function of the problem and the device.

Image and batch sizes enter only through a few classes (alignment, small or large), so a stream of
different sizes compiles few kernels. Figures in the comments are shares of copy on an H100.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tilewright.backends.targets import max_shared_bytes
from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.integers import ceil_div, next_power_of_two
from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.gpu import table, whole
from tilewright.ops.pool.gpu.arguments import Geometry, Rule
from tilewright.ops.pool.gpu.boxes import Boxes
from tilewright.ops.pool.gpu.by_reduce import ByReduce
from tilewright.ops.pool.gpu.ck_tile import CkTile
from tilewright.ops.pool.gpu.doubling import Doubling
from tilewright.ops.pool.gpu.marching import MarchingPixels, MarchingRows
from tilewright.ops.pool.gpu.patch import Pixels, Rows, inputs_along
from tilewright.ops.pool.gpu.sweep import plan_sweep
from tilewright.ops.pool.problem import PoolProblem

VARIANTS = (Pixels, Rows, MarchingPixels, MarchingRows, Doubling, Boxes, whole.Whole, ByReduce, CkTile)

_MAX_LOADS = 64  # unrolled in one lane; Triton's compile time grows with the square of their number
_MAX_SMALL_TAPS = 48  # past this, several lanes may share a window
_BYTES_IN_FLIGHT = 64  # fresh input per lane that hides the memory's latency
_WORTHWHILE = 0.8  # a patch doubles only if that cuts its inputs per output to this fraction
_SMALL_OUTPUTS_PER_CORE = 2048  # below this, patches would leave multiprocessors idle
_TINY_OUTPUTS_PER_CORE = 256  # below this, so would strips of several rows
_MARCHING_OUTPUTS_PER_CORE = 32 << 10  # a marching lane takes several patches, so there are fewer lanes
_LANES_PER_CORE = 512
_WIDE_WINDOW = 7  # from this width on, overlapping windows are cheaper by doubling
_MAX_DOUBLING_SPAN = 2048


def _overlaps(axis: Axis) -> bool:
    return axis.window > axis.stride


def _has_pixels(problem: PoolProblem) -> bool:
    """With one channel, both memory orders are the same."""
    return problem.channels_last and problem.channels > 1


def _is_small(problem: PoolProblem, device: Device) -> bool:
    return problem.output.size < _SMALL_OUTPUTS_PER_CORE * device.cores


def _inputs(axes: tuple[Axis, ...], tile: list[int]) -> int:
    return math.prod(map(inputs_along, axes, tile))


def _grow(
    axes: tuple[Axis, ...],
    tile: list[int],
    free: list[int],
    most_outputs: int,
    most_inputs: int,
    input_bytes: int,
) -> list[int]:
    """Double the patch along the `free` axes while that saves loads, or too few bytes are in flight."""
    while 2 * math.prod(tile) <= most_outputs:
        options = [[extent << (axis == grown) for axis, extent in enumerate(tile)] for grown in free]
        best = min(options, key=lambda option: _inputs(axes, option))
        fresh = input_bytes * math.prod(min(a.stride, a.window) * t for a, t in zip(axes, tile, strict=True))
        saves = _inputs(axes, best) <= 2 * _WORTHWHILE * _inputs(axes, tile)
        if _inputs(axes, best) > most_inputs or best[0] > 8 or not (saves or fresh < _BYTES_IN_FLIGHT):
            break
        tile = best
    return tile


def _marching_tile(problem: PoolProblem, vector: int, tile: list[int], device: Device) -> list[int] | None:
    """A flat patch to move along the depth, if that beats one that is two slabs thick."""
    depth, busy = problem.axes3[0], problem.indexed or problem.input.dtype.itemsize <= 2
    large = depth.out >= 4 and problem.output.size >= _MARCHING_OUTPUTS_PER_CORE * device.cores
    if not (busy and large and tile[0] == 2 and depth.stride == depth.dilation == 1 < depth.window):
        return None
    return [1, 4 if vector <= 2 and tile[1] == 2 else tile[1], tile[2]]


def _pixels(problem: PoolProblem, device: Device) -> Instance:
    geometry, itemsize = Geometry.of(problem), problem.input.dtype.itemsize
    reuse = problem.taps / math.prod(axis.stride for axis in problem.axes)
    vector = min(8, geometry.channel_vector())
    # Half-width vectors leave the registers for a larger patch (5x5: 0.97 against 0.93).
    if max(axis.window for axis in problem.axes) > 3 or (problem.taps > 16 and reuse < 9):
        vector = min(vector, max(4, 8 // itemsize))
    paired = vector > 1 and Rule.of(problem, device, fixed_window=True).in_pairs(device).paired
    # Where many windows share a tap, merges cost more than loads, and a large patch saves merges.
    crowded = geometry.rank == 2 and reuse > 9
    if problem.indexed:
        vector = min(vector, 4 if reuse < 9 or (paired and not crowded) else 2)
    if _is_small(problem, device):
        return Pixels(min(vector, 2 if problem.indexed or itemsize > 2 else 4), warps=8)
    registers = 32 if paired or itemsize == 8 or problem.needs_fp64 else 64
    registers = 16 if problem.indexed and not paired else registers
    free = [1, 2, 0][: geometry.rank] if geometry.rank > 1 else [2]
    most = min(16 if geometry.rank > 1 or reuse > 3 else 8, registers // vector)
    if problem.output.size // (vector * most) < _LANES_PER_CORE * device.cores:
        most = min(most, 4)
    tile = _grow(geometry.axes, [1, 1, 1], free, most, _MAX_LOADS, vector * itemsize)
    # With narrow loads or pixels, a wide patch spreads a warp's loads over too many lines.
    narrow = vector * itemsize < 8 and not (paired and crowded)
    if (narrow or problem.channels * itemsize < 32) and problem.axes[-1].window < _WIDE_WINDOW:
        tile[2] = min(tile[2], (8 if vector * itemsize == 1 else 4) if geometry.rank == 1 and narrow else 2)
        if crowded and not problem.indexed:
            tile = _grow(geometry.axes, tile, [1], most, 80, vector * itemsize)
    # A group covers at least one 128-byte line of each pixel, and more where lines straddle pixels.
    group = max(64 if narrow else 8 if geometry.rank == 3 else 16, 128 // (vector * itemsize))
    if problem.axes[0].window > 2 and not paired and (flat := _marching_tile(problem, vector, tile, device)):
        vector = min(vector, 4) if problem.adds else vector
        return MarchingPixels(vector, flat[0], flat[1], flat[2], group=max(group, 16))
    return Pixels(vector, tile[0], tile[1], tile[2], group=max(group, 32) if paired and reuse >= 9 else group)


def _row_loads(width: Axis, rows: Rows) -> int:
    """At most how many loads one row of a patch takes."""
    spanned = ceil_div((rows.tile_w - 1) * width.stride + width.span, rows.vector) + (rows.vector > 1)
    return min(spanned, inputs_along(width, rows.tile_w))


def _rows(problem: PoolProblem, device: Device) -> Instance | None:
    geometry = Geometry.of(problem, signals_as_rows=True)
    depth, height, width = geometry.axes
    small = _is_small(problem, device) or height.out < 3
    vectors: tuple[int, ...] = (8, 4, 2, 1)
    if small:
        vectors = (4, 1)
    elif _overlaps(width) and width.stride == 1 and (problem.indexed or problem.taps > 9):
        vectors = (4, 2, 1)
    if width.stride & width.stride - 1:  # a lane would then store more columns than it loads at once
        vectors = (1,) if small else (2, 1)
    candidates = (Rows(vector, 1, 1, vector // math.gcd(vector, width.stride)) for vector in vectors)
    rows = next((each for each in candidates if each.supports(problem, device)), None)
    if rows is None or _row_loads(width, rows) * depth.window * height.window > _MAX_LOADS:
        return None
    if small:
        return rows
    if rows.vector == 1 and width.stride == 1 and width.window >= 3 and not problem.indexed:
        return None  # single loads that overlap: 0.49 at 5x5, where doubling has 0.74
    most_outputs = min(
        (8 if width.stride == 1 else 4) * rows.tile_w,
        (16 if width.stride == 1 else 8) if problem.indexed else 32,
    )
    most_inputs = min(128, _MAX_LOADS // _row_loads(width, rows) * inputs_along(width, rows.tile_w))
    free = [1, 0] if geometry.rank == 3 else [1]
    tile = _grow(
        geometry.axes, [1, 1, rows.tile_w], free, most_outputs, most_inputs, problem.input.dtype.itemsize
    )
    flat = _marching_tile(problem, rows.vector, tile, device)
    return MarchingRows(rows.vector, *flat) if flat else Rows(rows.vector, *tile)


def _unrolled_rows(height: Axis, tile_h: int) -> int:
    sweep = plan_sweep(height.window, height.stride, height.dilation, tile_h, long_runs=True)
    return sum(min(length, 16) for length in sweep.lengths)


def _is_narrow(problem: PoolProblem) -> bool:
    """Whether two values share a register."""
    return not (problem.indexed or problem.adds) and problem.input.dtype.itemsize <= 2


def _doubling_pixels(problem: PoolProblem, device: Device) -> Instance:
    span, itemsize, narrow = problem.axes[-1].span, problem.input.dtype.itemsize, _is_narrow(problem)
    vector, columns = min(4, Geometry.of(problem).channel_vector()), max(64, next_power_of_two(4 * span))
    # Wide sums load each row many times, so they read two sectors of a pixel at once.
    reloads = problem.adds and itemsize <= 2 and columns > 64
    wanted = max(4 if vector == 4 and not (narrow or reloads) else 8, 32 // (vector * itemsize))
    # Eight lanes with tiny loads would read only part of a sector, and the next pixel is far away.
    scattered = vector * itemsize < 4 and problem.channels > 16 * vector and not problem.indexed
    lanes = 1024 if reloads or scattered else 512
    group = max(1, min(lanes // columns, wanted, next_power_of_two(problem.channels // vector)))
    crowded = columns > 64 if narrow else vector == 4 and not problem.indexed
    warps = max(2, min(16, columns * group // (32 if crowded else 64)))
    tall = 12 if itemsize > 2 and columns > 64 and not problem.indexed else 8
    heights = (8, tall) if not narrow else (8, 10) if columns == 64 else (10, 16)
    if vector == 1 and itemsize <= 2 and not problem.indexed:
        heights = (heights[0], 16)
    return _with_best_height(Doubling(vector, 1, columns, group, warps), heights, problem, device)


def _doubling_rows(problem: PoolProblem, device: Device) -> Instance:
    span, narrow = problem.axes[-1].span, _is_narrow(problem)
    columns = min(4096, max(128, next_power_of_two(8 * span), 256 * (span > 5)))
    heights = (4, 8) if problem.indexed else (10, 20) if narrow and span > 5 else (8, 12 + 4 * (span > 16))
    strip = Doubling(1, 1, columns, 1, min(16, max(4, columns // 64)))
    return _with_best_height(strip, heights, problem, device)


def _with_best_height(
    strip: Doubling, heights: Sequence[int], problem: PoolProblem, device: Device
) -> Instance:
    """`heights` count input rows."""
    height = strip.geometry(problem).axes[1]
    flat = height.out < 3 or problem.output.size < _TINY_OUTPUTS_PER_CORE * device.cores
    most = 1 if flat else max(1, 80 * 32 * strip.warps // (strip.columns * strip.group * strip.vector))
    most = min(most, 4) if _is_small(problem, device) else most
    tiles = [max(1, min(most, target // height.stride)) for target in heights]
    # Rows loaded, plus rows carried through the doubling steps, over the whole height.
    tile_h = min(tiles, key=lambda t: ceil_div(height.out, t) * (inputs_along(height, t) + 2 * t))
    while tile_h > 1 and _unrolled_rows(height, tile_h) * min(2, problem.axes3[0].window) > _MAX_LOADS:
        tile_h //= 2
    return _within_shared_memory(replace(strip, tile_h=tile_h), problem, device)


def _within_shared_memory(strip: Doubling, problem: PoolProblem, device: Device) -> Doubling:
    """Fewer columns, as long as half of them give outputs. Then narrower vectors, and fewer rows."""
    while strip.shared_bytes(problem, device) > max_shared_bytes(device):
        if strip.columns >= 4 * problem.axes[-1].span:
            strip = replace(strip, columns=strip.columns // 2)
        elif strip.vector > 1:
            strip = replace(strip, vector=strip.vector // 2)
        else:
            strip = replace(strip, tile_h=strip.tile_h // 2)
    return strip


def _whole(problem: PoolProblem) -> Instance:
    limit = whole.vector_limit(Geometry.of(problem))
    if problem.channels_last:
        vector = min(limit, 4 if problem.indexed else 8)
        outputs = min(32 if problem.taps <= 256 else 8, next_power_of_two(problem.channels // vector))
        # One warp spares the merge across warps, which would outweigh a small image.
        return whole.Whole(vector, outputs, 128 // outputs, 1 if problem.taps <= 256 else 4)
    if problem.taps <= 512:
        return whole.Whole(1, 64, 8)
    return whole.Whole(4, 1, 256) if limit >= 4 else whole.Whole(1, 1, 1024)


def _boxes(problem: PoolProblem, device: Device) -> Instance:
    (_, height, width), pixels = problem.axes3, _has_pixels(problem)
    vector = min(8, Geometry.of(problem).channel_vector())
    outputs, plane = problem.output.size // vector, height.window * width.window
    taps_per_lane = 12 if vector > 1 else 16 if problem.input.dtype.itemsize > 2 else 32
    # A lane has a fixed cost, so small windows get few: along a signal, one for each sector.
    sectors = min(4, plane * problem.input.dtype.itemsize // 32) if height.window == 1 else 1
    wanted = max(2 if pixels else max(1, sectors), plane // taps_per_lane)
    lanes = min(32, next_power_of_two(wanted + 1) // 2)
    most = min(512, plane // 2, problem.taps // 8)
    while outputs * lanes < _LANES_PER_CORE * device.cores and 2 * lanes <= most:
        lanes *= 2
    columns = min(lanes, next_power_of_two(width.window))
    if height.window > 1:
        columns = min(columns, 8 if pixels and lanes <= 32 else 32)
    rows = min(lanes // columns, next_power_of_two(ceil_div(height.window, 4)))
    steps = ceil_div(height.window, rows) if height.window > 1 else ceil_div(width.window, columns)
    # A pixel's lanes should read at least a sector.
    least = 1 if not pixels else 8 if rows * columns <= 32 else 4 if rows * columns <= 128 else 2
    together = max(least, 128 // (rows * columns))
    warps = min(16, together * rows * columns // 32)
    return Boxes(vector, together, rows, columns, 4 if steps <= 4 or 8 < steps <= 12 else 8, warps)


def _shares_little(problem: PoolProblem) -> bool:
    return problem.adaptive or problem.taps <= 2 * math.prod(axis.stride for axis in problem.axes)


def by_rules(problem: PoolProblem, device: Device) -> Instance:
    width, pixels = problem.axes[-1], _has_pixels(problem)
    for instance in (ByReduce(), _whole(problem)) if problem.is_global and not problem.adaptive else ():
        if instance.supports(problem, device):
            return instance
    if _shares_little(problem) and problem.taps > _MAX_SMALL_TAPS:
        wide_pixels = len(problem.axes) > 1 and Geometry.of(problem).channel_vector() >= 4
        if problem.taps > _MAX_LOADS or (_is_small(problem, device) and not pixels) or wide_pixels:
            return _boxes(problem, device)
    if problem.adaptive:
        # In planes, `boxes` is up to twice as fast from this width on, and slower below it.
        if not pixels and len(problem.axes) < 3 and width.window >= (12 if problem.indexed else 6):
            return _boxes(problem, device)
        return Pixels(min(4, Geometry.of(problem).channel_vector()), group=32 if problem.channels_last else 1)
    slides = _overlaps(width) and width.window >= _WIDE_WINDOW and width.window > 2 * width.stride
    if (
        pixels
        and problem.taps <= _MAX_LOADS
        and (not slides or (len(problem.axes) == 1 and width.window <= 32))
    ):
        return _pixels(problem, device)
    if not (pixels or slides) and (rows := _rows(problem, device)):
        return rows
    # Doubling visits every column, so it wastes lanes where windows skip most of them.
    shares_columns = _overlaps(width) or not pixels
    if shares_columns and width.span <= _MAX_DOUBLING_SPAN and width.stride <= 4 * width.window:
        instance = (_doubling_pixels if pixels else _doubling_rows)(problem, device)
        if instance.supports(problem, device):
            return instance
    return _pixels(problem, device) if problem.taps <= _MAX_LOADS else _boxes(problem, device)


def choose(problem: PoolProblem, device: Device) -> Instance:
    ruled = by_rules(problem, device)
    return table.better_than(ruled, problem, device) or ruled
