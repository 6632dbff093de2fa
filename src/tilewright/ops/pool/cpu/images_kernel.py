"""The kernel of the `images` walk, for small channels-first images and volumes that keep their size.

An image is one flat run, in the input and in the result, so no loop ends with a row. A tap is masked where it
lies in another row or another slab than it should.
"""

from __future__ import annotations

from tilewright.backends.cpu.kernel import KernelBuilder, Partial, Variable
from tilewright.backends.cpu.memory import Span
from tilewright.backends.cpu.vectors import Value, bits_of
from tilewright.ops.pool.cpu.reducer import CpuWindowReducer
from tilewright.ops.pool.cpu.tasks import PoolEmitter, PoolTask, WalkConstants
from tilewright.ops.pool.cpu.windows import is_in_image, window_at


class ImageEmitter(PoolEmitter):
    """The emitter of three passes: from the input to `taps`, along the width to `lines`, and down those."""

    def __init__(self, k: KernelBuilder, reducer: CpuWindowReducer, constants: WalkConstants) -> None:
        super().__init__(k, reducer, constants)
        depth, height, width = self.depth, self.height, self.width
        self.size = depth.size * height.size * width.size
        self.padded_size = self.size + self._rows_apart(depth.window - 1, height.window - 1)
        value_kinds = reducer.kinds[: len(reducer.kinds) - len(reducer.code_kinds)]
        self.taps = [k.scratch(kind, self.size + width.window) for kind in value_kinds]
        self.lines = [k.scratch(kind, self.padded_size) for kind in reducer.kinds]
        # A mask is cheapest when it comes from numbers as wide as the taps that it selects.
        coordinate = "int16" if bits_of(reducer.kinds[0]) <= 16 else "int32"
        # For each output: the row and column of its tap 0, its counted taps, and its first real tap's code.
        self.tops, self.starts = k.scratch(coordinate, self.size), k.scratch(coordinate, self.size)
        self.counts = k.scratch("int32", self.size)
        self.first_codes = [k.scratch(kind, self.size) for kind in reducer.code_kinds]

    def _rows_apart(self, slabs: Value, rows: Value) -> Value:
        return (slabs * self.height.size + rows) * self.width.size

    def prepare_columns(self, ow: Value, columns: Value) -> None:
        super().prepare_columns(ow, columns)
        k, zero = self.k, self.k.constant(0)
        for at in k.loop(0, self.padded_size + k.unrolled_lanes(self.lanes), self.lanes):
            for line, empty in zip(self.lines, self.reducer.empty(self.lanes), strict=True):
                line.store(Span(at, self.lanes), empty)
        for row in k.loop(0, self.depth.size * self.height.size):
            d, h = divmod(row, self.height.size)
            depth, height = window_at(k, d, self.depth), window_at(k, h, self.height)
            codes = self.row_codes(depth, height, depth.first, height.first)
            for column in k.loop(0, columns):
                start, first, _, counted = (table[column] for table in self.windows)
                at = row * columns + column
                self.tops[at], self.starts[at] = height.start, start
                self.counts[at] = depth.counted * height.counted * counted.to("int64")
                for table, code in zip(self.first_codes, codes, strict=True):
                    table[at] = self.with_column((zero, code), start, first)[1]

    def _along_width(self, span: Span) -> None:
        k, reducer, width = self.k, self.reducer, self.width
        empty, starts = reducer.empty(span.lanes), self.starts.load(span)
        total = Variable(*empty)
        for kw in k.loop(0, width.window):
            is_real = is_in_image(starts, kw, width.size)
            values = map(is_real.where, ((each + kw).load(span) for each in self.taps), empty)
            reducer.accumulate(total, (*values, *(kw.to(kind) for kind in reducer.code_kinds)), ordered=True)
        fields = list(total.get())
        if reducer.code_kinds and not self.constants.indexes_taps:
            kind = fields[-1].kind
            fields[-1] += span.lane_ids(kind) + (span.at - width.left).to(kind)
        for line, field in zip(self.lines, fields, strict=True):
            (line + self._rows_apart(self.depth.left, self.height.left)).store(span, field)

    def _down_lines(self, span: Span) -> Partial:
        k, reducer, height = self.k, self.reducer, self.height
        empty, tops = reducer.empty(span.lanes)[: len(self.taps)], self.tops.load(span.whole)
        row_step = self.width.window if self.constants.indexes_taps else k.constant(0)
        total = Variable(*empty, *(each.load(span.whole) for each in self.first_codes))
        for kd in k.loop(0, self.depth.window):
            for kh in k.loop(0, height.window):
                is_real = is_in_image(tops, kh, height.size)
                part = [(line + self._rows_apart(kd, kh)).load(span.whole) for line in self.lines]
                part[: len(empty)] = map(is_real.where, part, empty)
                if reducer.code_kinds:
                    part[-1] += ((kd * height.window + kh) * row_step).to(part[-1].kind)
                reducer.accumulate(total, tuple(part), ordered=True)
        return total.get()

    def pool(self, task: PoolTask) -> None:
        k, x = self.k, task.x + self.depth.left * self.x_strides.d
        for span in k.spans(self.size, self.lanes, overlap=True):
            k.prefetch(x + self.size.maximum(self.prefetch_distance), span)
            for array, field in zip(self.taps, self.reducer.as_partial(x.load(span)), strict=True):
                (array + self.width.left).store(span.whole, field)
        for span in k.spans(self.size, self.lanes, overlap=True):
            self._along_width(span)
        for span in k.spans(self.size, self.lanes, overlap=True):
            self.store(task.target, span, self._down_lines(span), self.counts.load(span.whole), task.plane)
