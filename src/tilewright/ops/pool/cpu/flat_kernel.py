"""The kernel of the `flat_rows` walk, for short channels-first rows on which a loop per row would dominate.

The padded input rows are laid end to end. At stride 2, the even rows come first and then the odd ones. Both
passes run along that whole flat array, and what they compute between rows is never stored.
"""

from __future__ import annotations

from collections.abc import Callable

from tilewright.backends.cpu.kernel import KernelBuilder, Partial, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.cpu.outputs import at_row
from tilewright.ops.pool.cpu.reducer import CpuWindowReducer
from tilewright.ops.pool.cpu.tasks import PoolEmitter, PoolTask, WalkConstants
from tilewright.ops.pool.cpu.windows import Window, window_at


class FlatRowEmitter(PoolEmitter):
    """The emitter of three steps: from the input to `flat`, from there to `lines`, and on to `results`."""

    def __init__(self, k: KernelBuilder, reducer: CpuWindowReducer, constants: WalkConstants) -> None:
        super().__init__(k, reducer, constants)
        kind = reducer.kinds[0]
        size = self.shape.rows * self.shape.pitch
        # A row's last vector spills into the rows behind it, so it must not reach the odd rows.
        self.phase_size = size + self.height.window * self.shape.pitch + self.lanes
        self.flat_size = self.height.stride * self.phase_size
        overrun = self.width.window * self.width.dilation  # the pass along the width reads past the end
        self.flat = k.scratch(kind, self.flat_size + overrun)
        line_size = self.flat_size if reducer.code_kinds else size + overrun
        self.lines = [k.scratch(each, line_size) for each in reducer.kinds]
        self.results = [k.scratch(each, size) for each in reducer.kinds]

    def _no_value(self, lanes: int) -> Value:
        return self.reducer.empty(lanes)[0]

    def _row_offset(self, number: Value) -> Value:
        # With a stride of 1 or 2, stride - 1 is both the mask and the shift that divide by it.
        bits = self.height.stride - 1
        return (number & bits) * self.phase_size + (number >> bits) * self.shape.pitch

    def prepare_columns(self, ow: Value, columns: Value) -> None:
        super().prepare_columns(ow, columns)
        for at in self.k.loop(0, self.flat_size, self.lanes):
            self.flat.store(Span(at, self.lanes), self._no_value(self.lanes))

    def _flatten(self, task: PoolTask) -> None:
        """Copy the task's input rows to `flat`, and reduce the depth on the way."""
        k, reducer, height, depth = self.k, self.reducer, self.height, task.depth
        for number in k.loop(0, (task.rows - 1) * height.stride + height.window):
            h = task.oh * height.stride - height.left + number
            end = ((h >= 0) & (h < height.size)).where(depth.end, 0)  # a row of padding has no taps
            for span in k.spans(task.input_columns, self.lanes, unroll=False):
                total = Variable(self._no_value(span.lanes))
                for kd in k.loop(depth.first, end):
                    row = task.x + kd * self.depth.dilation * self.x_strides.d + h * self.x_strides.h
                    k.prefetch(row + self.prefetch_distance, span)
                    reducer.accumulate(total, reducer.as_partial(row.load(span)), ordered=True)
                value = span.mask.where(total.get()[0], self._no_value(span.lanes))
                at = self._row_offset(number) + (task.w - self.windows.start[0])
                (self.flat + at).store(span.whole, value)

    def _reduce(self, task: PoolTask) -> None:
        """Reduce along the height, and then along the width."""
        k, reducer, pitch, stride = self.k, self.reducer, self.shape.pitch, self.constants.stride
        lanes = k.unrolled_lanes(self.lanes)
        (lines,), (results,) = self.lines, self.results
        for at in k.loop(0, task.rows * pitch, lanes):
            total = Variable(*reducer.empty(lanes))
            for kh in k.loop(0, self.height.window):
                taps = (self.flat + self._row_offset(kh)).load(Span(at, lanes))
                reducer.accumulate(total, (taps,), ordered=True)
            lines.store(Span(at, lanes), *total.get())
        for at in k.loop(0, task.rows * pitch, lanes):
            total = Variable(*reducer.empty(lanes))
            for kw in k.loop(0, self.width.window):
                taps = (lines + kw * self.width.dilation).load(Span(at, lanes))
                reducer.accumulate(total, (taps,), ordered=True)
            kept = total.get()[0].shuffle(range(0, lanes, stride))
            results.store(Span(at // stride, kept.lanes), kept)

    def _merge_taps(
        self, into: list[CpuPointer], span: Span, count: Value, tap_at: Callable[[Value, Span], Partial]
    ) -> None:
        total = Variable(*tap_at(self.k.constant(0), span))
        for tap in self.k.loop(1, count):
            self.reducer.accumulate(total, tap_at(tap, span), ordered=True)
        for array, field in zip(into, total.get(), strict=True):
            array.store(span, field)

    def _reduce_with_codes(self, task: PoolTask) -> None:
        """Reduce along the width first, so that taps meet in order and no codes are compared.

        These codes count from each window's tap 0.
        """
        k, height, width, stride = self.k, self.height, self.width, self.constants.stride
        lanes, pitch = k.unrolled_lanes(self.lanes), self.shape.pitch // stride
        code_kind = self.reducer.kinds[-1]
        indexes_taps = self.constants.indexes_taps

        def in_row(kw: Value, span: Span) -> Partial:
            column = kw * width.dilation
            values = (self.flat + column).load(span.times(stride)).shuffle(range(0, stride * lanes, stride))
            return values, (kw if indexes_taps else column).to(code_kind).broadcast(lanes)

        def in_column(kh: Value, span: Span) -> Partial:
            values, codes = ((line + self._row_offset(kh) // stride).load(span) for line in self.lines)
            return values, codes + (kh * (width.window if indexes_taps else width.size)).to(code_kind)

        rows = task.rows + (height.window - 1) // height.stride  # in each phase
        for phase in k.loop(0, height.stride):
            start = self._row_offset(phase) // stride
            for at in k.loop(start, start + rows * pitch, lanes):
                self._merge_taps(self.lines, Span(at, lanes), width.window, in_row)
        for at in k.loop(0, task.rows * pitch, lanes):
            self._merge_taps(self.results, Span(at, lanes), height.window, in_column)

    def _with_final_code(self, part: Partial, task: PoolTask, height: Window, span: Span) -> Partial:
        """Padding wins only where it ties with all real taps. Then the first of those is named."""
        value, code = part
        zero = self.k.constant(0)
        start, first = (table.load(span.whole) for table in self.windows[:2])
        (corner,), (first_row,) = (
            self.row_codes(task.depth, height, zero, kh) for kh in (zero, height.first)
        )
        _, found = self.with_column((value, code + corner), start, zero)
        _, first_real = self.with_column((value, first_row), start, first)
        beats_padding = self.reducer.ranking.overtakes(value, self._no_value(span.lanes))
        return value, beats_padding.where(found, first_real)

    def pool(self, task: PoolTask) -> None:
        k, pitch = self.k, self.shape.pitch // self.constants.stride
        self._flatten(task)
        if self.reducer.code_kinds:
            self._reduce_with_codes(task)
        else:
            self._reduce(task)
        for row in k.loop(0, task.rows):
            height = window_at(k, task.oh + row, self.height)
            count = task.depth.counted * height.counted
            for span in k.spans(task.columns, self.lanes, unroll=False):
                part = tuple((each + row * pitch).load(span.whole) for each in self.results)
                if self.reducer.code_kinds:
                    part = self._with_final_code(part, task, height, span)
                counts = self.windows.counted.load(span.whole) * count.to("int32")
                self.store(at_row(task.target, row), span, part, counts, task.plane)
