"""The blocks of dx that the CPU gradient's tasks own, and the run-time arguments that describe them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from tilewright.core.integers import ceil_div
from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.problem import PoolProblem

# Within a block, a window's indices differ by less than this. fp32 divides such numbers exactly.
MAX_INDEX_GAP = 1 << 21

_MAX_GROWTH = 8  # how many times larger than asked a block may be, to read fewer windows twice
_EXTENT_PER_OVERLAP = 4
_MIN_CHANNELS = 64
_MIN_ROW_ELEMENTS = 1024
_CHANNEL_GRANULE = 16


class Spatial(NamedTuple):
    """A number for each spatial axis."""

    depth: Any
    height: Any
    width: Any


class Block(NamedTuple):
    """The most channels and the largest extents of a task's part of dx."""

    channels: Any
    depth: Any
    height: Any
    width: Any


def max_windows(forward: PoolProblem, block: Block) -> Spatial:
    """At most how many windows reach into a block, along each axis."""

    def along(axis: Axis, extent: int) -> int:
        if forward.adaptive:
            return min(axis.out, ceil_div(extent * axis.out, axis.size) + 1)
        return min(axis.out, (extent + axis.span - 2) // axis.stride + 1)

    return Spatial(*map(along, forward.axes3, block[1:]))


def index_steps_per_tap(forward: PoolProblem) -> Spatial:
    """What the next tap along each axis adds to an index."""
    _, height, width = forward.axes3
    if forward.index_mode == "window":
        return Spatial(height.window * width.window, width.window, 1)
    steps = zip(forward.index_steps[2:], forward.axes3, strict=True)
    return Spatial(*(step * axis.dilation for step, axis in steps))


def max_taps(forward: PoolProblem, block: Block) -> Spatial:
    """At most how many of a window's taps lie in a block, along each axis."""
    pairs = zip(forward.axes3, block[1:], strict=True)
    return Spatial(*(min(axis.window, ceil_div(extent, axis.dilation)) for axis, extent in pairs))


def _index_gap(forward: PoolProblem, block: Block) -> int:
    pairs = zip(max_taps(forward, block), index_steps_per_tap(forward), strict=True)
    return sum((taps - 1) * step for taps, step in pairs)


def _halved(extent: int, granule: int) -> int:
    half = ceil_div(extent, 2)
    return ceil_div(half, granule) * granule if half > granule else half


def choose_block(forward: PoolProblem, max_channels: int, elements: int) -> Block:
    """A block of about this many elements. It is cut from a whole image by halving the axis that loses least.

    Windows that cross a block's edge are read by both blocks, so an axis should be several overlaps long.
    Short runs of memory are slow too, so channels and columns are cut last.
    """
    channels = min(forward.channels, max_channels) if forward.channels_last else 1
    extents = [channels, *(axis.size for axis in forward.axes3)]
    overlaps = [1 if forward.adaptive else axis.span - axis.stride for axis in forward.axes3]
    wanted = [_MIN_CHANNELS, *(max(1, _EXTENT_PER_OVERLAP * overlap) for overlap in overlaps)]
    wanted[-1] = max(wanted[-1], min(_MIN_ROW_ELEMENTS, elements) // channels)
    granules = [_CHANNEL_GRANULE, *(axis.stride for axis in forward.axes3)]
    while (size := math.prod(extents)) > elements:
        divisible = [at for at, extent in enumerate(extents) if extent > 1]
        longest = max(divisible, key=lambda at: extents[at] / wanted[at])
        if extents[longest] < 2 * wanted[longest] and size <= _MAX_GROWTH * elements:
            break
        extents[longest] = _halved(extents[longest], granules[longest])
    while _index_gap(forward, Block(*extents)) >= MAX_INDEX_GAP:
        slowest = next(at for at in (1, 2, 3) if extents[at] > 1)
        extents[slowest] = _halved(extents[slowest], 1)
    return Block(*extents)


def block_of_rows(forward: PoolProblem, max_channels: int, elements: int) -> Block:
    """A block of about this many elements, for a walk that loses nothing at a block's edges."""
    _, height, width = forward.axes3
    channels = min(forward.channels, max_channels) if forward.channels_last else 1
    columns = min(width.size, max(1, elements // channels))
    return Block(channels, 1, min(height.size, max(1, elements // (channels * columns))), columns)
