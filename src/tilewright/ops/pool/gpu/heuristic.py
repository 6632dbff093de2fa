"""The GPU instance for a plain pooling: a pure function of the problem and the device.

The first rule that applies chooses the variant. Its knobs come from the shipped table, or else from `knobs`.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.ops.pool.by_reduce import ByReduce
from tilewright.ops.pool.gpu import table
from tilewright.ops.pool.gpu.arguments import Geometry
from tilewright.ops.pool.gpu.boxes import Boxes
from tilewright.ops.pool.gpu.ck_tile import CkTile
from tilewright.ops.pool.gpu.doubling import Doubling
from tilewright.ops.pool.gpu.knobs import large_windows, patches, strips, wide_windows
from tilewright.ops.pool.gpu.knobs.limits import MAX_LOADS, MAX_ODD_PIXEL_WINDOW, MIN_DOUBLING_WINDOW
from tilewright.ops.pool.gpu.marching import MarchingPixels, MarchingRows
from tilewright.ops.pool.gpu.patch import Pixels, Rows, is_small
from tilewright.ops.pool.gpu.whole import WholeImage
from tilewright.ops.pool.problem import PoolProblem

VARIANTS = (Pixels, Rows, MarchingPixels, MarchingRows, Doubling, Boxes, WholeImage, ByReduce, CkTile)

_MAX_SMALL_TAPS = 48  # past this, several lanes may share a window
_MIN_LONG_VECTOR = 4
# Along an adaptive row, `boxes` is up to twice as fast from these widths on, and slower below them.
_MIN_BOX_WIDTH, _MIN_INDEXED_BOX_WIDTH = 6, 12
_MAX_SHORT_SIGNAL_WINDOW = 32
_MAX_MARCHING_WINDOW = 13  # a lane keeps as many rows in its registers
_MAX_STRIDED_VOLUME_WINDOW = 5
_MAX_DOUBLING_SPAN = 2048
_MAX_DOUBLING_SPARSITY = 4  # the stride over the window. Doubling visits the skipped columns too.


def _suits_doubling(problem: PoolProblem) -> bool:
    width = problem.axes[-1]
    return width.window >= MIN_DOUBLING_WINDOW and width.window > 2 * width.stride


def _global_windows(problem: PoolProblem, device: Device) -> Instance | None:
    if not problem.is_global or problem.adaptive:
        return None
    candidates = ByReduce(), large_windows.whole_image(problem)
    return next((each for each in candidates if each.supports(problem, device)), None)


def _large_windows_that_share_few_taps(problem: PoolProblem, device: Device) -> Instance | None:
    shares_few = problem.adaptive or problem.taps <= 2 * math.prod(axis.stride for axis in problem.axes)
    if not shares_few or problem.taps <= _MAX_SMALL_TAPS:
        return None
    has_few_rows = is_small(problem, device) and not problem.has_pixels
    has_long_vectors = len(problem.axes) > 1 and Geometry.of(problem).max_channel_vector() >= _MIN_LONG_VECTOR
    is_faster = problem.taps > MAX_LOADS or has_few_rows or has_long_vectors
    return large_windows.boxes(problem, device) if is_faster else None


def _adaptive_windows(problem: PoolProblem, device: Device) -> Instance | None:
    if not problem.adaptive:
        return None
    min_width = _MIN_INDEXED_BOX_WIDTH if problem.indexed else _MIN_BOX_WIDTH
    if not problem.has_pixels and len(problem.axes) < 3 and problem.axes[-1].window >= min_width:
        return large_windows.boxes(problem, device)
    return patches.single_pixel(problem)


def _slides_over_large_images(problem: PoolProblem, max_window: int, device: Device) -> bool:
    slides = all(axis.stride == axis.dilation == 1 < axis.window <= max_window for axis in problem.axes)
    return slides and len(problem.axes) == 2 and not is_small(problem, device)


def _fits_marching_registers(problem: PoolProblem) -> bool:
    """Whether a marching lane has the registers for the partial results that it keeps."""
    is_plain = not (problem.power or problem.counts_nans or problem.needs_fp64)
    return is_plain and problem.input.dtype.itemsize in (2, 4)


def _wide_sliding_windows(problem: PoolProblem, device: Device) -> Instance | None:
    slides = _slides_over_large_images(problem, _MAX_MARCHING_WINDOW, device)
    if not (slides and _fits_marching_registers(problem)):
        return None
    instance = (wide_windows.of_pixels if problem.has_pixels else wide_windows.of_rows)(problem, device)
    return instance if instance and instance.supports(problem, device) else None


def _small_sliding_windows_on_odd_pixels(problem: PoolProblem, device: Device) -> Instance | None:
    if problem.has_pixels and _slides_over_large_images(problem, MAX_ODD_PIXEL_WINDOW, device):
        return patches.pixels_as_columns(problem, device)
    return None


def _small_windows(problem: PoolProblem, device: Device) -> Instance | None:
    if not problem.has_pixels:
        return None if _suits_doubling(problem) else patches.of_rows(problem, device)
    is_short_signal_window = len(problem.axes) == 1 and problem.taps <= _MAX_SHORT_SIGNAL_WINDOW
    is_small_window = is_short_signal_window or (problem.taps <= MAX_LOADS and not _suits_doubling(problem))
    return patches.of_pixels(problem, device) if is_small_window else None


def _strided_windows_of_volumes(problem: PoolProblem, device: Device) -> Instance | None:
    """At a stride of 3 or more, few of `doubling`'s lanes would have an output."""
    if not (problem.has_pixels and len(problem.axes) == 3 and _fits_marching_registers(problem)):
        return None
    if not all(
        2 < a.stride < a.window <= _MAX_STRIDED_VOLUME_WINDOW and a.dilation == 1 for a in problem.axes
    ):
        return None
    instance = patches.marching_pixel(problem)
    return instance if instance and instance.supports(problem, device) else None


def _windows_that_share_columns(problem: PoolProblem, device: Device) -> Instance | None:
    """In channels-first, lanes share their loads even if the windows do not overlap."""
    width = problem.axes[-1]
    shares_columns = width.window > width.stride or not problem.has_pixels
    is_sparse = width.stride > _MAX_DOUBLING_SPARSITY * width.window
    if not shares_columns or is_sparse or width.span > _MAX_DOUBLING_SPAN:
        return None
    instance = (strips.of_pixels if problem.has_pixels else strips.of_rows)(problem, device)
    return instance if instance.supports(problem, device) else None


def _other_windows(problem: PoolProblem, device: Device) -> Instance:
    return (patches.of_pixels if problem.taps <= MAX_LOADS else large_windows.boxes)(problem, device)


_RULES: tuple[Callable[[PoolProblem, Device], Instance | None], ...] = (
    _global_windows,
    _large_windows_that_share_few_taps,
    _adaptive_windows,
    _wide_sliding_windows,
    _small_sliding_windows_on_odd_pixels,
    _small_windows,
    _strided_windows_of_volumes,
    _windows_that_share_columns,
    _other_windows,
)


def by_rules(problem: PoolProblem, device: Device) -> Instance:
    """The rules' choice, before the shipped table may change its knobs."""
    return next(instance for rule in _RULES if (instance := rule(problem, device)))


def choose(problem: PoolProblem, device: Device) -> Instance:
    """The GPU instance for a plain call."""
    return table.with_measured_knobs(by_rules(problem, device), problem, device)
