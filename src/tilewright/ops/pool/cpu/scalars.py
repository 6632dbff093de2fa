"""The run-time arguments of the CPU's pooling kernels. Each record is read in the order of its fields."""

from __future__ import annotations

from typing import Any, NamedTuple

from tilewright.ops.pool.problem import PoolProblem

MAX_FP32_SUM_TAPS = 1 << 12  # past this many taps a running fp32 sum drifts, so fp64 takes over
MIN_PREFETCH_BYTES = 2048  # how far ahead a prefetch must be to hide the memory's latency


class AxisScalars(NamedTuple):
    """One spatial axis; see `Axis`. A stride of 0 marks adaptive windows.

    An average's divisor counts the taps whose coordinate is from `low` up to `high`.
    """

    size: Any
    out: Any
    window: Any
    stride: Any
    dilation: Any
    left: Any
    low: Any
    high: Any


class TaskShape(NamedTuple):
    """The most channels, output rows and output columns of one task, and the distance between its lines."""

    channels: Any
    rows: Any
    columns: Any
    pitch: Any


class Totals(NamedTuple):
    """The problem's counts of images and channels, and an average's fixed divisor or 0."""

    batch: Any
    channels: Any
    divisor: Any


class Reciprocal(NamedTuple):
    """The constants that divide any uint16 by a multiplication and shifts (Granlund and Montgomery)."""

    magic: Any
    shift: Any

    @classmethod
    def of(cls, divisor: int) -> Reciprocal:
        """For a divisor of 2 or more. The multiplier has 17 bits, and `magic` is its low 16."""
        bits = (divisor - 1).bit_length()
        return cls((1 << 16 + bits) // divisor + 1 - (1 << 16), bits - 1)


class OutputPrefetch(NamedTuple):
    """How many elements ahead of its stores a kernel prefetches each output."""

    y: Any
    indices: Any


class PixelFlags(NamedTuple):
    """The options of the `pixels` walk: to make output rows two at a time, and to use streaming stores."""

    row_pairs: Any
    streams: Any


def axis_scalars(problem: PoolProblem) -> list[int]:
    """The `AxisScalars` of depth, height and width, end to end."""
    scalars: list[int] = []
    for a in problem.axes3:
        stride = 0 if problem.adaptive else a.stride
        scalars += AxisScalars(a.size, a.out, a.window, stride, a.dilation, a.left, *problem.counted_range(a))
    return scalars
