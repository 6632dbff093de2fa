"""The GPU instance for a plain gradient. Figures in the comments are shares of copy on an H100."""

from __future__ import annotations

import math

from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.integers import next_power_of_two
from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.backward.gpu import whole
from tilewright.ops.pool.backward.gpu.arguments import GradientArrays
from tilewright.ops.pool.backward.gpu.by_forward import ByForward
from tilewright.ops.pool.backward.gpu.columns import GradientColumns
from tilewright.ops.pool.backward.gpu.direct import GradientDirect
from tilewright.ops.pool.backward.gpu.patch import GradientPixels, GradientRows, windows_along
from tilewright.ops.pool.backward.gpu.separable import GradientSeparable
from tilewright.ops.pool.backward.problem import BackwardProblem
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
_SMALL_ELEMENTS_PER_CORE = 2048  # below this, patches would leave multiprocessors idle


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
    tile = [1, 1, 1]
    if overlaps_much and not is_small:
        tile = _grow_patch(arrays.geometry.axes, tile, spatial_order(arrays.geometry.rank), 8)
    return GradientPixels(vector, tile[0], tile[1], tile[2], group=32)


def _rows(problem: BackwardProblem, is_small: bool, overlaps_much: bool) -> Instance:
    geometry = GradientArrays.of(problem, signals_as_rows=True).geometry
    width = geometry.axes[2]
    wants_square = overlaps_much and problem.forward.taps > 9  # a square patch then loads the fewest windows
    vector = problem.output.vector_limit(width.size, 4 if is_small or wants_square else 8)
    if not is_power_of_two(width.stride):  # a lane would hold several vectors of each row
        vector = min(vector, 2)
    tile = [1, 1, max(vector // math.gcd(vector, width.stride), 2 // width.stride)]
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


def choose(problem: BackwardProblem, device: Device) -> Instance:
    """The GPU instance for a plain call."""
    forward = problem.forward
    is_small = problem.output.size < _SMALL_ELEMENTS_PER_CORE * device.cores
    direct = _direct(problem, is_small)
    if forward.adaptive:
        return direct
    candidates = [whole.GradientWholeImage(min(8, whole.max_vector(problem))), ByForward()]
    if _patch_windows(forward.axes3, [1, 1, 1]) <= _MAX_WINDOWS:
        # Where few windows share an element, the smallest patch is best (3x3, stride 2: 0.97 against 0.95).
        overlaps_much = forward.taps >= 4 * math.prod(axis.stride for axis in forward.axes)
        choose_patch = _pixels if forward.channels_last else _rows
        candidates.append(choose_patch(problem, is_small, overlaps_much))
    return next((each for each in candidates if each.supports(problem, device)), direct)
