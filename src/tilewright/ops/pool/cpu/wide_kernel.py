"""The kernel of the `lines` variant for wide windows that share few columns, and so need no line."""

from __future__ import annotations

from collections.abc import Iterator

from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.cpu.lines_kernel import Pooling, Task
from tilewright.ops.pool.cpu.numbers import MIN_AHEAD_BYTES
from tilewright.ops.pool.cpu.outputs import Outputs, next_column
from tilewright.ops.pool.cpu.rule import Rule
from tilewright.ops.pool.cpu.windows import Window, window_at

_PIXELS_AHEAD = 8


class WideWindows(Pooling):
    def __init__(
        self, k: KernelBuilder, rule: Rule, index: str, numbers_taps: bool, walk: str, scatters: bool
    ) -> None:
        super().__init__(k, rule, index, numbers_taps, walk, False, scatters)

    def _rows(self, task: Task, height: Window, start: Value) -> Iterator[tuple[CpuPointer, list[Value]]]:
        """For each row of the window: where its tap 0 is, and its code."""
        steps, depth = self.x_steps, task.depth
        for kd in self.k.loop(depth.first, depth.end):
            for kh in self.k.loop(height.first, height.end):
                h = height.start + kh * self.height.dilation
                row = task.x + kd * self.depth.dilation * steps.d + h * steps.h + (start - task.w) * steps.w
                yield row, [self.row_code(depth, height, kd, kh).to(kind) for kind in self.rule.code_kinds]

    def _by_channels(self, task: Task, height: Window, width: Window, target: Outputs, count: Value) -> None:
        k, rule, step = self.k, self.rule, self.x_steps.w
        taps, dense = width.end - width.first, step * self.width.dilation == task.inner
        for span in k.spans(task.inner, self.lanes):
            total = Variable(*rule.empty(span.lanes))
            for row, codes in self._rows(task, height, width.start):
                for kw in k.loop(width.first, width.end):
                    pixel = row + kw * self.width.dilation * step
                    # Together, the spans fetch the next window in the order of its memory.
                    linear = width.end * step + span.at * (taps - 1) + (kw - width.first) * span.lanes
                    k.prefetch(
                        row + dense.where(linear, (kw + _PIXELS_AHEAD) * self.width.dilation * step), span
                    )
                    part = self.with_column(rule.lift(pixel.load(span), *codes), width.start, kw)
                    total.set(
                        *rule.merge(total.get(), tuple(v.broadcast(span.lanes) for v in part), ordered=False)
                    )
            planes = task.plane + (span.lane_ids() + span.at) * self.index_steps.c
            self.store(target, span, total.get(), count, planes)

    def _by_taps(self, task: Task, height: Window, width: Window, target: Outputs, count: Value) -> None:
        k, rule, lanes = self.k, self.rule, self.lanes
        total = Variable(*rule.empty(lanes))
        for row, codes in self._rows(task, height, width.start):
            for span in k.spans(width.end - width.first, lanes, unroll=False):
                k.prefetch(row + MIN_AHEAD_BYTES // row.itemsize, span)
                part = rule.lift((row + width.first).load(span), *codes)
                part = self.with_column(part, width.start, span.lane_ids() + (span.at + width.first))
                part = tuple(map(span.mask.where, part, rule.empty(lanes)))
                total.set(*rule.merge(total.get(), part, ordered=False))
        part = total.get()
        while half := part[0].lanes // 2:
            low, high = (tuple(each.shuffle(range(at, at + half)) for each in part) for at in (0, half))
            part = rule.merge(low, high, ordered=False)
        self.store(target, Span(k.constant(0), 1), part, count, task.plane)

    def pool(self, task: Task) -> None:
        height = window_at(self.k, task.oh, self.height)
        reduce = self._by_channels if self.walk == "wide pixels" else self._by_taps
        for o in self.k.loop(0, task.outputs):
            width = Window(*(table[o] for table in self.columns))
            count = (task.depth.counted * height.counted).to("int32") * width.counted
            reduce(task, height, width, next_column(task.target, o), count)
