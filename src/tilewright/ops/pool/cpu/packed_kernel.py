"""The kernel of the `packed_pixels` walk, for channels-last images with few channels."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.cpu.lines_kernel import LineEmitter
from tilewright.ops.pool.cpu.outputs import Outputs, at_column
from tilewright.ops.pool.cpu.reducer import CpuWindowReducer
from tilewright.ops.pool.cpu.tasks import PoolTask, WalkConstants


def _either(condition: Value, chosen: CpuPointer, otherwise: CpuPointer) -> CpuPointer:
    return CpuPointer.at(condition.where(chosen.address, otherwise.address), chosen.kind, chosen.vector_bytes)


class PackedPixelEmitter(LineEmitter):
    """The emitter of a second pass whose vectors hold several whole pixels.

    It reduces a window at every column into `unit_stride`, and copies the wanted pixels to `packed`.
    """

    def __init__(self, k: KernelBuilder, reducer: CpuWindowReducer, constants: WalkConstants) -> None:
        # A pixel's channels are always neighbours, so a strided result takes one store for each pixel.
        self.stores_by_pixel = constants.scatters
        super().__init__(k, reducer, constants._replace(scatters=False))
        size = self.shape.columns * self.shape.channels
        self.unit_stride = [k.scratch(kind, self.shape.pitch) for kind in reducer.kinds]
        self.packed = [k.scratch(kind, self.shape.pitch) for kind in reducer.kinds]
        # For each element of an output row: its window's start and count, and its channel.
        self.starts, self.counts = (
            _either(self.shape.channels == 1, table, k.scratch(table.kind, size))
            for table in (self.windows.start, self.windows.counted)
        )
        self.channels = k.scratch("int64", size)

    def prepare_columns(self, ow: Value, columns: Value) -> None:
        super().prepare_columns(ow, columns)
        # With one channel, the columns' own tables serve.
        for column in self.k.loop(0, (self.shape.channels == 1).where(0, columns)):
            for channel in self.k.loop(0, self.shape.channels, self.lanes):
                span = Span(column * self.shape.channels + channel, self.lanes)
                self.counts.store(span, self.windows.counted[column])
                if self.constants.index_type:
                    self.starts.store(span, self.windows.start[column])
                    self.channels.store(span, span.lane_ids() + channel)

    def reduce_every_column(self, task: PoolTask, origin: Value, targets: Sequence[CpuPointer]) -> None:
        k, reducer, width = self.k, self.reducer, self.width
        first = origin + self.windows.start[0] * task.channels
        lanes = k.unrolled_lanes(self.lanes)
        for at in k.loop(0, ((task.columns - 1) * width.stride + 1) * task.channels, lanes):
            total = Variable(*reducer.empty(lanes))
            for kw in k.loop(0, width.window):
                taps = Span(first + at + kw * width.dilation * task.channels, lanes)
                part = tuple(line.load(taps) for line in self.lines)
                reducer.accumulate(total, self.with_column(part, k.constant(0), kw), ordered=False)
            for target, value in zip(targets, total.get(), strict=True):
                target.store(Span(at, lanes), value)

    def _pack(self, task: PoolTask) -> None:
        k, channels = self.k, task.channels
        for channel in k.loop(0, channels, self.lanes):
            span = Span(channel, self.lanes, (channels - channel).minimum(self.lanes))
            for column in k.loop(0, task.columns):
                for packed, every in zip(self.packed, self.unit_stride, strict=True):
                    pixel = (every + column * self.width.stride * channels).load(span.whole)
                    (packed + column * channels).store(span, pixel)

    def _store_packed(
        self, task: PoolTask, target: Outputs, first: Value, length: Value, count: Value
    ) -> None:
        """Store `length` elements of the packed row, from `first` on."""
        for span in self.k.spans(length, self.lanes, unroll=False):
            source = Span(first + span.at, span.lanes)
            part = tuple(each.load(source) for each in self.packed)
            part = self.with_column(part, self.starts.load(source), self.k.constant(0))
            planes = task.plane + self.channels.load(source) * self.index_steps.c
            self.store(target, span, part, self.counts.load(source) * count.to("int32"), planes)

    def reduce_line(self, task: PoolTask, origin: Value, target: Outputs, count: Value) -> None:
        k = self.k
        # At stride 1 every pixel is wanted, so the results go straight to `packed`.
        targets = [
            _either(self.width.stride == 1, *pair) for pair in zip(self.packed, self.unit_stride, strict=True)
        ]
        self.reduce_every_column(task, origin, targets)
        with k.when(self.width.stride > 1):
            self._pack(task)
        if self.stores_by_pixel:
            for column in k.loop(0, task.columns):
                self._store_packed(
                    task, at_column(target, column), column * task.channels, task.channels, count
                )
        else:
            self._store_packed(task, target, k.constant(0), task.columns * task.channels, count)
