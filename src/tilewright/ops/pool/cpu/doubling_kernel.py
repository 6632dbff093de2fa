"""The kernel of the `doubling` walk, whose cost grows with the logarithm of the window's width.

Each pass over a line gives every column the partial result of a segment of taps that starts there. The next
pass joins four such segments and up to three single taps, as the window's digits in base 4 say. Nothing is
subtracted, so an inf or a NaN touches only its own windows, and a sum's error is that of a tree.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.cpu.kernel import Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.cpu.packed_kernel import PackedPixelEmitter
from tilewright.ops.pool.cpu.tasks import PoolTask

_DIGIT_BITS = 2
_BASE = 1 << _DIGIT_BITS


class DoublingEmitter(PackedPixelEmitter):
    """The emitter of a second pass by segments. In channels-first memory, a pixel has one channel.

    Taps that are padding in every window of a task are left out, so a line is never much longer than a row.
    """

    def _first_tap(self, task: PoolTask) -> Value:
        padding = (0 - self.windows.start[task.columns - 1]).maximum(0)
        return (padding // self.width.dilation).minimum(self.width.window - 1)

    def first_column(self, task: PoolTask) -> Value:
        return self.windows.start[0] + self._first_tap(task) * self.width.dilation

    def reduce_every_column(self, task: PoolTask, origin: Value, targets: Sequence[CpuPointer]) -> None:
        k, reducer, lanes = self.k, self.reducer, self.k.unrolled_lanes(self.lanes)
        first_tap, zero = self._first_tap(task), k.constant(0)
        taps = (self.windows.end[0] - first_tap).maximum(1)
        tap_step = self.width.dilation * task.channels
        lines = [line + origin + self.first_column(task) * task.channels for line in self.lines]
        window_starts = ((task.columns - 1) * self.width.stride + 1) * task.channels

        top = Variable(zero)  # the first pass takes the leading digits from single taps
        for _ in k.while_loop(lambda: taps >> top.get()[0] >= 2 * _BASE):
            top.set(top.get()[0] + _DIGIT_BITS)
        (top_shift,) = top.get()
        for done in k.loop(0, top_shift + 1, _DIGIT_BITS):
            length = taps >> (top_shift - done)
            segment = (done == 0).where(0, length >> _DIGIT_BITS)
            for at in k.loop(0, window_starts + (taps - length) * tap_step, lanes):
                total = Variable(*reducer.empty(lanes))
                # The segments are overwritten in place, behind all that is still to be read.
                for tap in k.loop(0, _BASE * segment, segment):
                    part = tuple(each.load(Span(at + tap * tap_step, lanes)) for each in targets)
                    reducer.accumulate(total, self.with_column(part, zero, tap), ordered=False)
                for tap in k.loop(_BASE * segment, length):
                    part = tuple(each.load(Span(at + tap * tap_step, lanes)) for each in lines)
                    reducer.accumulate(total, self.with_column(part, zero, first_tap + tap), ordered=False)
                for target, value in zip(targets, total.get(), strict=True):
                    target.store(Span(at, lanes), value)
