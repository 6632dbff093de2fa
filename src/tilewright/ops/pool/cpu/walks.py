"""The walks of the `lines` variant: what each one needs, and which one a plain call takes.

Most walks first reduce the rows of a window into a line of scratch memory, and then reduce along that line.

- `pixels`: a vector holds channels of one pixel.
- `planes`: the same on small channels-first images, with gathered loads and scattered stores.
- `packed_pixels`: a vector holds several whole pixels of a few channels.
- `rows`: a vector holds neighbouring outputs, and loads a padded line at a stride that is compiled in.
- `flat_rows`: the same, with short rows laid end to end.
- `images`: a small image or volume that keeps its size is one flat run, with no padding between its rows.
- `gathered_rows`: the same, for any windows, with a gather for each tap.
- `direct_pixels` and `direct_rows`: windows that share few taps are read from the input, with no line.
- `blocks`: narrow windows that tile a row are reduced in registers, with no line.
- `doubling`: a long window is joined from ever longer segments of the line.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from tilewright.core.dtypes import FP64
from tilewright.core.views import View
from tilewright.ops.pool.problem import PoolProblem
from tilewright.ops.pool.strides import Strides

CHANNEL_WALKS = ("pixels", "planes", "packed_pixels", "direct_pixels")
ROW_WALKS = ("rows", "flat_rows", "images", "gathered_rows", "direct_rows")
WALKS = (*CHANNEL_WALKS, *ROW_WALKS, "blocks", "doubling")

# Limits that keep a walk's scratch memory, and its time on padding, in proportion to the input.
_MAX_PADDED_SPAN = 1 << 12
_MAX_PADDED_STRIDE = 4
_MAX_WINDOW_TO_WIDTH = 4
_MAX_FLAT_WINDOW_HEIGHT = 64
_MAX_IMAGE_SIZE = 1 << 12
_MAX_VOLUME_SIZE = 1 << 14

# The `blocks` walk holds the inputs of a vector of outputs in registers. LLVM shuffles them a lane at a
# time, 5 times as slowly, unless their number is a power of two.
_BLOCK_WINDOWS = (2, 4, 8)
_MAX_BLOCK_CHANNELS = 4

# Where one walk becomes faster than another.
_MAX_FLAT_COLUMNS = 256
_MAX_INDEXED_FLAT_COLUMNS = 64
_MAX_PACKED_PIXEL_BYTES = 32
_MIN_DIRECT_WINDOW = 16
_MIN_DIRECT_CHANNELS = 64
_MAX_DIRECT_SHARERS = 4  # windows that share a tap
_MIN_PLANES = 32
_MAX_PLANE_ACCESSES = 80  # up to here, gathering and scattering cost less than starting each short row
_MIN_GATHERED_OUTPUTS = 4
_MIN_BLOCK_ROW = 512
MIN_TILED_OUTPUTS = 8  # in a row; fewer do not fill a vector of 32-bit lanes
_MIN_DOUBLING_WINDOW = 32
_MIN_DOUBLING_OVERLAP = 8  # windows that share a column


def has_one_field(problem: PoolProblem) -> bool:
    """Whether a partial result is a single number."""
    return not (problem.indexed or problem.counts_nans or problem.needs_anchor(FP64))


def input_strides(problem: PoolProblem) -> Strides:
    return Strides(*problem.ncdhw(problem.input.strides))


def output_strides(problem: PoolProblem) -> list[Strides]:
    """The strides of y and of the indices. Without indices, those of y twice."""
    return [problem.strides_of(view) for view in (problem.output, problem.outputs[-1])]


def _long_window_objections(problem: PoolProblem) -> Iterator[str]:
    width = problem.axes[-1]
    if width.window > _MAX_WINDOW_TO_WIDTH * width.size:
        yield f"the window is more than {_MAX_WINDOW_TO_WIDTH} times as wide as the image"


def _padded_line_objections(problem: PoolProblem) -> Iterator[str]:
    width = problem.axes[-1]
    if problem.adaptive:
        yield "the windows are adaptive"
    if width.span > (limit := max(_MAX_PADDED_SPAN, _MAX_WINDOW_TO_WIDTH * width.size)):
        yield f"the window spans {width.span} columns, and the limit for this image is {limit}"
    if width.stride > _MAX_PADDED_STRIDE:
        yield f"the stride along the width is {width.stride}, and the limit is {_MAX_PADDED_STRIDE}"
    yield from _long_window_objections(problem)


def _flat_objections(problem: PoolProblem) -> Iterator[str]:
    depth, height, width = problem.axes3
    if max(height.stride, width.stride) > 2 or height.dilation > 1:
        yield "it needs strides of 1 or 2, and no dilation along the height"
    if height.window > (limit := min(_MAX_FLAT_WINDOW_HEIGHT, 2 * height.size)):
        yield f"the window has {height.window} rows, and the limit for this image is {limit}"
    if problem.indexed and depth.window > 1:
        yield "it gives indices only for windows of depth 1"
    if problem.needs_anchor(FP64):
        yield "it gives no norm whose powers could overflow"
    if problem.counts_nans:
        yield "it gives no average that skips NaNs"
    if input_strides(problem).w != 1 and width.size > 1:
        yield "the elements of a row are not neighbours in memory"


def image_objections(problem: PoolProblem, *views: View) -> Iterator[str]:
    """The reasons why each image of these arrays cannot be one flat run."""
    depth, height, width = problem.axes3
    keeps_size = all(a.out == a.size >= a.window and a.stride == a.dilation == 1 for a in problem.axes)
    if problem.adaptive or not keeps_size:
        yield "it needs windows that fit the image and keep its size, with a stride and a dilation of 1"
    if height.size * width.size > _MAX_IMAGE_SIZE or depth.size * height.size * width.size > _MAX_VOLUME_SIZE:
        yield f"an image may have {_MAX_IMAGE_SIZE} pixels at most, and a volume {_MAX_VOLUME_SIZE}"
    for strides in map(problem.strides_of, views):
        if strides[3:] != (width.size, 1) or (depth.size > 1 and strides.d != height.size * width.size):
            yield "an image's rows do not lie end to end"


def _packed_objections(problem: PoolProblem, max_channels: int) -> Iterator[str]:
    """The reasons why a task cannot treat a row of pixels as one run of elements."""
    x = input_strides(problem)
    if (x.c, x.w) != (1, problem.channels):
        yield "the input's pixels do not lie end to end"
    if any(strides.c != 1 for strides in output_strides(problem)):
        yield "the result's channels are not neighbours in memory"
    if problem.channels > max_channels:
        yield f"a task must take all {problem.channels} channels, and channels is {max_channels}"


def pixel_channels(problem: PoolProblem) -> int:
    """The channels that lie together in memory."""
    return problem.channels if problem.channels_last else 1


def tiling_objections(problem: PoolProblem) -> Iterator[str]:
    """The reasons why windows do not tile a row as `blocks` and the gradient's `disjoint` need."""
    width = problem.axes[-1]
    if problem.adaptive or not width.window == width.span == width.stride or width.left or width.right:
        yield "the windows do not tile a row, with no gap and no padding"
    if width.window not in _BLOCK_WINDOWS:
        yield "it takes windows 2, 4 or 8 wide"


def _block_objections(problem: PoolProblem) -> Iterator[str]:
    channels = pixel_channels(problem)
    yield from tiling_objections(problem)
    if channels > _MAX_BLOCK_CHANNELS:
        yield f"it takes up to {_MAX_BLOCK_CHANNELS} channels"
    if problem.indexed and channels > 1:
        yield "it gives indices only in channels-first memory"
    if input_strides(problem).w != channels or output_strides(problem)[0].w not in (0, channels):
        yield "the elements of a row are not neighbours in memory"


def _doubling_objections(problem: PoolProblem) -> Iterator[str]:
    width = problem.axes[-1]
    if problem.adaptive:
        yield "the windows are adaptive"
    if width.dilation > width.size:
        yield "the taps are further apart than the image is wide"


def walk_objections(walk: str, problem: PoolProblem, max_channels: int) -> Iterator[str]:
    """The reasons why a walk cannot run the problem, in tasks of up to `max_channels` channels."""
    x = input_strides(problem)
    if walk in ("packed_pixels", "direct_pixels"):
        if not problem.channels_last or x.c != 1:
            yield "it needs channels that are neighbours in memory"
    elif walk in (*ROW_WALKS, "planes") and problem.has_pixels:
        yield "it needs channels-first memory"
    if walk in ("packed_pixels", "rows", "flat_rows"):
        yield from _padded_line_objections(problem)
    if walk in ("packed_pixels", "blocks", "doubling") and problem.has_pixels:
        yield from _packed_objections(problem, max_channels)
    if walk == "blocks":
        yield from _block_objections(problem)
    elif walk == "doubling":
        yield from _doubling_objections(problem)
    elif walk == "flat_rows":
        yield from _flat_objections(problem)
    elif walk == "images":
        yield from image_objections(problem, *problem.operands)
    elif walk == "gathered_rows":
        yield from _long_window_objections(problem)
    elif walk == "direct_rows" and (x.w != 1 or problem.axes[-1].dilation != 1):
        yield "the taps of a window's row are not neighbours in memory"


def _suits_direct_pixels(problem: PoolProblem, has_wide_windows: bool, has_wide_pixels: bool) -> bool:
    width = problem.axes[-1]
    if problem.taps == width.window:  # for disjoint windows of one row, a line would only copy the input
        if has_wide_windows or (width.window >= 4 and width.stride >= width.span):
            return True
    elif has_wide_windows:  # a line's first pass fills its vectors with narrow pixels too
        return has_wide_pixels
    # With indices a line is twice as large, and merging along it takes more steps.
    sharers = 1 if problem.adaptive else problem.taps / math.prod(axis.stride for axis in problem.axes)
    has_long_pixels = problem.channels >= _MIN_DIRECT_CHANNELS and not problem.strided_outputs
    return problem.indexed and has_long_pixels and sharers <= _MAX_DIRECT_SHARERS


def _fastest_first(problem: PoolProblem) -> Iterator[str]:
    """The walks that suit the problem, best first. The last one runs any problem."""
    depth, height, width = problem.axes3
    shares_few_columns = problem.adaptive or 2 * width.stride >= width.span
    has_wide_windows = width.window >= _MIN_DIRECT_WINDOW and shares_few_columns
    sharers = min(width.out, width.window // width.stride)
    has_wide_pixels = pixel_channels(problem) * min(problem.input.dtype.itemsize, 4) > _MAX_PACKED_PIXEL_BYTES
    # Under a tall window the first pass costs most, and `pixels` halves it by making rows in pairs.
    min_window = max(_MIN_DOUBLING_WINDOW, 4 * depth.window * height.window if has_wide_pixels else 0)
    if width.window >= min_window and sharers >= _MIN_DOUBLING_OVERLAP:
        yield "doubling"
    if width.size * pixel_channels(problem) >= _MIN_BLOCK_ROW:
        yield "blocks"
    if problem.has_pixels:
        if not has_wide_pixels:
            yield "packed_pixels"
        if _suits_direct_pixels(problem, has_wide_windows, has_wide_pixels):
            yield "direct_pixels"
    else:
        accesses = depth.out * height.out * (depth.window * height.window * width.size + width.out)
        if accesses <= _MAX_PLANE_ACCESSES and problem.channels >= _MIN_PLANES:
            yield "planes"
        if has_wide_windows:
            yield "direct_rows"
        has_wide_lanes = problem.indexed or (problem.adds and problem.input.dtype.is_float)
        if has_wide_lanes and width.out >= MIN_TILED_OUTPUTS:
            yield "blocks"
        yield "images"
        max_flat_columns = _MAX_INDEXED_FLAT_COLUMNS if problem.indexed else _MAX_FLAT_COLUMNS
        if height.stride < height.window and width.covered <= max_flat_columns:
            yield "flat_rows"
        yield "rows"
        if width.out >= _MIN_GATHERED_OUTPUTS:
            yield "gathered_rows"
    yield "pixels"


def default_walk(problem: PoolProblem, max_channels: int) -> str:
    return next(
        walk for walk in _fastest_first(problem) if not any(walk_objections(walk, problem, max_channels))
    )
