"""The kernels of the separable walks, and of `planes`.

A task has three passes. The first turns each window's gradient into a share. The second spreads each row of
shares over the block's columns, as a line. The third adds lines into rows of dx.

An average's share goes to every element of its window. A maximum's comes with a code, which holds its
winner's column and the number of its row in the window. Windows of one row whose winners are in the same
column have the same winner, so each column of a line needs only one code.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from tilewright.backends.cpu.elements import decode
from tilewright.backends.cpu.kernel import KernelBuilder, Partial, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.backward.cpu.holders import GatheringEmitter
from tilewright.ops.pool.backward.cpu.tasks import WIDTH, Extent, GradientEmitter, GradientTask
from tilewright.ops.pool.cpu.windows import is_in_image, window_at

_ROW_BITS = 12  # the low bits of a code
_NO_WINNER = -(1 << 30)


def _load(arrays: Sequence[CpuPointer], offset: Value, span: Span) -> Partial:
    return tuple((each + offset).load(span.whole) for each in arrays)


def _store(arrays: Sequence[CpuPointer], offset: Value | int, span: Span, fields: Partial) -> None:
    for each, field in zip(arrays, fields, strict=True):
        (each + offset).store(span.whole, field)


class _LineEmitter(GatheringEmitter):
    """The emitter of the first and the third pass. A subclass emits the second, in `spread`.

    `shares` and `lines` have an array of values, and for a maximum one of codes.
    """

    def __init__(self, k: KernelBuilder, dtype: str, work: str, gathers: bool, index_type: str) -> None:
        super().__init__(k, dtype, work, gathers)
        windows, block = self.max_windows, self.block
        self.indices = k.buffer("indices", index_type) if index_type else None
        self.kinds = (work, "int32") if index_type else (work,)
        # For each window along an axis: an average's counted taps, or the coordinate of a maximum's tap 0.
        # Along the width, there is an entry for each channel.
        entries = (*windows[:WIDTH], windows.width * block.channels)
        self.tables = [k.scratch(self.kinds[-1], each) for each in entries]
        self.share_pitch, self.line_pitch = (columns * block.channels for columns in self.columns())
        self.max_rows = windows.depth * windows.height
        # `sliding` reads past the last row of shares.
        self.shares = [k.scratch(kind, (self.max_rows + 1) * self.share_pitch) for kind in self.kinds]
        self.lines = [k.scratch(kind, self.max_rows * self.line_pitch) for kind in self.kinds]

    def nothing(self, lanes: int) -> Partial:
        pairs = zip((0, _NO_WINNER), self.kinds, strict=False)
        return tuple(self.k.constant(number, kind, lanes) for number, kind in pairs)

    def add(self, total: Variable, share: Partial, column: Value, holds: Value | None = None) -> None:
        """Add a share to a line's column, where its window `holds` that. A line's code is the row alone."""
        value, *row = total.get()
        if self.indices:
            named = share[1] - (column.to("int32") << _ROW_BITS)
            is_winner = named.view("uint32") < 1 << _ROW_BITS
            holds = is_winner if holds is None else is_winner & holds
            row = [holds.where(named, row[0])]
        total.set(value + (share[0] if holds is None else holds.where(share[0], 0)), *row)

    def columns(self) -> tuple[Value, Value]:
        """The columns of a row of shares, and of a line."""
        return self.max_windows.width, self.block.width

    def first_column(self, width: Extent) -> Value:
        """Where the block's first window lies in a row of shares."""
        return self.k.constant(0)

    @abstractmethod
    def spread(self, task: GradientTask, rows: Value) -> None:
        """Turn this many rows of shares into lines."""

    def prepare(self, axis: int, extent: Extent) -> None:
        super().prepare(axis, extent)
        k = self.k
        channels = self.block.channels if axis == WIDTH else k.constant(1)
        for number in k.loop(0, extent.windows):
            window = window_at(k, extent.first_window + number, self.axes[axis])
            entry = window.start - extent.first if self.indices else self.count(axis, window)
            for channel in k.loop(0, channels):
                self.tables[axis][number * channels + channel] = entry

    def _codes(self, taps: Value, starts: Value) -> Value:
        width = self.axes.width.window
        row = ((taps.to("fp32") + 0.5) * (self.k.constant(1, "fp32") / width.to("fp32"))).to("int32")
        return ((starts + taps.to("int32") - row * width.to("int32")) << _ROW_BITS) | row

    def _share_row(self, task: GradientTask, od: Value, oh: Value) -> None:
        channels, arrays = self.block.channels, (self.dy_strides, self.indices_strides)
        depth_table, height_table, width_table = self.tables
        count = depth_table[od] * height_table[oh]
        row = (od * task.height.windows + oh) * self.share_pitch + self.first_column(task.width) * channels
        for ow, length in self.pieces(task, task.width.windows, *arrays):
            in_dy, in_indices = (task.window_offset(each) + each.offset(0, 0, od, oh, ow) for each in arrays)
            for span in self.k.spans(length, self.lanes, unroll=False, overlap=True):
                gradients = self.load_gradients(self.dy + in_dy, span)
                entries = (width_table + ow * channels).load(span.whole)
                if self.indices:
                    taps = self.load(self.indices + in_indices, span, self.indices_strides)
                    share: Partial = gradients, self._codes(taps, entries)
                else:
                    share = (gradients / (entries * count),)
                masked = tuple(map(span.mask.where, share, self.nothing(span.lanes)))
                _store(self.shares, row + ow * channels, span, masked)

    def fill(self, task: GradientTask) -> None:
        k, (depth_table, height_table, _) = self.k, self.tables
        for od in k.loop(0, task.depth.windows):
            for oh in k.loop(0, task.height.windows):
                self._share_row(task, od, oh)
        self.start_fetching(task)
        self.spread(task, task.depth.windows * task.height.windows)
        for dx, d, h, w, length in self.runs_of_dx(task, joins_rows=False):
            slabs, rows = (self.windows_holding(axis, at) for axis, at in enumerate((d, h)))
            for span in k.spans(length, self.lanes, overlap=True):
                total = Variable(k.constant(0, self.work, span.lanes))
                for od in k.loop(*slabs):
                    for oh in k.loop(*rows):
                        line = (od * task.height.windows + oh) * self.line_pitch
                        value, *codes = _load(self.lines, line + w * self.block.channels, span)
                        for code in codes:
                            row = (d.to("int32") - depth_table[od]) * self.axes.height.window.to("int32")
                            value = (code == row + h.to("int32") - height_table[oh]).where(value, 0)
                        total.set(total.get()[0] + value)
                self.store(dx, span, *total.get())


class _ColumnEmitter(_LineEmitter):
    """A line is summed one column at a time."""

    def spread(self, task: GradientTask, rows: Value) -> None:
        k, channels = self.k, self.block.channels
        for row in k.loop(0, rows):
            for w in k.loop(0, task.width.size):
                windows = self.windows_holding(WIDTH, w)
                # A partial vector spills into the next pixels, which are written later.
                for span in k.spans(task.channels, self.lanes):
                    total = Variable(*self.nothing(span.lanes))
                    for ow in k.loop(*windows):
                        self.add(total, _load(self.shares, row * self.share_pitch + ow * channels, span), w)
                    _store(self.lines, row * self.line_pitch + w * channels, span, total.get())


class _RowEmitter(_LineEmitter):
    """The first windows of a vector's columns are at most a vector apart, so one load serves all lanes."""

    def spread(self, task: GradientTask, rows: Value) -> None:
        k, lanes, holders = self.k, self.lanes, self.holders[WIDTH]
        for span in k.spans(task.width.size, lanes, unroll=False):
            first, end = (table.load(span.whole) for table in holders)
            counts = span.mask.where(end - first, 0)
            lowest = holders.first[span.at]
            most = counts.largest_lane().to("int64")
            columns, order = (
                span.lane_ids("int32") + span.at.to("int32"),
                (counts > 0).where(first - lowest, 0),
            )
            for row in k.loop(0, rows):
                total = Variable(*self.nothing(lanes))
                for number in k.loop(0, most):
                    shares = _load(
                        self.shares, row * self.share_pitch + number, Span(lowest.to("int64"), lanes)
                    )
                    picked = tuple(k.pick(each, order) for each in shares)
                    self.add(total, picked, columns, counts > number.to("int32"))
                _store(self.lines, row * self.line_pitch, span, total.get())
                self.fetch_ahead(2)

    def columns(self) -> tuple[Value, Value]:
        return self.max_windows.width, (self.block.width + self.lanes - 1) & -self.lanes


class _SlidingEmitter(_LineEmitter):
    """Rows of shares are padded and laid end to end, and one loop runs along all of them.

    A code's column counts from its window's first.
    """

    def _overhang(self) -> Value:
        return (self.axes.width.window - 1) * self.axes.width.dilation

    def columns(self) -> tuple[Value, Value]:
        columns = self.block.width + self._overhang()
        return columns, columns

    def first_column(self, width: Extent) -> Value:
        return width.first_window - (width.first + self.axes.width.left - self._overhang())

    def _codes(self, taps: Value, starts: Value) -> Value:
        return super()._codes(taps, self.k.constant(0, "int32", taps.lanes))

    def prepare(self, axis: int, extent: Extent) -> None:
        super().prepare(axis, extent)
        if axis == WIDTH:
            for at in self.k.loop(0, self.max_rows * self.share_pitch, self.lanes):
                _store(self.shares, 0, Span(at, self.lanes), self.nothing(self.lanes))

    def spread(self, task: GradientTask, rows: Value) -> None:
        k, width, lanes = self.k, self.axes.width, self.k.unrolled_lanes(self.lanes)
        for at in k.loop(0, rows * self.line_pitch, lanes):
            total = Variable(*self.nothing(lanes))
            for tap in k.loop(0, width.window):
                shifted = _load(self.shares, tap * width.dilation * self.block.channels, Span(at, lanes))
                self.add(total, shifted, width.window - 1 - tap)
            _store(self.lines, 0, Span(at, lanes), total.get())


class _ImageEmitter(_SlidingEmitter):
    """An image is one flat run of shares, and one of lines. Only its two ends are padded.

    Across the end of a row or a slab, a window's tap is padding.
    No winner is, so only an average needs a mask there.
    """

    def __init__(self, k: KernelBuilder, dtype: str, work: str, gathers: bool, index_type: str) -> None:
        super().__init__(k, dtype, work, gathers, index_type)
        depth, height, width = self.axes
        self.size = depth.size * height.size * width.size
        padded_size = self.size + self._rows_apart(depth.window - 1, height.window - 1)
        self.lines = [k.scratch(kind, padded_size) for kind in self.kinds]
        self.row_table, self.column_table = k.scratch("int32", self.size), k.scratch("int32", self.size)
        self.count_table = k.scratch(work, self.size)

    def _rows_apart(self, slabs: Value, rows: Value) -> Value:
        return (slabs * self.axes.height.size + rows) * self.axes.width.size

    def prepare(self, axis: int, extent: Extent) -> None:
        super().prepare(axis, extent)
        if axis == WIDTH:
            depth_table, height_table, width_table = self.tables
            for at in self.k.loop(0, self.size):
                rest, column = divmod(at, self.axes.width.size)
                slab, row = divmod(rest, self.axes.height.size)
                self.row_table[at], self.column_table[at] = row, column
                self.count_table[at] = depth_table[slab] * height_table[row] * width_table[column]

    def _down_lines(self, span: Span, above: Value) -> Value:
        k, (depth, height, _) = self.k, self.axes
        total, rows = Variable(k.constant(0, self.work, span.lanes)), self.row_table.load(span.whole)
        last_code = depth.window * height.window - 1
        for slab in k.loop(0, depth.window):
            for tap in k.loop(0, height.window):
                value, *codes = _load(self.lines, self._rows_apart(slab, tap), span)
                if codes:
                    holds = codes[0] == (last_code - slab * height.window - tap).to("int32")
                else:
                    holds = is_in_image(rows, tap - above, height.size)
                total.set(total.get()[0] + holds.where(value, 0))
        return total.get()[0]

    def fill(self, task: GradientTask) -> None:
        k, width = self.k, self.axes.width
        in_front, above, before = (axis.window - 1 - axis.left for axis in self.axes)
        for span in k.spans(self.size, self.lanes, overlap=True):
            gradients = self.load_gradients(self.dy + task.window_offset(self.dy_strides), span)
            if self.indices:
                pointer = self.indices + task.window_offset(self.indices_strides)
                share: Partial = (
                    gradients,
                    self._codes(self.load(pointer, span, self.indices_strides), before),
                )
            else:
                share = (gradients / self.count_table.load(span.whole),)
            _store(self.shares, before, span, tuple(map(span.mask.where, share, self.nothing(span.lanes))))
        for span in k.spans(self.size, self.lanes, overlap=True):
            total, columns = Variable(*self.nothing(span.lanes)), self.column_table.load(span.whole)
            for tap in k.loop(0, width.window):
                holds = None if self.indices else is_in_image(columns, tap - before, width.size)
                self.add(total, _load(self.shares, tap, span), width.window - 1 - tap, holds)
            line = tuple(map(span.mask.where, total.get(), self.nothing(span.lanes)))
            _store(self.lines, self._rows_apart(in_front, above), span, line)
        for span in k.spans(self.size, self.lanes, overlap=True):
            self.store(self.dx + task.element_offset(self.dx_strides), span, self._down_lines(span, above))


class _PlaneEmitter(GradientEmitter):
    def prepare(self, axis: int, extent: Extent) -> None:
        """There are no tables."""

    def fill(self, task: GradientTask) -> None:
        (depth, height, width), divisor = self.axes, self.totals.divisor
        count = (divisor != 0).where(divisor, depth.size * height.size * width.size)
        gradient = decode(self.k, self.dy[self.dy_strides.offset(task.n, task.c)], self.dtype, self.work)
        share = gradient / count.to(self.work)
        for dx, *_, length in self.runs_of_dx(task, joins_rows=True):
            for span in self.k.spans(length, self.lanes, overlap=True):
                self.store(dx, span, share)


_EMITTERS: dict[str, type[_LineEmitter]] = {
    "columns": _ColumnEmitter,
    "rows": _RowEmitter,
    "sliding": _SlidingEmitter,
    "images": _ImageEmitter,
}


def pool_backward_lines(
    k: KernelBuilder, dtype: str, work: str, gathers: bool, index_type: str, walk: str
) -> None:
    """Emit one walk's kernel. `index_type` is "" for an average."""
    if walk == "planes":
        _PlaneEmitter(k, dtype, work, gathers).emit()
    else:
        _EMITTERS[walk](k, dtype, work, gathers, index_type).emit()
