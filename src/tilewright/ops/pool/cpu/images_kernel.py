"""The kernel of the `images` walk, for small channels-first images that keep their size.

An image is one flat run, in the input and in the result, so no loop ends with a row. A tap to the left or
right is masked where it lies in another row.
"""

from __future__ import annotations

from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.memory import Span
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.cpu.reducer import CpuWindowReducer
from tilewright.ops.pool.cpu.tasks import PoolEmitter, PoolTask, WalkConstants
from tilewright.ops.pool.cpu.windows import window_at


class ImageEmitter(PoolEmitter):
    """The emitter of three passes: from the input to `taps`, along the width to `lines`, and down those."""

    def __init__(self, k: KernelBuilder, reducer: CpuWindowReducer, constants: WalkConstants) -> None:
        super().__init__(k, reducer, constants)
        height, width = self.height, self.width
        self.size = height.size * width.size
        self.padded_size = self.size + (height.window - 1) * width.size
        value_kinds = reducer.kinds[: len(reducer.kinds) - len(reducer.code_kinds)]
        self.taps = [k.scratch(kind, self.size + width.window) for kind in value_kinds]
        self.lines = [k.scratch(kind, self.padded_size) for kind in reducer.kinds]
        # For each output: the column of its tap 0, its counted taps, and its first real tap's code.
        self.starts, self.counts = k.scratch("int32", self.size), k.scratch("int32", self.size)
        self.first_codes = [k.scratch(kind, self.size) for kind in reducer.code_kinds]

    def prepare_columns(self, ow: Value, columns: Value) -> None:
        super().prepare_columns(ow, columns)
        k, zero = self.k, self.k.constant(0)
        for at in k.loop(0, self.padded_size + k.unrolled_lanes(self.lanes), self.lanes):
            for line, empty in zip(self.lines, self.reducer.empty(self.lanes), strict=True):
                line.store(Span(at, self.lanes), empty)
        depth = window_at(k, zero, self.depth)
        for row in k.loop(0, self.height.size):
            height = window_at(k, row, self.height)
            for column in k.loop(0, columns):
                start, first, _, counted = (table[column] for table in self.windows)
                at = row * columns + column
                self.starts[at], self.counts[at] = start, height.counted * counted.to("int64")
                for table, code in zip(
                    self.first_codes, self.row_codes(depth, height, zero, height.first), strict=True
                ):
                    table[at] = self.with_column((zero, code), start, first)[1]

    def _along_width(self, span: Span) -> None:
        k, reducer, width = self.k, self.reducer, self.width
        empty, starts = reducer.empty(span.lanes), self.starts.load(span)
        total = Variable(*empty)
        for kw in k.loop(0, width.window):
            is_real = (starts + kw.to("int32")).view("uint32") < width.size.to("uint32")
            values = map(is_real.where, ((each + kw).load(span) for each in self.taps), empty)
            reducer.accumulate(total, (*values, *(kw.to(kind) for kind in reducer.code_kinds)), ordered=True)
        fields = list(total.get())
        if reducer.code_kinds and not self.constants.indexes_taps:
            kind = fields[-1].kind
            fields[-1] += span.lane_ids(kind) + (span.at - width.left).to(kind)
        for line, field in zip(self.lines, fields, strict=True):
            (line + self.height.left * width.size).store(span, field)

    def pool(self, task: PoolTask) -> None:
        k, reducer, width = self.k, self.reducer, self.width
        for span in k.spans(self.size, self.lanes, overlap=True):
            k.prefetch(task.x + self.size.maximum(self.prefetch_distance), span)
            for array, field in zip(self.taps, reducer.as_partial(task.x.load(span)), strict=True):
                (array + width.left).store(span.whole, field)
        for span in k.spans(self.size, self.lanes, overlap=True):
            self._along_width(span)
        row_step = width.window if self.constants.indexes_taps else k.constant(0)
        for span in k.spans(self.size, self.lanes, overlap=True):
            codes = (each.load(span.whole) for each in self.first_codes)
            total = Variable(*reducer.empty(span.lanes)[: len(self.taps)], *codes)
            for kh in k.loop(0, self.height.window):
                part = [(line + kh * width.size).load(span.whole) for line in self.lines]
                if reducer.code_kinds:
                    part[-1] += (kh * row_step).to(part[-1].kind)
                reducer.accumulate(total, tuple(part), ordered=True)
            self.store(task.target, span, total.get(), self.counts.load(span.whole), task.plane)
