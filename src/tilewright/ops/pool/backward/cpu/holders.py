"""The windows that hold each element of a block, for the walks in which an element gathers its gradient."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.memory import CpuPointer
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.backward.cpu.blocks import Spatial
from tilewright.ops.pool.backward.cpu.tasks import DEPTH, Extent, GradientEmitter
from tilewright.ops.pool.cpu.windows import Window, windows_over


class Holders(NamedTuple):
    """Tables of the windows that have a tap at each coordinate, counted from the block's first."""

    first: CpuPointer
    end: CpuPointer


class GatheringEmitter(GradientEmitter):
    """An emitter that keeps the `Holders` of each axis."""

    def __init__(self, k: KernelBuilder, dtype: str, work: str, gathers: bool) -> None:
        super().__init__(k, dtype, work, gathers)
        self.holder_steps = k.read(Spatial)
        self.holders = [
            Holders(k.scratch("int32", each), k.scratch("int32", each)) for each in self.block[1:]
        ]

    def _first_with_a_tap(self, axis: int, at: Value, first: Value, end: Value) -> Value:
        """With dilation, a window can span a coordinate and have no tap there."""
        scalars, found = self.axes[axis], Variable(first)

        def misses() -> Value:
            (window,) = found.get()
            return (window < end) & ((at + scalars.left - window * scalars.stride) % scalars.dilation != 0)

        with self.k.when(scalars.dilation > 1):
            for _ in self.k.while_loop(misses):
                found.set(found.get()[0] + 1)
        return found.get()[0]

    def prepare(self, axis: int, extent: Extent) -> None:
        holders = self.holders[axis]
        for at in self.k.loop(0, extent.size):
            first, end = windows_over(self.k, extent.first + at, self.axes[axis])
            holders.first[at] = (
                self._first_with_a_tap(axis, extent.first + at, first, end) - extent.first_window
            )
            holders.end[at] = end - extent.first_window

    def windows_holding(self, axis: int, at: Value) -> tuple[Value, Value, Value]:
        """The start, stop and step of a loop over the windows with a tap at this coordinate of the block."""
        first, end = (table[at].to("int64") for table in self.holders[axis])
        return first, end, self.holder_steps[axis]

    def count(self, axis: int, window: Window) -> Value:
        """One axis's factor of an average's divisor."""
        divisor = self.totals.divisor
        return (divisor != 0).where(divisor if axis == DEPTH else 1, window.counted.maximum(1))
