"""The kernel of the `lines` variant for channels-last images with few channels."""

from __future__ import annotations

from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.cpu.lines_kernel import Pooling, Task
from tilewright.ops.pool.cpu.outputs import Outputs, next_column
from tilewright.ops.pool.cpu.rule import Rule


class NarrowPixels(Pooling):
    """A vector holds several whole pixels. It reduces windows at stride 1, and packs the wanted ones."""

    def __init__(
        self, k: KernelBuilder, rule: Rule, index: str, numbers_taps: bool, stores_by_pixel: bool
    ) -> None:
        super().__init__(k, rule, index, numbers_taps, "stride 1", False, False)
        self.stores_by_pixel = stores_by_pixel
        size = self.tasks.tile * self.tasks.inner
        self.spaced = [k.scratch(kind, size * self.width.stride) for kind in rule.kinds]
        self.packed = [k.scratch(kind, size) for kind in rule.kinds]
        # For each element of an output row: its window's start and count, and its channel.
        self.starts, self.counts, self.channels = (
            k.scratch(kind, size) for kind in ("int64", "int32", "int64")
        )

    def prepare_tile(self, ow: Value, outputs: Value) -> None:
        super().prepare_tile(ow, outputs)
        for o in self.k.loop(0, outputs):
            for at in self.k.loop(0, self.tasks.inner, self.lanes):
                span = Span(o * self.tasks.inner + at, self.lanes)
                self.counts.store(span, self.columns[3][o])
                if self.indices is not None:
                    self.starts.store(span, self.columns[0][o])
                    self.channels.store(span, span.lane_ids() + at)

    def along_row(self, task: Task, origin: Value, target: Outputs, count: Value) -> None:
        k, rule, inner, width, zero = self.k, self.rule, task.inner, self.width, self.k.constant(0)
        pairs = zip(self.packed, self.spaced, strict=True)
        merged = [CpuPointer.at((width.stride == 1).where(a.address, b.address), a.kind) for a, b in pairs]
        first, wide = origin + self.columns[0][0] * inner, k.unrolled_lanes(self.lanes)
        for at in k.loop(0, ((task.outputs - 1) * width.stride + 1) * inner, wide):
            total = Variable(*rule.empty(wide))
            for kw in k.loop(0, width.window):
                part = tuple(
                    line.load(Span(first + at + kw * width.dilation * inner, wide)) for line in self.lines
                )
                total.set(*rule.merge(total.get(), self.with_column(part, zero, kw), ordered=False))
            for each, value in zip(merged, total.get(), strict=True):
                each.store(Span(at, wide), value)
        for at in k.loop(0, (width.stride == 1).where(0, inner), self.lanes):
            whole = Span(at, self.lanes, (inner - at).minimum(self.lanes))
            for o in k.loop(0, task.outputs):
                for packed, spaced in zip(self.packed, self.spaced, strict=True):
                    (packed + o * inner).store(whole, (spaced + o * width.stride * inner).load(whole.whole))
        if self.stores_by_pixel:
            for o in k.loop(0, task.outputs):
                self._store_packed(task, next_column(target, o), o * inner, inner, count)
        else:
            self._store_packed(task, target, zero, task.outputs * inner, count)

    def _store_packed(self, task: Task, target: Outputs, first: Value, length: Value, count: Value) -> None:
        """Store `length` elements of the packed row, from `first` on."""
        for span in self.k.spans(length, self.lanes, unroll=False):
            source = Span(first + span.at, span.lanes)
            part = tuple(each.load(source) for each in self.packed)
            part = self.with_column(part, self.starts.load(source), self.k.constant(0))
            planes = task.plane + self.channels.load(source) * self.index_steps.c
            self.store(target, span, part, self.counts.load(source) * count.to("int32"), planes)
