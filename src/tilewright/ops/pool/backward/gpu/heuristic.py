"""The GPU instance for a plain gradient. Figures in the comments are shares of copy on an H100."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tilewright.backends.gpu.limits import SECTOR_BYTES
from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.integers import next_power_of_two
from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.backward.gpu import columns, whole
from tilewright.ops.pool.backward.gpu.arguments import GradientArrays
from tilewright.ops.pool.backward.gpu.by_forward import ByForward
from tilewright.ops.pool.backward.gpu.columns import GradientColumns
from tilewright.ops.pool.backward.gpu.direct import GradientDirect
from tilewright.ops.pool.backward.gpu.patch import GradientPixels, GradientRows, windows_along
from tilewright.ops.pool.backward.gpu.separable import GradientSeparable
from tilewright.ops.pool.backward.problem import BackwardProblem
from tilewright.ops.pool.gpu import patch, table
from tilewright.ops.pool.gpu.knobs.limits import MAX_ODD_PIXEL_WINDOW, MIN_LANES_PER_CORE, strip_rows
from tilewright.ops.pool.gpu.knobs.patches import column_patches
from tilewright.ops.pool.gpu.patch import doubled, is_power_of_two, spatial_order

VARIANTS = (
    GradientPixels,
    GradientRows,
    GradientSeparable,
    GradientColumns,
    whole.GradientWholeImage,
    ByForward,
    GradientDirect,
)

_MAX_WINDOWS = 64  # unrolled in one lane
_MAX_LOAD_RATIO = 0.8  # a patch doubles only if that cuts its windows per element to this fraction
_LANES_TO_FILL_A_CORE = 1024
_MIN_SEPARABLE_WINDOW = 7  # from here on, `width` steps for each element beat a patch's height x width
_MIN_TINY_LOAD_SEPARABLE_WINDOW = 5  # with loads of at most two bytes, a patch falls behind sooner
_MIN_WIDE_ROW = 64
_MIN_STRIP_WINDOW = 4  # rows that share a window; with fewer, a patch loads as little
_MAX_SMALL_PLANE = 256  # pixels. A global window's gradient then has too few rows for strips.
_LONG_GROUP = 128  # lanes
_MIN_LANE_BYTES = 8  # a lane that stores less spends its time on addresses


def _patch_windows(axes: tuple[Axis, ...], tile: list[int]) -> int:
    return math.prod(map(windows_along, axes, tile))


def _grow_patch(
    axes: tuple[Axis, ...], tile: list[int], free_axes: list[int], max_elements: int
) -> list[int]:
    """The patch, doubled along the free axes while that saves loads."""
    while 2 * math.prod(axis.stride * step for axis, step in zip(axes, tile, strict=True)) <= max_elements:
        best = min((doubled(tile, axis) for axis in free_axes), key=lambda each: _patch_windows(axes, each))
        max_windows = min(_MAX_WINDOWS, 2 * _MAX_LOAD_RATIO * _patch_windows(axes, tile))
        if best[0] > 8 or _patch_windows(axes, best) > max_windows:
            break
        tile = best
    return tile


def _pixels(problem: BackwardProblem, is_small: bool, overlaps_much: bool) -> Instance:
    arrays = GradientArrays.of(problem)
    vector = min(arrays.max_channel_vector(), 4 if is_small or overlaps_much else 8)
    itemsize, axes = problem.output.dtype.itemsize, spatial_order(arrays.geometry.rank)
    tile = [1, 1, 1]
    if overlaps_much and not is_small:
        tile = _grow_patch(arrays.geometry.axes, tile, axes, 8)
    elif not is_small and vector <= 2 and itemsize <= 2:
        tile = doubled(tile, axes[0])  # a lane would spend its time on finding its patch
    has_long_pixels = problem.forward.channels > vector * _LONG_GROUP // 2
    is_store_bound = not overlaps_much or problem.forward.axes[-1].stride > 1
    # With long groups, fewer of them end within a sector: 0.64 against 0.49.
    takes_long_groups = has_long_pixels and vector * itemsize < _MIN_LANE_BYTES and is_store_bound
    return GradientPixels(vector, tile[0], tile[1], tile[2], group=_LONG_GROUP if takes_long_groups else 32)


def _rows(problem: BackwardProblem, is_small: bool, overlaps_much: bool) -> Instance:
    geometry = GradientArrays.of(problem, for_rows=True).geometry
    width = geometry.axes[2]
    wants_square = overlaps_much and problem.forward.taps > 9  # a square patch then loads the fewest windows
    vector = problem.output.vector_limit(width.size, 4 if is_small or wants_square else 8)
    itemsize = problem.output.dtype.itemsize
    if width.size == 8 and width.stride > 1:  # a lane would store half a sector of each row
        vector = min(vector, 4)
    if not is_power_of_two(width.stride):  # a lane would hold several vectors of each row
        vector = min(vector, 2 if itemsize < 4 else 1)
    tile = [1, 1, max(vector // math.gcd(vector, width.stride), 2 // width.stride)]
    lane_bytes = math.lcm(vector, width.stride) * itemsize
    has_thin_lanes = not is_small and lane_bytes < _MIN_LANE_BYTES
    rank = len(problem.forward.axes)
    if has_thin_lanes and vector > 1 and rank < 3:
        tile = doubled(tile, 2)
    elif has_thin_lanes and rank == 1:
        tile = doubled(tile, 1)
    if overlaps_much and not is_small:
        tile = _grow_patch(geometry.axes, tile, [1, 0] if geometry.rank == 3 else [1], 16)
    return GradientRows(vector, *tile)


def _direct(problem: BackwardProblem, is_small: bool) -> Instance:
    forward = problem.forward
    vector = min(8, GradientArrays.of(problem).max_channel_vector())
    if is_small:
        return GradientDirect(vector, repeat=1)
    max_channels = 32 if forward.adds else 16
    repeat = min(16, max_channels // vector, next_power_of_two(forward.channels // vector))
    return GradientDirect(vector, repeat)


def _pixels_as_columns(problem: BackwardProblem) -> list[Instance]:
    """For small windows at stride 1, if a row of pixels allows longer vectors than one pixel does."""
    forward = problem.forward
    slides = all(axis.stride == 1 < axis.window <= MAX_ODD_PIXEL_WINDOW for axis in forward.axes)
    if not (slides and forward.has_pixels) or len(forward.axes) == 1:
        return []
    channel_vector = GradientArrays.of(problem).max_channel_vector()
    shapes = column_patches(channel_vector, problem.output.dtype.itemsize)
    if len(forward.axes) == 3:
        return [GradientRows(4, 2, 2, 4)] if shapes and channel_vector == 1 else []
    return [GradientRows(vector, 1, rows, vector) for vector, rows in shapes]


def _separable_vector(problem: BackwardProblem) -> int:
    forward = problem.forward
    if not forward.has_pixels:
        return problem.output.vector_limit(forward.axes[-1].size, 4)
    # Each plane index takes a division, which leaves no registers for a second channel.
    return min(2 if forward.index_mode == "window" else 1, columns.max_vector(problem))


def _separable(problem: BackwardProblem, device: Device) -> Instance:
    has_pixels, vector = problem.forward.has_pixels, _separable_vector(problem)
    # On narrow rows, lanes of four columns spread a warp's short loads over too many cache lines.
    min_row = _MIN_WIDE_ROW if problem.output.dtype.itemsize > 2 else _MIN_WIDE_ROW // 2
    width = 2 if not has_pixels and vector < 4 and problem.forward.axes[-1].size < min_row else 4
    lanes = problem.output.size // (width * vector if has_pixels else width)
    min_lanes = MIN_LANES_PER_CORE // 2 if has_pixels else MIN_LANES_PER_CORE
    return GradientSeparable(vector, strip_rows(lanes, (64, 32, 16), min_lanes, device), columns=width)


def _square_patches(problem: BackwardProblem) -> list[Instance]:
    """On the narrowest window that suits `separable`, a 4 x 4 patch is faster if rows have its vectors."""
    windows = [(axis.window, axis.stride) for axis in problem.forward.axes]
    is_narrowest = windows == [(_MIN_SEPARABLE_WINDOW, 1)] * 2
    return [GradientRows(4, 1, 4, 4)] if is_narrowest and not problem.forward.has_pixels else []


def _suits_separable(problem: BackwardProblem, is_small: bool) -> bool:
    width = problem.forward.axes[-1]
    is_odd = (problem.forward.channels if problem.forward.has_pixels else width.size) % 2
    has_tiny_loads = is_odd and problem.output.dtype.itemsize <= 2 and not is_small
    return width.window >= (_MIN_TINY_LOAD_SEPARABLE_WINDOW if has_tiny_loads else _MIN_SEPARABLE_WINDOW)


def _has_ragged_pixels(problem: BackwardProblem) -> bool:
    """Whether pixels of several vectors end within sectors. `columns` then has 0.90, and a patch 0.71."""
    pixel_bytes = problem.forward.channels * problem.output.dtype.itemsize
    is_ragged = pixel_bytes > SECTOR_BYTES and pixel_bytes % SECTOR_BYTES != 0
    return problem.forward.channels_last and is_ragged and columns.max_vector(problem) > 1


def _columns(problem: BackwardProblem, device: Device) -> Instance:
    vector = min(8, columns.max_vector(problem))
    if _has_ragged_pixels(problem) and problem.forward.axes3[1].window < _MIN_STRIP_WINDOW:
        return GradientColumns(vector, _MIN_STRIP_WINDOW)
    heights = (64, 16) if vector > 1 and (problem.forward.adaptive or problem.forward.is_global) else (16,)
    lanes = problem.output.size // (4 * vector)
    return GradientColumns(vector, strip_rows(lanes, heights, _LANES_TO_FILL_A_CORE, device))


def _suits_columns(problem: BackwardProblem) -> bool:
    """Whether windows are so tall that a strip loads few of them, and no other variant has full stores."""
    forward = problem.forward
    _, height, width = forward.axes3
    vector = columns.max_vector(problem)
    if forward.is_global:
        has_long_rows = forward.channels_last or width.size >= _MIN_WIDE_ROW
        return has_long_rows and height.size >= _MIN_STRIP_WINDOW and forward.taps > _MAX_SMALL_PLANE
    if forward.adaptive:
        return height.size > 1
    if _has_ragged_pixels(problem) and height.window > 1:
        return True
    if forward.channels_last:
        has_full_stores = vector >= 8 and height.window == _MIN_STRIP_WINDOW
    else:
        has_full_stores = vector >= width.stride
    return height.window >= _MIN_STRIP_WINDOW and not has_full_stores


def _candidates(problem: BackwardProblem, device: Device) -> Iterator[Instance]:
    """The instances that suit the problem if they can run it, best first."""
    forward = problem.forward
    is_small = patch.is_small(problem, device)
    if not is_small and _suits_columns(problem):
        yield _columns(problem, device)
    if not forward.adaptive:
        yield whole.GradientWholeImage(min(8, whole.max_vector(problem)))
        yield ByForward()
        if not is_small:
            yield from _pixels_as_columns(problem)
            yield from _square_patches(problem)
        if _suits_separable(problem, is_small):
            yield _separable(problem, device)
        if _patch_windows(forward.axes3, [1, 1, 1]) <= _MAX_WINDOWS:
            # Where few windows share an element, the smallest patch is best (3x3, stride 2: 0.97 to 0.95).
            overlaps_much = forward.taps >= 4 * math.prod(axis.stride for axis in forward.axes)
            yield (_pixels if forward.has_pixels else _rows)(problem, is_small, overlaps_much)
        yield GradientSeparable(columns=2)  # for windows that are narrow, but too tall for a patch
    yield _direct(problem, is_small)


def by_rules(problem: BackwardProblem, device: Device) -> Instance:
    """The heuristic's choice, before the shipped table may change its knobs."""
    return next(each for each in _candidates(problem, device) if each.supports(problem, device))


def choose(problem: BackwardProblem, device: Device) -> Instance:
    """The GPU instance for a plain call."""
    return table.with_measured_knobs(by_rules(problem, device), problem, device)
