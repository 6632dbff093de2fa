"""The instance for a plain gradient. Figures in the comments are shares of copy on an H100."""

from __future__ import annotations

import math

from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.integers import next_power_of_two
from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.backward.gpu import whole
from tilewright.ops.pool.backward.gpu.arguments import Sides
from tilewright.ops.pool.backward.gpu.by_forward import ByForward
from tilewright.ops.pool.backward.gpu.direct import Direct
from tilewright.ops.pool.backward.gpu.patch import Pixels, Rows, windows_along
from tilewright.ops.pool.backward.problem import BackwardProblem

VARIANTS = (Pixels, Rows, whole.Whole, ByForward, Direct)

_MAX_WINDOWS = 64  # unrolled in one lane
_WORTHWHILE = 0.8  # a patch doubles only if that cuts its windows per element to this fraction
_SMALL_ELEMENTS_PER_CORE = 2048  # below this, patches would leave multiprocessors idle


def _windows(axes: tuple[Axis, ...], tile: list[int]) -> int:
    return math.prod(map(windows_along, axes, tile))


def _grow(axes: tuple[Axis, ...], tile: list[int], free: list[int], most_elements: int) -> list[int]:
    """Double the patch along the `free` axes while that saves loads."""
    while 2 * math.prod(axis.stride * step for axis, step in zip(axes, tile, strict=True)) <= most_elements:
        options = [[step << (axis == grown) for axis, step in enumerate(tile)] for grown in free]
        best = min(options, key=lambda option: _windows(axes, option))
        if best[0] > 8 or _windows(axes, best) > min(_MAX_WINDOWS, 2 * _WORTHWHILE * _windows(axes, tile)):
            break
        tile = best
    return tile


def _pixels(problem: BackwardProblem, small: bool, shared: bool) -> Instance:
    sides = Sides.of(problem)
    axes, rank = sides.geometry.axes, sides.geometry.rank
    vector = min(sides.channel_vector(), 4 if small or shared else 8)
    free = [1, 2, 0][:rank] if rank > 1 else [2]
    tile = _grow(axes, [1, 1, 1], free, 8 if shared and not small else 0)
    return Pixels(vector, tile[0], tile[1], tile[2], group=32)


def _rows(problem: BackwardProblem, small: bool, shared: bool) -> Instance:
    geometry = Sides.of(problem, signals_as_rows=True).geometry
    width = geometry.axes[2]
    tall = shared and problem.forward.taps > 9  # a square patch then loads the fewest windows
    vector = problem.output.vector_limit(width.size, 4 if small or tall else 8)
    if width.stride & width.stride - 1:  # a lane would hold several vectors of each row
        vector = min(vector, 2)
    tile = [1, 1, max(vector // math.gcd(vector, width.stride), 2 // width.stride)]
    tile = _grow(
        geometry.axes, tile, [1, 0] if geometry.rank == 3 else [1], 16 if shared and not small else 0
    )
    return Rows(vector, *tile)


def choose(problem: BackwardProblem, device: Device) -> Instance:
    forward, small = problem.forward, problem.output.size < _SMALL_ELEMENTS_PER_CORE * device.cores
    vector = min(8, Sides.of(problem).channel_vector())
    direct = Direct(
        vector,
        1
        if small
        else min(16, (32 if forward.adds else 16) // vector, next_power_of_two(forward.channels // vector)),
    )
    if forward.adaptive:
        return direct
    candidates = [whole.Whole(min(8, whole.vector_limit(problem))), ByForward()]
    if _windows(forward.axes3, [1, 1, 1]) <= _MAX_WINDOWS:
        # Where few windows share an element, the smallest patch is best (3x3, stride 2: 0.97 against 0.95).
        shared = forward.taps >= 4 * math.prod(axis.stride for axis in forward.axes)
        candidates.append((_pixels if forward.channels_last else _rows)(problem, small, shared))
    return next((each for each in candidates if each.supports(problem, device)), direct)
