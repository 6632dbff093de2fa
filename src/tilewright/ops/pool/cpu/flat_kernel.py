"""The kernel of the `flat_rows` walk, for short channels-first rows on which a loop per row would dominate.

The padded input rows are laid end to end. At stride 2, the even rows come first and then the odd ones. Both
passes run along that whole flat array, and what they compute between rows is never stored.
"""

from __future__ import annotations

from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.cpu.outputs import at_row
from tilewright.ops.pool.cpu.reducer import CpuWindowReducer
from tilewright.ops.pool.cpu.tasks import PoolEmitter, PoolTask, WalkConstants
from tilewright.ops.pool.cpu.windows import window_at


class FlatRowEmitter(PoolEmitter):
    """The emitter of three steps: from the input to `flat`, from there to `lines`, and on to `results`."""

    def __init__(self, k: KernelBuilder, reducer: CpuWindowReducer, constants: WalkConstants) -> None:
        super().__init__(k, reducer, constants)
        (kind,) = reducer.kinds
        size = self.shape.rows * self.shape.pitch
        # A row's last vector spills into the rows behind it, so it must not reach the odd rows.
        self.phase_size = size + self.height.window * self.shape.pitch + self.lanes
        self.flat = k.scratch(kind, self.height.stride * self.phase_size)
        self.lines = k.scratch(kind, size + self.width.window * self.width.dilation)  # read past its end
        self.results = k.scratch(kind, size)

    def _flat_row(self, number: Value) -> CpuPointer:
        # With a stride of 1 or 2, stride - 1 is both the mask and the shift that divide by it.
        bits = self.height.stride - 1
        return self.flat + (number & bits) * self.phase_size + (number >> bits) * self.shape.pitch

    def prepare_columns(self, ow: Value, columns: Value) -> None:
        super().prepare_columns(ow, columns)
        for at in self.k.loop(0, self.height.stride * self.phase_size, self.lanes):
            self.flat.store(Span(at, self.lanes), *self.reducer.empty(self.lanes))

    def _flatten(self, task: PoolTask) -> None:
        """Copy the task's input rows to `flat`, and reduce the depth on the way."""
        k, reducer, height, depth = self.k, self.reducer, self.height, task.depth
        for number in k.loop(0, (task.rows - 1) * height.stride + height.window):
            h = task.oh * height.stride - height.left + number
            end = ((h >= 0) & (h < height.size)).where(depth.end, 0)  # a row of padding has no taps
            for span in k.spans(task.input_columns, self.lanes, unroll=False):
                total = Variable(*reducer.empty(span.lanes))
                for kd in k.loop(depth.first, end):
                    row = task.x + kd * self.depth.dilation * self.x_strides.d + h * self.x_strides.h
                    k.prefetch(row + self.prefetch_distance, span)
                    reducer.accumulate(total, reducer.as_partial(row.load(span)), ordered=True)
                value = span.mask.where(*total.get(), *reducer.empty(span.lanes))
                (self._flat_row(number) + (task.w - self.windows.start[0])).store(span.whole, value)

    def pool(self, task: PoolTask) -> None:
        k, reducer, pitch, stride = self.k, self.reducer, self.shape.pitch, self.constants.stride
        lanes = k.unrolled_lanes(self.lanes)
        self._flatten(task)
        for at in k.loop(0, task.rows * pitch, lanes):
            total = Variable(*reducer.empty(lanes))
            for kh in k.loop(0, self.height.window):
                reducer.accumulate(total, (self._flat_row(kh).load(Span(at, lanes)),), ordered=True)
            self.lines.store(Span(at, lanes), *total.get())
        for at in k.loop(0, task.rows * pitch, lanes):
            total = Variable(*reducer.empty(lanes))
            for kw in k.loop(0, self.width.window):
                taps = (self.lines + kw * self.width.dilation).load(Span(at, lanes))
                reducer.accumulate(total, (taps,), ordered=True)
            kept = total.get()[0].shuffle(range(0, lanes, stride))
            self.results.store(Span(at // stride, kept.lanes), kept)
        for row in k.loop(0, task.rows):
            count = task.depth.counted * window_at(k, task.oh + row, self.height).counted
            for span in k.spans(task.columns, self.lanes, unroll=False):
                part = ((self.results + row * pitch // stride).load(span.whole),)
                counts = self.windows.counted.load(span.whole) * count.to("int32")
                self.store(at_row(task.target, row), span, part, counts, task.plane)
