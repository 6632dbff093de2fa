"""Triton helpers that say where outputs, windows and taps lie.

An output's coordinates are (image, channel, depth, height, width), or (n, c, od, oh, ow).
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import divide
from tilewright.core.program import Divider
from tilewright.ops.pool.gpu.arguments import AxisParams, LaneDividers, PoolParams
from tilewright.ops.pool.strides import Strides


@triton.jit
def locate(number: tl.tensor, dividers: LaneDividers, REDUCER: tl.constexpr) -> tl.tuple:
    """A flat number, split into (the rest, depth, height, width)."""
    rest, w = divide(number, dividers.w)
    rest, h = divide(rest, dividers.h)
    if REDUCER.rank == 3:
        rest, d = divide(rest, dividers.d)
    else:
        d = tl.zeros_like(rest)
    return rest, d, h, w


@triton.jit
def coordinates_of(
    output: tl.tensor, dividers: LaneDividers, REDUCER: tl.constexpr, CHANNELS_LAST: tl.constexpr
) -> tl.tuple:
    """The coordinates of an output, from its flat number in that memory order."""
    if CHANNELS_LAST:
        pixel, c = divide(output, dividers.group)
        n, od, oh, ow = locate(pixel, dividers, REDUCER)
    else:
        plane, od, oh, ow = locate(output, dividers, REDUCER)
        n, c = divide(plane, dividers.planes)
    return n, c, od, oh, ow


@triton.jit
def adaptive_axis(output: tl.tensor, axis: AxisParams, by_out: Divider | None) -> AxisParams:
    """The axis as one adaptive window sees it: the stride is 0, and the image ends where the window does.

    `by_out` divides by `axis.out`, in far fewer instructions than a division takes.
    """
    output = tl.minimum(output, axis.out - 1)
    start, end = output * axis.size, (output + 1) * axis.size + axis.out - 1
    if by_out is None:
        start, end = start // axis.out, end // axis.out
    else:
        start, end = divide(start, by_out)[0], divide(end, by_out)[0]
    # `low` is always 0 here, so it also serves as the stride.
    return AxisParams(end, axis.out, -start, axis.low, end, axis.window, axis.low, axis.dilation)


@triton.jit
def window_params(
    params: PoolParams,
    od: tl.tensor,
    oh: tl.tensor,
    ow: tl.tensor,
    dividers: LaneDividers,
    REDUCER: tl.constexpr,
) -> PoolParams:
    """The parameters as one output's window sees them.

    They differ only for adaptive windows. A lane then has one output, so the dividers are the result's sizes.
    """
    if REDUCER.adaptive:
        d = adaptive_axis(od, params.d, dividers.d if REDUCER.rank == 3 else None)
        h, w = adaptive_axis(oh, params.h, dividers.h), adaptive_axis(ow, params.w, dividers.w)
        own_params = PoolParams(params.batch, params.channels, d, h, w, params.index_steps, params.divisor)
    else:
        own_params = params
    return own_params


@triton.jit
def first_tap(output: tl.tensor, axis: AxisParams) -> tl.tensor:
    """The coordinate of a window's tap 0, which may be padding."""
    return output * axis.stride - axis.left


@triton.jit
def inside(coordinate: tl.tensor, axis: AxisParams) -> tl.tensor:
    return within(coordinate, axis.size)


@triton.jit
def within(coordinate: tl.tensor, extent: tl.tensor) -> tl.tensor:
    # Negative coordinates become huge, so one comparison checks both ends.
    if coordinate.dtype.is_int64():
        unsigned = coordinate.to(tl.uint64)
    else:
        unsigned = coordinate.to(tl.uint32)
    return unsigned < tl.cast(extent, unsigned.dtype)


@triton.jit
def offset(
    n: tl.tensor, c: tl.tensor, d: tl.tensor, h: tl.tensor, w: tl.tensor, strides: Strides
) -> tl.tensor:
    # By position, since Triton 3.6 forgets the fields' names inside a tuple that a kernel builds.
    return n * strides[0] + d * strides[2] + h * strides[3] + w * strides[4] + c * strides[1]


@triton.jit
def _taps_within(distance: tl.tensor, axis: AxisParams) -> tl.tensor:
    """The number of a window's taps that are nearer than this to its first. Spans fit in 32 bits."""
    reach = tl.minimum(tl.maximum(distance, 0), (axis.window - 1) * axis.dilation + 1).to(tl.uint32)
    dilation = tl.cast(axis.dilation, tl.uint32)
    return ((reach + dilation - 1) // dilation).to(tl.int32)


@triton.jit
def taps_between(output: tl.tensor, low: tl.tensor, high: tl.tensor, axis: AxisParams) -> tl.tuple:
    """The first of a window's taps along this axis that lies in a range, and how many do."""
    start = first_tap(output, axis)
    first = _taps_within(low - start, axis)
    return first, _taps_within(high - start, axis) - first


@triton.jit
def counted_taps(output: tl.tensor, axis: AxisParams) -> tl.tuple:
    """The first of the taps that an average's divisor counts along this axis, and how many there are."""
    return taps_between(output, axis.low, axis.high, axis)
