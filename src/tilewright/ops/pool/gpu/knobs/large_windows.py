"""The knobs of `boxes` and `global`, in which several lanes share a window."""

from __future__ import annotations

from tilewright.backends.gpu.limits import SECTOR_BYTES
from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.integers import ceil_div, next_power_of_two
from tilewright.ops.pool.gpu import whole
from tilewright.ops.pool.gpu.arguments import Geometry
from tilewright.ops.pool.gpu.boxes import Boxes
from tilewright.ops.pool.gpu.knobs.limits import MIN_LANES_PER_CORE
from tilewright.ops.pool.gpu.whole import WholeImage
from tilewright.ops.pool.problem import PoolProblem

# In pixels. The larger an image, the more lanes share it.
_TINY_IMAGE, _SMALL_IMAGE, _MEDIUM_IMAGE, _LARGE_IMAGE = 64, 256, 512, 8192


def _whole_image_of_pixels(problem: PoolProblem, max_vector: int) -> Instance:
    vector = min(max_vector, 4 if problem.indexed else 8)
    is_small_image = problem.taps <= _SMALL_IMAGE
    outputs = min(32 if is_small_image else 8, next_power_of_two(problem.channels // vector))
    if problem.taps <= _TINY_IMAGE:  # one warp spares the merge across warps
        return WholeImage(vector, outputs, 128 // outputs, warps=1)
    return WholeImage(vector, outputs, (256 if is_small_image else 128) // outputs)


def whole_image(problem: PoolProblem) -> Instance:
    max_vector = whole.max_vector(Geometry.of(problem))
    if problem.channels_last:
        return _whole_image_of_pixels(problem, max_vector)
    if problem.taps <= _MEDIUM_IMAGE:
        return WholeImage(1, 64, 8) if problem.taps <= _SMALL_IMAGE else WholeImage(1, 16, 32)
    if max_vector < 4:
        return WholeImage(1, 1, 1024)
    return WholeImage(4, 2, 256) if problem.taps <= _LARGE_IMAGE else WholeImage(4, 1, 256)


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
    while windows * lanes < MIN_LANES_PER_CORE * device.cores and 2 * lanes <= max_lanes:
        lanes *= 2
    return lanes


def _lanes_per_pixel(problem: PoolProblem, vector: int, lanes_per_window: int) -> int:
    """Enough to read a sector of each pixel, where a program has the threads for that."""
    if lanes_per_window > 32:
        return 4 if lanes_per_window <= 128 else 2
    has_tiny_loads = vector * problem.input.dtype.itemsize <= 2
    return 16 if has_tiny_loads and problem.channels > 8 else 8


def boxes(problem: PoolProblem, device: Device) -> Instance:
    _, height, width = problem.axes3
    vector = min(8, Geometry.of(problem).max_channel_vector())
    lanes = _lanes_per_window(problem, vector, device)
    columns = min(lanes, next_power_of_two(width.window))
    if height.window > 1:
        columns = min(columns, 8 if problem.has_pixels and lanes <= 32 else 32)
    rows = min(lanes // columns, next_power_of_two(ceil_div(height.window, 4)))
    steps = ceil_div(height.window, rows) if height.window > 1 else ceil_div(width.window, columns)
    outputs = max(1, 128 // (rows * columns))
    if problem.has_pixels and problem.channels > vector:
        outputs = max(outputs, _lanes_per_pixel(problem, vector, rows * columns))
    unroll = 4 if steps <= 4 or 8 < steps <= 12 else 8
    return Boxes(vector, outputs, rows, columns, unroll, warps=min(16, outputs * rows * columns // 32))
