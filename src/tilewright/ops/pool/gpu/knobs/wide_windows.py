"""The knobs for an image's wide windows at stride 1, where a marching lane beats `doubling`.

Doubling merges in any order, which doubles the cost of indices. In channels-last it also reads only a few
bytes of each pixel at once.
"""

from __future__ import annotations

from tilewright.backends.gpu.limits import SECTOR_BYTES
from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.ops.pool.gpu.arguments import Geometry
from tilewright.ops.pool.gpu.knobs.limits import MIN_DOUBLING_WINDOW, MIN_LANES_PER_CORE, strip_rows
from tilewright.ops.pool.gpu.knobs.patches import pairs_channels
from tilewright.ops.pool.gpu.marching import MarchingPixels, MarchingRows
from tilewright.ops.pool.gpu.patch import Pixels, Rows
from tilewright.ops.pool.problem import PoolProblem

_PATCH_ROWS = 4
_STRIPS = (64, 32, 16)  # rows


def _min_window(problem: PoolProblem, paired: bool) -> int:
    """The narrowest window at which these knobs beat the other rules'."""
    if problem.indexed:
        return MIN_DOUBLING_WINDOW if paired else 5
    return MIN_DOUBLING_WINDOW if problem.input.dtype.itemsize == 2 else 9


def _fits_a_patch(problem: PoolProblem) -> bool:
    return all(axis.window <= MIN_DOUBLING_WINDOW for axis in problem.axes)


def _columns(problem: PoolProblem, vector: int, paired: bool) -> int:
    """A patch's width. A wider one would leave no registers for the rows that a lane keeps."""
    if problem.indexed:
        return 4 if vector == 1 or paired else 2
    return 8 if problem.adds and vector == 1 else 4


def _doubling_is_faster(problem: PoolProblem, vector: int) -> bool:
    """Without indices, it wins on thin pixels, and where it compares two 16-bit channels at once."""
    itemsize = problem.input.dtype.itemsize
    is_thin = problem.channels * itemsize <= SECTOR_BYTES
    compares_pairs = not problem.adds and itemsize == 2 and vector > 1
    return not problem.indexed and (is_thin or compares_pairs)


def of_pixels(problem: PoolProblem, device: Device) -> Instance | None:
    vector, paired = min(2, Geometry.of(problem).max_channel_vector()), pairs_channels(problem, device)
    window = min(axis.window for axis in problem.axes)
    if window < _min_window(problem, paired) or _doubling_is_faster(problem, vector):
        return None
    if paired and _fits_a_patch(problem):
        return Pixels(vector, 1, _PATCH_ROWS, 4, group=32)
    columns = _columns(problem, vector, paired)
    rows = strip_rows(problem.output.size // (vector * columns), _STRIPS, MIN_LANES_PER_CORE // 2, device)
    return MarchingPixels(vector, _PATCH_ROWS, 1, columns, steps=rows // _PATCH_ROWS, group=64)


def of_rows(problem: PoolProblem, device: Device) -> Instance | None:
    if not problem.indexed or problem.axes[-1].window < MIN_DOUBLING_WINDOW:
        return None
    if problem.input.dtype.itemsize == 2:
        rows = strip_rows(problem.output.size // 4, _STRIPS, MIN_LANES_PER_CORE, device)
        return MarchingRows(4, _PATCH_ROWS, 1, 4, steps=rows // _PATCH_ROWS)
    if _fits_a_patch(problem):
        return Rows(4, 1, _PATCH_ROWS, 4)
    return MarchingRows(4, _PATCH_ROWS, 1, 4, steps=_STRIPS[-1] // _PATCH_ROWS)
