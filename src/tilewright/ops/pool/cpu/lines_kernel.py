"""The kernels of the `pixels`, `planes`, `rows` and `gathered_rows` walks.

A task has two passes. The first reduces the input rows of each output row into a line of scratch memory.
The second reduces along each line.
"""

from __future__ import annotations

from tilewright.backends.cpu.kernel import KernelBuilder, Partial, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.cpu.outputs import Outputs, at_column, at_row
from tilewright.ops.pool.cpu.reducer import CpuWindowReducer
from tilewright.ops.pool.cpu.tasks import PoolEmitter, PoolTask, WalkConstants
from tilewright.ops.pool.cpu.windows import Window, window_at


class LineEmitter(PoolEmitter):
    """The emitter of both passes. `lines` has one array of lines for each field of a partial result."""

    def __init__(self, k: KernelBuilder, reducer: CpuWindowReducer, constants: WalkConstants) -> None:
        super().__init__(k, reducer, constants)
        self.lines = [k.scratch(kind, self.shape.rows * self.shape.pitch) for kind in reducer.kinds]
        self.row_counts = k.scratch("int32", self.shape.rows)  # each row's counted taps in depth and height
        self.by_channels = constants.walk in ("pixels", "planes")
        self.pads_lines = constants.walk in ("rows", "flat_rows", "packed_pixels", "doubling")

    def prepare_columns(self, ow: Value, columns: Value) -> None:
        super().prepare_columns(ow, columns)
        if self.pads_lines:
            for span in self.k.spans(self.shape.rows * self.shape.pitch, self.lanes, unroll=False):
                for line, value in zip(self.lines, self.reducer.empty(span.lanes), strict=True):
                    line.store(span.whole, value)

    def reduce_rows(
        self, corner: CpuPointer, depth: Window, height: Window, at: Value, length: Value
    ) -> None:
        """The first pass over `length` elements, from `corner` in the window's row (0, 0) to offset `at`."""
        k, reducer, strides = self.k, self.reducer, self.x_strides
        step = None
        if self.constants.gathers:
            step = (self.shape.channels == 1).where(strides.w, strides.c)
        for span in k.spans(length, self.lanes):
            # The first real row's code goes with the empty value, so that it wins if no tap is better.
            codes = self.row_codes(depth, height, depth.first, height.first)
            values = reducer.empty(span.lanes)[: len(reducer.kinds) - len(codes)]
            total = Variable(*values, *(code.broadcast(span.lanes) for code in codes))
            for kd in k.loop(depth.first, depth.end):
                slab = corner + kd * self.depth.dilation * strides.d
                for kh in k.loop(height.first, height.end):
                    row = slab + kh * self.height.dilation * strides.h
                    with k.when(kh + self.height.stride >= self.height.window):  # the others were just read
                        k.prefetch(row + self.prefetch_distance, span)
                    taps = reducer.as_partial(row.load(span, step), *self.row_codes(depth, height, kd, kh))
                    reducer.accumulate(total, taps, ordered=True)
            for line, value, empty in zip(self.lines, total.get(), reducer.empty(span.lanes), strict=True):
                (line + at).store(span.whole, value if span.count is None else span.mask.where(value, empty))

    def reduce_row_pair(
        self, corner: CpuPointer, depth: Window, top: Value, at: Value, length: Value
    ) -> None:
        """The first pass for the windows at rows `top` and `top` + 1. Shared rows are read once."""
        k, reducer, strides = self.k, self.reducer, self.x_strides
        window = self.height.window
        edges = [(top + rows).maximum(0).minimum(self.height.size) for rows in (0, 1, window, window + 1)]
        for span in k.spans(length, self.lanes):
            upper, shared, lower = (Variable(*reducer.empty(span.lanes)) for _ in range(3))
            for kd in k.loop(depth.first, depth.end):
                for total, first, end in zip((upper, shared, lower), edges, edges[1:], strict=False):
                    for h in k.loop(first, end):
                        row = corner + kd * self.depth.dilation * strides.d + h * strides.h
                        if total is lower:  # the two rows that the next pair adds
                            k.prefetch(row + self.prefetch_distance, span)
                            k.prefetch(row + 2 * self.prefetch_distance, span)
                        reducer.accumulate(total, reducer.as_partial(row.load(span)), ordered=True)
            for number, own in enumerate((upper, lower)):
                (value,) = reducer.merge(own.get(), shared.get(), ordered=True)
                (self.lines[0] + at + number * self.shape.pitch).store(span, value)

    def _along_pixels(self, task: PoolTask, origin: Value, target: Outputs, count: Value) -> None:
        k, reducer = self.k, self.reducer
        for column in k.loop(0, task.columns):
            start, first, end, counted = (table[column] for table in self.windows)
            for span in k.spans(task.channels, self.lanes):
                total = Variable(*reducer.empty(span.lanes))
                for kw in k.loop(first, end):
                    at = origin + (start + kw * self.width.dilation) * task.channels
                    part = tuple((line + at).load(span.whole) for line in self.lines)
                    reducer.accumulate(total, self.with_column(part, start, kw), ordered=False)
                # In this grouping the slow product of vectors is the same for every span.
                planes = span.lane_ids() * self.index_steps.c + (task.plane + span.at * self.index_steps.c)
                self.store(at_column(target, column), span, total.get(), count * counted, planes)

    def _load_strided(self, at: Value, span: Span) -> Partial:
        """One tap of each of the span's windows, from padded lines. The first window's is at offset `at`."""
        stride = self.constants.stride
        loaded = ((line + at).load(span.whole.times(stride)) for line in self.lines)
        return tuple(each.shuffle(range(0, each.lanes, stride)) for each in loaded)

    def _gather(self, offsets: Value, is_real: Value) -> Partial:
        pairs = zip(self.lines, self.reducer.empty(offsets.lanes), strict=True)
        return tuple(is_real.where(line.gather(offsets, is_real), empty) for line, empty in pairs)

    def _along_row(self, task: PoolTask, origin: Value, target: Outputs, count: Value) -> None:
        k, reducer, windows = self.k, self.reducer, self.windows
        first_tap, end_tap = k.constant(0), self.width.window
        if self.pads_lines:  # skip the taps that are padding in every window of the row
            first_tap, end_tap = windows.first[task.columns - 1], windows.end[0]
        for span in k.spans(task.columns, self.lanes, unroll=self.pads_lines):
            start, first, end, counted = (table.load(span.whole) for table in windows)
            total = Variable(*reducer.empty(span.lanes))
            for kw in k.loop(first_tap, end_tap):
                at = origin + kw * self.width.dilation
                if self.pads_lines:
                    part = self._load_strided(at + windows.start[0], span)
                else:
                    part = self._gather(start + at, (first <= kw) & (end > kw) & span.mask)
                reducer.accumulate(total, self.with_column(part, start, kw), ordered=False)
            self.store(target, span, total.get(), count.to("int32") * counted, task.plane)

    def reduce_line(self, task: PoolTask, origin: Value, target: Outputs, count: Value) -> None:
        """The second pass for one output row, whose windows count `count` taps in depth and height.

        `origin` is the offset that input column 0 would have in the lines.
        """
        if self.by_channels:
            self._along_pixels(task, origin, target, count)
        else:
            self._along_row(task, origin, target, count)

    def _fill_lines(self, task: PoolTask, origin: Value) -> None:
        k, strides, pitch = self.k, self.x_strides, self.shape.pitch
        # A row whose pixels lie end to end is one piece. Otherwise each pixel is a piece.
        pieces, length = k.constant(1), task.input_columns * task.channels
        if self.by_channels:
            is_one_piece = (self.shape.channels == 1) | (strides.w == task.channels * strides.c)
            pieces = is_one_piece.where(1, task.input_columns)
            length = is_one_piece.where(length, task.channels)
        paired_rows = k.constant(0)
        if self.constants.walk == "pixels" and len(self.reducer.kinds) == 1 and not self.constants.gathers:
            paired_rows = (self.flags.row_pairs != 0).where(task.rows & -2, 0)
            for row in k.loop(0, paired_rows, 2):
                top = task.oh + row - self.height.left
                for piece in k.loop(0, pieces):
                    at = row * pitch + piece * task.channels
                    self.reduce_row_pair(task.x + piece * strides.w, task.depth, top, at, length)
        for row in k.loop(paired_rows, task.rows):
            height = window_at(k, task.oh + row, self.height)
            for piece in k.loop(0, pieces):
                corner = task.x + height.start * strides.h + piece * strides.w
                at = row * pitch + origin + (task.w + piece) * task.channels
                self.reduce_rows(corner, task.depth, height, at, length)

    def first_column(self, task: PoolTask) -> Value:
        """The input column at which the task's lines start."""
        return self.windows.start[0] if self.pads_lines else task.w

    def pool(self, task: PoolTask) -> None:
        k = self.k
        origin = 0 - self.first_column(task) * task.channels
        for row in k.loop(0, task.rows):
            self.row_counts[row] = task.depth.counted * window_at(k, task.oh + row, self.height).counted
        self._fill_lines(task, origin)
        for row in k.loop(0, task.rows):
            self.reduce_line(
                task, row * self.shape.pitch + origin, at_row(task.target, row), self.row_counts[row]
            )
