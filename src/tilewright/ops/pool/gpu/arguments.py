"""The run-time arguments that every pooling kernel takes, and the geometry that they come from."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tilewright.backends.gpu.limits import needs_64bit_offsets
from tilewright.core.arguments import INT32_MAX
from tilewright.core.axes import Run
from tilewright.core.integers import ceil_div
from tilewright.core.program import Divider, Pointer, Scalar, Static
from tilewright.core.views import VECTOR_BYTES, View
from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.problem import PoolProblem
from tilewright.ops.pool.strides import Strides

_MAX_OVERHANG = 64  # windows that the lanes past the last output may step over


class AxisParams(NamedTuple):
    """One spatial axis in a kernel; see `Axis`. A divisor counts the taps from coordinate `low` to `high`."""

    size: Any
    out: Any
    left: Any
    low: Any
    high: Any
    window: Any
    stride: Any
    dilation: Any


class PoolParams(NamedTuple):
    """The sizes and windows of a call, in a kernel. With a `divisor` of 0, each window counts its taps."""

    batch: Any
    channels: Any
    d: Any
    h: Any
    w: Any
    index_steps: Any
    divisor: Any


class LaneDividers(NamedTuple):
    """The dividers that split a program's or a lane's number into coordinates, fastest first."""

    chunks: Any  # programs that share the channels of the same pixels
    group: Any  # lanes that share the channels of one pixel
    w: Any
    h: Any
    d: Any
    planes: Any  # channels, where they are slower than the spatial axes

    @classmethod
    def of(cls, *counts: int) -> LaneDividers:
        return cls(*map(Divider.of, counts))


@dataclass(frozen=True)
class Geometry:
    """A problem on five axes, as the kernels see it. Unit axes have stride 0, so they spoil no alignment."""

    problem: PoolProblem
    rank: int
    batch: int
    channels: int
    axes: tuple[Axis, ...]
    x: Strides
    outputs: tuple[Strides, ...]
    index_steps: Strides

    @classmethod
    def of(cls, problem: PoolProblem) -> Geometry:
        x, *outputs = map(problem.strides_of, (problem.input, *problem.outputs))
        sizes = len(problem.axes), problem.batch, problem.channels
        return cls(problem, *sizes, problem.axes3, x, tuple(outputs), Strides(*problem.index_steps))

    def for_rows(self) -> Geometry:
        """The geometry for lanes whose vectors run along the width."""
        return self.with_pixels_as_columns().with_signals_as_rows()

    def _restrided(self, moved: Callable[[Strides], Strides]) -> Geometry:
        outputs = tuple(map(moved, self.outputs))
        return replace(self, x=moved(self.x), outputs=outputs, index_steps=moved(self.index_steps))

    def with_signals_as_rows(self) -> Geometry:
        """1-D signals as an image's rows, so that a lane can take several."""
        if self.rank > 1:
            return self
        if self.channels >= self.batch:
            rows, stacked = (
                self.channels,
                replace(self, channels=1)._restrided(lambda s: s._replace(h=s.c, c=0)),
            )
        else:
            rows, stacked = self.batch, replace(self, batch=1)._restrided(lambda s: s._replace(h=s.n, n=0))
        return replace(stacked, rank=2, axes=(Axis(), Axis(size=rows, out=rows), self.axes[2]))

    def with_pixels_as_columns(self) -> Geometry:
        """Rows of pixels as rows of one channel, if their windows have a stride of 1.

        The taps are then a pixel apart. An odd channel count no longer rules out vectors.
        """
        depth, height, width = self.axes
        count = self.channels
        is_dense = all(each.c == 1 and each.w == count for each in (self.x, *self.outputs))
        if not is_dense or width.stride > 1 or self.problem.adaptive or any(self.index_steps):
            return self
        lengths = ("size", "out", "dilation", "left", "right")
        columns = replace(width, **{name: count * getattr(width, name) for name in lengths})
        merged = replace(self, channels=1, axes=(depth, height, columns))
        return merged._restrided(lambda s: s._replace(w=s.c, c=0)) if columns.span <= INT32_MAX else self

    def with_rows_as_slabs(self) -> Geometry:
        """An image as a volume whose slabs have one row each. Taps keep their numbers."""
        _, height, width = self.axes
        volume = replace(self, rank=3, axes=(height, Axis(), width))
        return volume._restrided(lambda s: s._replace(d=s.h, h=0))

    @property
    def y(self) -> Strides:
        return self.outputs[0]

    def max_channel_vector(self) -> int:
        """The most neighbouring channels that one aligned load or store can move."""
        arrays = (self.x, *self.outputs)
        if not self.problem.channels_last or any(strides.c != 1 for strides in arrays):
            return 1
        others = [stride for each in arrays for stride in (each.n, each.d, each.h, each.w)]
        # Misaligned indices only get narrower stores.
        return min(self.problem.input.vector_limit(self.channels, *others), self.max_store_vector())

    def max_store_vector(self, *counts: int) -> int:
        """The longest vector of results that is aligned, and divides each of `counts`.

        A vector of results that are wider than the taps may take several stores.
        """
        y = self.problem.output
        return math.gcd(VECTOR_BYTES, *counts) if y.alignment == VECTOR_BYTES else y.vector_limit(*counts)

    def channel_vector_objections(self, vector: int) -> Iterable[str]:
        if vector > (limit := self.max_channel_vector()):
            yield f"its layout, channel count and alignment allow loads of {limit} channel(s), not {vector}"

    def patch_counts(self, tile: tuple[int, ...]) -> list[int]:
        """How many patches of this shape cover the outputs along each spatial axis."""
        return [ceil_div(axis.out, extent) for axis, extent in zip(self.axes, tile, strict=True)]

    def patch_count(self, tile: tuple[int, ...]) -> int:
        """How many patches cover one channel of the whole batch."""
        return self.batch * math.prod(self.patch_counts(tile))

    def has_64bit_offsets(self, lanes: int) -> bool:
        """Whether a lane's number, a coordinate or an offset outgrows 32 bits."""
        coordinates = [a.size + a.left + a.right + a.covered + _MAX_OVERHANG * a.stride for a in self.axes]
        if self.problem.adaptive:
            coordinates += [(axis.size + 1) * (axis.out + 1) for axis in self.axes]
        pairs = zip((self.x.d, self.x.h, self.x.w), self.axes, strict=True)
        padded_reach = sum(abs(stride) * (axis.left + axis.covered) for stride, axis in pairs)
        views: tuple[View, ...] = self.problem.operands
        return needs_64bit_offsets(lanes, padded_reach, *coordinates, *(max(v.size, v.reach) for v in views))

    def params(self, *, fixed_window: bool) -> PoolParams:
        """The kernel's parameters. With `fixed_window`, the window and the divisor are compiled in."""
        pass_as = Static if fixed_window else int
        axes = [
            AxisParams(
                a.size,
                a.out,
                a.left,
                *self.problem.counted_range(a),
                *map(pass_as, (a.window, a.stride, a.dilation)),
            )
            for a in self.axes
        ]
        if fixed_window:  # the axes that the problem lacks then cost no instructions
            unit = AxisParams(size=1, out=1, left=0, low=0, high=1, window=1, stride=1, dilation=1)
            has_rows_as_slabs = self.rank == 3 and len(self.problem.axes) == 2
            for absent in (1,) if has_rows_as_slabs else range(3 - self.rank):
                axes[absent] = AxisParams(*map(Static, unit))
        depth, height, width = axes
        divisor = Static(self.divisor) if fixed_window else Scalar(self.divisor, "int64")
        return PoolParams(self.batch, self.channels, depth, height, width, self.index_steps, divisor)

    @property
    def divisor(self) -> int:
        return self.problem.fixed_divisor if self.problem.op == "avg" else 0

    def buffers(self, load_vector: int, store_vector: int) -> dict[str, Any]:
        """The first arguments of a kernel: its pointers and their strides.

        Strides count vectors, which tells Triton their alignment. `out_strides` has those of y, and then
        those of the indices if they differ.
        """
        operands = self.problem.operands
        return {
            "x": Pointer.to(operands, "x", load_vector),
            "y": Pointer.to(operands, "y", store_vector),
            "indices": Pointer.to(operands, self.problem.index_buffer, store_vector),
            "x_strides": self.x.in_vectors(load_vector),
            "out_strides": tuple(each.in_vectors(store_vector) for each in dict.fromkeys(self.outputs)),
        }

    def read_order(self) -> list[Run]:
        """The input's axes in the order that programs read them, in bytes. Empty if they skip much of it."""
        if any(a.stride > a.window or a.dilation > 1 or 2 * a.covered < a.size for a in self.axes):
            return []
        sizes = [self.batch, self.channels, *(axis.size for axis in self.axes)]
        itemsize = self.problem.input.dtype.itemsize
        order = (1, 4, 3, 2, 0) if self.problem.channels_last else (4, 3, 2, 1, 0)
        return [Run(itemsize, 1), *(Run(sizes[axis], self.x[axis] * itemsize) for axis in order)]
