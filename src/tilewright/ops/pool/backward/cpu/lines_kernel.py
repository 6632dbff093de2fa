"""The kernels of the gradient's `lines` variant."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tilewright.backends.cpu.elements import decode, encode, storage
from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value, concatenate
from tilewright.core.dtypes import DTYPES
from tilewright.ops.pool.backward.cpu.lines import GradientTaskShape
from tilewright.ops.pool.cpu.scalars import MIN_PREFETCH_BYTES, AxisScalars, Totals
from tilewright.ops.pool.cpu.windows import window_at, windows_over
from tilewright.ops.pool.strides import Strides

# Loads some windows' gradients or indices, given their row and that array's strides.
_Loader = Callable[[CpuPointer, Strides], Value]


class _WindowRows(NamedTuple):
    """Tables with an entry for each row of windows that holds the current row of dx."""

    dy_offset: CpuPointer
    indices_offset: CpuPointer
    first_tap: CpuPointer  # the number of a window's first tap in that row of dx
    weight: CpuPointer  # one over its count in depth and height


class _WindowColumns(NamedTuple):
    """Tables with an entry for each column of windows that holds any of the task's columns."""

    start: CpuPointer
    end: CpuPointer
    weight: CpuPointer  # one over its count along the width


class _GradientEmitter:
    """The emitter of the gradient's tables, and of each walk's code for one row of dx.

    In a walk, `w0` is the row's first column, and `position` is the index that names that element.
    """

    def __init__(
        self, k: KernelBuilder, dtype: str, work: str, index_type: str, indexes_taps: bool, gathers: bool
    ) -> None:
        self.k = k
        self.dtype = DTYPES[dtype]
        self.work = work
        self.index_type = index_type
        self.indexes_taps = indexes_taps
        self.gathers = gathers
        self.lanes = k.lanes(work)

        self.dy_strides, self.indices_strides, self.dx_strides = (k.read(Strides) for _ in range(3))
        self.index_steps = k.read(Strides)
        self.depth, self.height, self.width = (k.read(AxisScalars) for _ in range(3))
        self.totals = k.read(Totals)
        self.shape = shape = k.read(GradientTaskShape)
        self.dy = k.buffer("dy", storage(self.dtype))
        self.indices = k.buffer("indices", index_type) if index_type else None

        self.rows = _WindowRows(*(k.scratch(kind, shape.window_rows) for kind in ("int64",) * 3 + (work,)))
        self.row_count = Variable(k.constant(0))
        self.columns = _WindowColumns(
            *(k.scratch(kind, shape.window_columns) for kind in ("int64", "int64", work))
        )
        # For each of the task's columns of dx, the range of windows that span it.
        self.first_window = k.scratch("int64", shape.columns)
        self.end_window = k.scratch("int64", shape.columns)
        self.line = k.scratch(work, shape.columns)

    def _weight(self, count: Value, divisor: Value | int) -> Value:
        """One over the count, or over `divisor` if the call has a fixed one."""
        chosen = (self.totals.divisor != 0).where(divisor, count.maximum(1))
        return self.k.constant(1, self.work) / chosen.to(self.work)

    def _tap_at(self, at: Value, axis: AxisScalars, start: Value) -> tuple[Value, Value]:
        """The number of a window's tap at a coordinate, and whether it has one there."""
        found = Variable(at - start, self.k.constant(0))
        with self.k.when(axis.dilation > 1):
            found.set(*divmod(at - start, axis.dilation))
        tap, remainder = found.get()
        return tap, remainder == 0

    def prepare_columns(self, w0: Value, columns: Value) -> None:
        """Fill the tables for these columns of dx. Tasks with the same columns share them."""
        k = self.k
        for w in k.loop(0, columns):
            self.first_window[w], self.end_window[w] = windows_over(k, w0 + w, self.width)
        first = self.first_window[0]
        for ow in k.loop(first, self.end_window[columns - 1]):
            window = window_at(k, ow, self.width)
            self.columns.start[ow - first] = window.start
            self.columns.end[ow - first] = window.start + window.end
            self.columns.weight[ow - first] = self._weight(window.counted, 1)

    def _windows_holding(self, at: Value, axis: AxisScalars) -> Iterator[tuple[Value, Value, Value]]:
        """A loop over the windows with a tap at this coordinate. It gives (output, tap, counted taps)."""
        for output in self.k.loop(*windows_over(self.k, at, axis)):
            window = window_at(self.k, output, axis)
            tap, exists = self._tap_at(at, axis, window.start)
            with self.k.when(exists):
                yield output, tap, window.counted

    def prepare_row(self, n: Value, c: Value, d: Value, h: Value) -> None:
        """Fill the tables for one row of dx."""
        self.row_count.set(self.k.constant(0))
        for od, kd, depth_count in self._windows_holding(d, self.depth):
            for oh, kh, height_count in self._windows_holding(h, self.height):
                (row,) = self.row_count.get()
                self.rows.dy_offset[row] = self.dy_strides.offset(n, c, od, oh)
                self.rows.indices_offset[row] = self.indices_strides.offset(n, c, od, oh)
                self.rows.first_tap[row] = (kd * self.height.window + kh) * self.width.window
                self.rows.weight[row] = self._weight(depth_count * height_count, self.totals.divisor)
                self.row_count.set(row + 1)

    def _add_rows(self, total: Variable, load: _Loader, weight: Value, tap: Value, position: Value) -> None:
        """Add what each row of windows gives to elements that are their tap `tap` along the width."""
        for row in self.k.loop(0, self.row_count.get()[0]):
            raw = load(self.dy + self.rows.dy_offset[row], self.dy_strides)
            gradient = decode(self.k, raw, self.dtype, self.work)
            if self.indices is None:
                share = gradient * (weight * self.rows.weight[row])
            else:
                kind = "int64" if self.index_type == "int64" else "int32"
                wanted = tap + self.rows.first_tap[row].to(tap.kind) if self.indexes_taps else position
                index = load(self.indices + self.rows.indices_offset[row], self.indices_strides)
                share = (index.to(kind) == wanted.to(kind)).where(gradient, 0)
            total.set(total.get()[0] + share)

    def _store(self, dx: CpuPointer, span: Span, value: Value) -> None:
        self.k.prefetch(dx + MIN_PREFETCH_BYTES // dx.itemsize, span)
        dx.store(span, encode(self.k, value, self.dtype))

    def by_pixels(self, dx: CpuPointer, w0: Value, columns: Value, channels: Value, position: Value) -> None:
        k, first = self.k, self.first_window[0]
        for w in k.loop(0, columns):
            for span in k.spans(channels, self.lanes):
                total = Variable(k.constant(0, self.work, span.lanes))
                positions = (
                    position + w * self.index_steps.w + (span.lane_ids() + span.at) * self.index_steps.c
                )
                for ow in k.loop(self.first_window[w], self.end_window[w]):

                    def load(row: CpuPointer, strides: Strides, ow: Value = ow, span: Span = span) -> Value:
                        return (row + ow * strides.w).load(span, strides.c if self.gathers else None)

                    tap, exists = self._tap_at(w0 + w, self.width, self.columns.start[ow - first])
                    with k.when(exists):
                        self._add_rows(total, load, self.columns.weight[ow - first], tap, positions)
                self._store(dx + w * self.dx_strides.w, span, total.get()[0])

    def by_rows(self, dx: CpuPointer, w0: Value, columns: Value, position: Value, stride: int) -> None:
        """The `rows` walk. At stride 2 it sums even and odd columns apart, and then interleaves them."""
        k, width, lanes = self.k, self.width, self.lanes
        first, end = self.first_window[0], self.end_window[columns - 1]
        bits = stride - 1  # both the mask and the shift that divide by 1 or 2
        register = Span(k.constant(0), lanes)
        for span in k.spans(columns, stride * lanes, unroll=False):
            phases = []
            for phase in range(stride):
                total = Variable(k.constant(0, self.work, lanes))
                column = w0 + span.at + phase + width.left
                positions = position + (register.lane_ids() * stride + span.at + phase) * self.index_steps.w
                for tap in k.loop(0, width.window):
                    start = column - tap * width.dilation
                    with k.when((start & bits) == 0):
                        ow = start >> bits
                        low, high = (
                            (edge - ow).maximum(0).minimum(lanes).to("int32") for edge in (first, end)
                        )
                        mask = (register.lane_ids("int32") >= low) & (register.lane_ids("int32") < high)

                        def load(
                            row: CpuPointer, strides: Strides, ow: Value = ow, mask: Value = mask
                        ) -> Value:
                            return row.load_where(Span(ow, lanes), mask)

                        weights = self.columns.weight.load_where(Span(ow - first, lanes), mask)
                        self._add_rows(total, load, weights, tap, positions)
                phases.append(total.get()[0])
            order = [(at % stride) * lanes + at // stride for at in range(span.lanes)]
            self._store(dx, span, concatenate(phases).shuffle(order))

    def by_windows(self, dx: CpuPointer, w0: Value, columns: Value, position: Value) -> None:
        """The `windows` walk. Each window adds to its part of a line, which is stored at the end."""
        k, first = self.k, self.first_window[0]
        for at in k.loop(0, columns, self.lanes):
            self.line.store(Span(at, self.lanes), k.constant(0, self.work))
        for ow in k.loop(first, self.end_window[columns - 1]):
            start = self.columns.start[ow - first]
            low = (start - w0).maximum(0)
            high = (self.columns.end[ow - first] - w0).minimum(columns)

            def load(row: CpuPointer, strides: Strides, ow: Value = ow) -> Value:
                return row[ow * strides.w]

            for span in k.spans((high - low).maximum(0), self.lanes, unroll=False):
                total = Variable((self.line + low).load(span.whole))
                at = span.lane_ids() + span.at + low
                weight = self.columns.weight[ow - first]
                self._add_rows(total, load, weight, at + (w0 - start), position + at * self.index_steps.w)
                (self.line + low).store(span, total.get()[0])
        for span in k.spans(columns, self.lanes, unroll=False):
            self._store(dx, span, self.line.load(span.whole))


def pool_backward_lines(
    k: KernelBuilder,
    dtype: str,
    work: str,
    index_type: str,
    indexes_taps: bool,
    walk: str,
    stride: int,
    gathers: bool,
) -> None:
    """Emit one walk's kernel. Only `rows` has its `stride` compiled in."""
    emitter = _GradientEmitter(k, dtype, work, index_type, indexes_taps, gathers)
    shape, totals, height = emitter.shape, emitter.totals, emitter.height
    prepared = Variable(k.constant(-1))
    for item in k.loop(k.first, k.last):
        rest, row_block = divmod(item, (height.size + shape.rows - 1) // shape.rows)
        rest, d = divmod(rest, emitter.depth.size)
        rest, channel_block = divmod(rest, (totals.channels + shape.channels - 1) // shape.channels)
        # The columns change slowest, since each change refills the tables.
        column_block, n = divmod(rest, totals.batch)
        c, h0, w0 = channel_block * shape.channels, row_block * shape.rows, column_block * shape.columns
        columns = shape.columns.minimum(emitter.width.size - w0)
        with k.when(prepared.get()[0] != column_block):
            emitter.prepare_columns(w0, columns)
            prepared.set(column_block)
        for h in k.loop(h0, height.size.minimum(h0 + shape.rows)):
            emitter.prepare_row(n, c, d, h)
            dx = k.buffer("dx", storage(emitter.dtype)) + emitter.dx_strides.offset(n, c, d, h, w0)
            position = emitter.index_steps.offset(n, c, d, h, w0)
            if walk == "pixels":
                emitter.by_pixels(dx, w0, columns, shape.channels.minimum(totals.channels - c), position)
            elif walk == "windows":
                emitter.by_windows(dx, w0, columns, position)
            else:
                emitter.by_rows(dx, w0, columns, position, stride)
