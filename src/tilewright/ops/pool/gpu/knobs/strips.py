"""The knobs of `doubling`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tilewright.backends.gpu.limits import SECTOR_BYTES
from tilewright.backends.targets import max_shared_bytes
from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.integers import ceil_div, next_power_of_two
from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.gpu.arguments import Geometry
from tilewright.ops.pool.gpu.doubling import Doubling
from tilewright.ops.pool.gpu.knobs.limits import (
    CACHE_LINE_BYTES,
    MAX_LOADS,
    MIN_DOUBLING_WINDOW,
)
from tilewright.ops.pool.gpu.merge_plan import plan_merges
from tilewright.ops.pool.gpu.patch import (
    inputs_along,
    is_small,
)
from tilewright.ops.pool.problem import PoolProblem

_TINY_OUTPUTS_PER_CORE = 256  # below this, strips of several rows would leave multiprocessors idle
_MAX_SHORT_DOUBLING = 9  # a wider window would waste too many of 32 columns


def _unrolled_rows(height: Axis, tile_h: int) -> int:
    plan = plan_merges(height.window, height.stride, height.dilation, tile_h, long_segments=True)
    return sum(min(length, 16) for length in plan.lengths)


def _packs_two_values(problem: PoolProblem) -> bool:
    """Whether two partial results share a register."""
    return not (problem.indexed or problem.adds) and problem.input.dtype.itemsize <= 2


def of_pixels(problem: PoolProblem, device: Device) -> Instance:
    itemsize = problem.input.dtype.itemsize
    packs = _packs_two_values(problem)
    max_vector = Geometry.of(problem).max_channel_vector()
    has_long_pixels = problem.channels * itemsize >= CACHE_LINE_BYTES and max_vector >= 8
    if problem.adds and itemsize == 2 and has_long_pixels and problem.axes[-1].span <= _MAX_SHORT_DOUBLING:
        return _with_best_height(Doubling(8, 1, 32, 4, 8), (8,), problem, device)  # two sectors a pixel
    if packs and has_long_pixels and MIN_DOUBLING_WINDOW < problem.axes[-1].span <= _MAX_SHORT_DOUBLING:
        return _with_best_height(Doubling(8, 1, 32, 8, 8), (10,), problem, device)  # a line a pixel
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


def of_rows(problem: PoolProblem, device: Device) -> Instance:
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
    while tile_h > 1 and _unrolled_rows(height, tile_h) * min(2, problem.axes3[0].window) > MAX_LOADS:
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
