"""The arguments that every pooling kernel takes, and how a problem becomes them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tilewright.backends.gpu.codec import Codec, GpuRanking, comparison_type, default_work_type
from tilewright.backends.gpu.limits import needs_64bit_offsets
from tilewright.core.arguments import INT32_MAX
from tilewright.core.axes import Run
from tilewright.core.device import Device
from tilewright.core.dtypes import DTYPES, INT32, DType
from tilewright.core.integers import ceil_div
from tilewright.core.program import Divider, Pointer, Scalar, Static
from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.problem import PoolProblem

_INT32_SUM_TAPS = 1 << 15  # this many 16-bit integers cannot overflow 32 bits


class Strides(NamedTuple):
    """Steps along batch, channel, depth, height and width."""

    n: Any
    c: Any
    d: Any
    h: Any
    w: Any

    def in_vectors(self, vector: int) -> Strides:
        return Strides(*(1 if step == 1 else step // vector for step in self))


class Line(NamedTuple):
    """An axis as a kernel sees it. Taps from `low` up to `high` count."""

    size: Any
    out: Any
    left: Any
    low: Any
    high: Any
    window: Any
    stride: Any
    dilation: Any


class Frame(NamedTuple):
    """The geometry of a call. A `divisor` of 0 means that each window counts its taps."""

    batch: Any
    channels: Any
    d: Any
    h: Any
    w: Any
    index_steps: Any
    divisor: Any


class Lanes(NamedTuple):
    """Dividers that turn a lane's number into its place, from the fastest-moving one to the slowest."""

    chunks: Any
    group: Any
    w: Any
    h: Any
    d: Any
    planes: Any

    @classmethod
    def of(cls, *counts: int) -> Lanes:
        return cls(*map(Divider.of, counts))


@dataclass(frozen=True, repr=False)
class Rule:
    """What a window computes. `index` is "" for none, "tap" for the tap's number, or "position".

    With `anchored`, a norm's partial window is its largest magnitude and a sum of powers relative to that.
    """

    adds: bool
    index: str
    rank: int
    ranking: GpuRanking
    adaptive: bool = False
    power: float = 0
    anchored: bool = False

    def __repr__(self) -> str:
        return f"{self.ranking}_{self.index}_{self.rank}d{'_adaptive' * self.adaptive}{self.power or ''}"

    @property
    def codec(self) -> Codec:
        return self.ranking.codec

    @property
    def part_types(self) -> tuple[DType, ...]:
        """The types that hold a partial window in memory."""
        work = DTYPES[self.codec.work.replace("bf16", "fp32")]
        return (work, work) if self.anchored else (work, INT32) if self.index else (work,)

    @property
    def missing(self) -> float:
        """The value of a tap outside the image."""
        return 0 if self.adds else self.ranking.neutral

    @property
    def paired(self) -> bool:
        """Whether values and taps' numbers are 16 bits wide, so that a register holds two."""
        return bool(self.index) and self.codec.work in ("fp16", "bf16")

    def in_pairs(self, device: Device) -> Rule:
        """The rule for lanes that take outputs two at a time, and number fewer than 2^15 taps."""
        codec = replace(self.codec, work=comparison_type(self.codec.dtype, device))
        ranking = replace(self.ranking, codec=codec)
        return replace(self, ranking=ranking) if self.index and ranking.paired_merge else self

    @classmethod
    def of(cls, problem: PoolProblem, device: Device, *, fixed_window: bool) -> Rule:
        dtype = problem.input.dtype
        if problem.op == "avg":
            short_sum = fixed_window and dtype.itemsize <= 2 and problem.taps <= _INT32_SUM_TAPS
            fits = dtype.is_float or (short_sum and abs(problem.fixed_divisor) <= INT32_MAX)
            work = default_work_type(dtype) if fits else "int64"
        elif problem.op == "lp":
            work = "fp64" if problem.needs_fp64 else "fp32"
        else:
            work = default_work_type(dtype) if problem.indexed else comparison_type(dtype, device)
        index = {None: "", "window": "tap"}.get(problem.index_mode, "position")
        nan = "last" if problem.propagate_nan or not dtype.is_float or problem.adds else "skip"
        ranking = GpuRanking(problem.op, nan, Codec(dtype, work, device.sm))
        rank, anchored = max(2, len(problem.axes)), problem.op == "lp" and problem.needs_anchor(DTYPES[work])
        return cls(problem.adds, index, rank, ranking, problem.adaptive, problem.power, anchored)


@dataclass(frozen=True)
class Geometry:
    """A problem on five axes. Unit axes have stride 0, so they never spoil an alignment."""

    problem: PoolProblem
    rank: int
    batch: int
    channels: int
    axes: tuple[Axis, ...]
    x: Strides
    outputs: tuple[Strides, ...]
    index_steps: Strides

    @classmethod
    def of(cls, problem: PoolProblem, *, signals_as_rows: bool = False) -> Geometry:
        """`signals_as_rows` stacks 1-D signals along the height, so that a lane can take several."""
        leading, axes = [problem.batch, problem.channels], list(problem.axes3)
        x, *outputs = (list(problem.ncdhw(view.strides)) for view in (problem.input, *problem.outputs))
        index_steps, rank = list(problem.index_steps), len(problem.axes)
        if signals_as_rows and rank == 1:
            rank, moved = 2, int(problem.channels >= problem.batch)
            axes[1], leading[moved] = Axis(leading[moved], leading[moved]), 1
            for steps in (x, *outputs, index_steps):
                steps[3], steps[moved] = steps[moved], 0
        sizes, outs = ([*leading, *(getattr(axis, name) for axis in axes)] for name in ("size", "out"))
        x = [step * (size > 1) for step, size in zip(x, sizes, strict=True)]
        out_strides = tuple(
            Strides(*(step * (out > 1) for step, out in zip(steps, outs, strict=True))) for steps in outputs
        )
        batch, channels = leading
        return cls(
            problem, rank, batch, channels, tuple(axes), Strides(*x), out_strides, Strides(*index_steps)
        )

    @property
    def y(self) -> Strides:
        return self.outputs[0]

    def channel_vector(self) -> int:
        """The most neighbouring channels that one aligned load or store can move."""
        arrays = (self.x, *self.outputs)
        if not self.problem.channels_last or any(steps.c != 1 for steps in arrays):
            return 1
        others = (self.channels, *(step for steps in arrays for step in (steps.n, *steps[2:])))
        return min(view.vector_limit(*others) for view in (self.problem.input, self.problem.output))

    def channel_vector_objections(self, vector: int) -> Iterable[str]:
        if vector > (most := self.channel_vector()):
            yield f"its layout, channel count and alignment allow loads of {most} channel(s), not {vector}"

    def patches(self, tile: tuple[int, ...]) -> list[int]:
        return [ceil_div(axis.out, extent) for axis, extent in zip(self.axes, tile, strict=True)]

    def is_wide(self, lanes: int) -> bool:
        views = (self.problem.input, *self.problem.outputs)
        # Lanes past the last output step up to 64 windows further.
        coordinates = [
            axis.size + axis.left + axis.right + axis.covered + 64 * axis.stride for axis in self.axes
        ]
        if self.problem.adaptive:
            coordinates += [(axis.size + 1) * (axis.out + 1) for axis in self.axes]
        padded = sum(
            abs(step) * (axis.left + axis.covered) for step, axis in zip(self.x[2:], self.axes, strict=True)
        )
        return needs_64bit_offsets(
            lanes, padded, *coordinates, *(max(view.size, view.reach) for view in views)
        )

    def frame(self, *, fixed_window: bool) -> Frame:
        """With `fixed_window`, the window and divisor are compiled in. Sizes never are."""
        fix = Static if fixed_window else int
        lines = [
            Line(
                a.size,
                a.out,
                a.left,
                *self.problem.counted_range(a),
                *map(fix, (a.window, a.stride, a.dilation)),
            )
            for a in self.axes
        ]
        if fixed_window:  # unit axes then cost no instructions
            absent = 3 - self.rank
            lines[:absent] = [Line(*map(Static, (1, 1, 0, 0, 1, 1, 1, 1)))] * absent
        divisor = self.problem.fixed_divisor if self.problem.op == "avg" else 0
        passed = Static(divisor) if fixed_window else Scalar(divisor, "int64")
        return Frame(self.batch, self.channels, lines[0], lines[1], lines[2], self.index_steps, passed)

    def buffers(self, load_vector: int, store_vector: int) -> dict[str, Any]:
        """The first parameters of a kernel. Strides count vectors, which tells Triton their alignment.

        A stride of 1 stays 1: it then steps from one vector to the next. `out_strides` has those of y, and
        then those of the indices if they differ.
        """
        operands = self.problem.operands
        return {
            "x": Pointer.to(operands, "x", load_vector),
            "y": Pointer.to(operands, "y", store_vector),
            "indices": Pointer.to(operands, self.problem.index_buffer, store_vector),
            "x_strides": self.x.in_vectors(load_vector),
            "out_strides": tuple(steps.in_vectors(store_vector) for steps in dict.fromkeys(self.outputs)),
        }

    def read_order(self) -> list[Run]:
        """The input's axes in the order that programs read them, in bytes. Empty if they skip much of it."""
        if any(a.stride > a.window or a.dilation > 1 or 2 * a.covered < a.size for a in self.axes):
            return []
        sizes = [self.batch, self.channels, *(axis.size for axis in self.axes)]
        itemsize = self.problem.input.dtype.itemsize
        order = (1, 4, 3, 2, 0) if self.problem.channels_last else (4, 3, 2, 1, 0)
        return [Run(itemsize, 1), *(Run(sizes[axis], self.x[axis] * itemsize) for axis in order)]

    def lane_count(self, tile: tuple[int, ...]) -> int:
        return self.batch * math.prod(self.patches(tile))
