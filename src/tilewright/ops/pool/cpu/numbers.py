"""What a launch tells the pooling kernels at run time."""

from __future__ import annotations

from typing import Any, NamedTuple

from tilewright.ops.pool.problem import PoolProblem

FP32_SUM_TAPS = 1 << 12  # past this many taps a running fp32 sum drifts, so fp64 takes over
MIN_AHEAD_BYTES = 2048


class Steps(NamedTuple):
    """Along batch, channel, depth, height and width."""

    n: Any
    c: Any
    d: Any
    h: Any
    w: Any

    def offset(self, *place: Any) -> Any:
        return sum(index * step for index, step in zip(place, self, strict=False))


class Line(NamedTuple):
    """An axis. A stride of 0 marks adaptive windows. Taps from `low` up to `high` count."""

    size: Any
    out: Any
    window: Any
    stride: Any
    dilation: Any
    left: Any
    low: Any
    high: Any


class Tasks(NamedTuple):
    """A task has up to `inner` channels, `strip` rows and `tile` columns. Its lines are `pitch` apart."""

    channels: Any
    inner: Any
    strip: Any
    tile: Any
    pitch: Any
    divisor: Any


class OutputAhead(NamedTuple):
    """How many elements ahead of its stores a kernel prefetches each output."""

    y: Any
    indices: Any


class PixelFlags(NamedTuple):
    """Whether output rows are made two at a time, and whether results are written past the caches."""

    pairs: Any
    streams: Any


def line_numbers(problem: PoolProblem) -> list[int]:
    """A `Line` for each of depth, height and width."""
    numbers: list[int] = []
    for a in problem.axes3:
        stride = 0 if problem.adaptive else a.stride
        numbers += Line(a.size, a.out, a.window, stride, a.dilation, a.left, *problem.counted_range(a))
    return numbers
