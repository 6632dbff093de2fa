"""The kernel of the `lines` variant for short channels-first rows, on which a loop per row would dominate.

Padded rows are laid end to end, those of each phase of the stride together. Both passes over the taps
then run along that whole sheet, and what they compute between rows is never stored.
"""

from __future__ import annotations

from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.cpu.lines_kernel import Pooling, Task
from tilewright.ops.pool.cpu.outputs import next_row
from tilewright.ops.pool.cpu.rule import Rule
from tilewright.ops.pool.cpu.windows import window_at


class Sheets(Pooling):
    def __init__(self, k: KernelBuilder, rule: Rule, stride: int, scatters: bool) -> None:
        super().__init__(k, rule, "", False, f"stride {stride}", False, scatters)
        self.stride, self.shift = stride, self.height.stride - 1
        # A row's last vector spills into the rows behind it, so it must not reach the next phase.
        self.phase_size = (self.tasks.strip + self.height.window) * self.tasks.pitch + self.lanes
        self.sheet = k.scratch(rule.kinds[0], self.height.stride * self.phase_size)
        self.results = k.scratch(
            rule.kinds[0], self.tasks.strip * self.tasks.pitch + self.width.window * self.width.dilation
        )
        self.lines[0], self.results = self.results, self.lines[0]  # the lines are read past their end

    def _row(self, number: Value) -> CpuPointer:
        return (
            self.sheet + (number & self.shift) * self.phase_size + (number >> self.shift) * self.tasks.pitch
        )

    def prepare_tile(self, ow: Value, outputs: Value) -> None:
        super().prepare_tile(ow, outputs)
        for at in self.k.loop(0, self.height.stride * self.phase_size, self.lanes):
            self.sheet.store(Span(at, self.lanes), *self.rule.empty(self.lanes))

    def _lay_out(self, task: Task) -> None:
        """The depth's taps are merged on the way."""
        k, rule, height, depth = self.k, self.rule, self.height, task.depth
        for number in k.loop(0, (task.rows - 1) * height.stride + height.window):
            h = task.oh * height.stride - height.left + number
            end = ((h >= 0) & (h < height.size)).where(depth.end, 0)
            for span in k.spans(task.columns, self.lanes, unroll=False):
                total = Variable(*rule.empty(span.lanes))
                for kd in k.loop(depth.first, end):
                    row = task.x + kd * self.depth.dilation * self.x_steps.d + h * self.x_steps.h
                    self.k.prefetch(row + self.ahead, span)
                    total.set(*rule.merge(total.get(), rule.lift(row.load(span)), ordered=True))
                value = span.mask.where(*total.get(), *rule.empty(span.lanes))
                (self._row(number) + (task.w - self.columns[0][0])).store(span.whole, value)

    def pool(self, task: Task) -> None:
        k, rule, pitch, wide = self.k, self.rule, self.tasks.pitch, self.k.unrolled_lanes(self.lanes)
        self._lay_out(task)
        for at in k.loop(0, task.rows * pitch, wide):
            total = Variable(*rule.empty(wide))
            for kh in k.loop(0, self.height.window):
                total.set(*rule.merge(total.get(), (self._row(kh).load(Span(at, wide)),), ordered=True))
            self.lines[0].store(Span(at, wide), *total.get())
        for at in k.loop(0, task.rows * pitch, wide):
            total = Variable(*rule.empty(wide))
            for kw in k.loop(0, self.width.window):
                taps = (self.lines[0] + kw * self.width.dilation).load(Span(at, wide))
                total.set(*rule.merge(total.get(), (taps,), ordered=True))
            kept = total.get()[0].shuffle(range(0, wide, self.stride))
            self.results.store(Span(at // self.stride, kept.lanes), kept)
        for r in k.loop(0, task.rows):
            count = task.depth.counted * window_at(k, task.oh + r, self.height).counted
            for span in k.spans(task.outputs, self.lanes, unroll=False):
                part = ((self.results + r * pitch // self.stride).load(span.whole),)
                counts = self.columns[3].load(span.whole) * count.to("int32")
                self.store(next_row(task.target, r), span, part, counts, task.plane)
