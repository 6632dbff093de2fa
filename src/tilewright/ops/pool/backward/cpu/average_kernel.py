"""The kernels that only an average's gradient has.

Except in the `planes` walk, a task has three passes. The first divides each window's gradient by its count,
which gives its share. The second spreads each row of shares over the block's columns, as a line. The third
adds lines into rows of dx.
"""

from __future__ import annotations

from abc import abstractmethod

from tilewright.backends.cpu.elements import decode
from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.memory import Span
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.backward.cpu.holders import GatheringEmitter
from tilewright.ops.pool.backward.cpu.tasks import WIDTH, Extent, GradientEmitter, GradientTask
from tilewright.ops.pool.cpu.windows import window_at


class _LineEmitter(GatheringEmitter):
    """The emitter of the first and the third pass. A subclass emits the second, in `spread`."""

    def __init__(self, k: KernelBuilder, dtype: str, work: str, gathers: bool) -> None:
        super().__init__(k, dtype, work, gathers)
        windows, block = self.max_windows, self.block
        # The taps that each window counts along an axis. Along the width, there is an entry for each channel.
        self.counts = [k.scratch(work, each) for each in (*windows[:WIDTH], windows.width * block.channels)]
        self.share_pitch, self.line_pitch = (columns * block.channels for columns in self.columns())
        self.max_rows = windows.depth * windows.height
        self.shares = k.scratch(work, (self.max_rows + 1) * self.share_pitch)  # `sliding` reads past its end
        self.lines = k.scratch(work, self.max_rows * self.line_pitch)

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
            count = self.count(axis, window_at(k, extent.first_window + number, self.axes[axis]))
            for channel in k.loop(0, channels):
                self.counts[axis][number * channels + channel] = count

    def _divide_row(self, task: GradientTask, od: Value, oh: Value) -> None:
        strides, channels = self.dy_strides, self.block.channels
        depth_counts, height_counts, width_counts = self.counts
        count = depth_counts[od] * height_counts[oh]
        row = (od * task.height.windows + oh) * self.share_pitch + self.first_column(task.width) * channels
        for ow, length in self.pieces(task, task.width.windows, strides):
            dy = self.dy + (task.window_offset(strides) + strides.offset(0, 0, od, oh, ow))
            for span in self.k.spans(length, self.lanes, unroll=False, overlap=True):
                shares = self.load_gradients(dy, span) / (
                    (width_counts + ow * channels).load(span.whole) * count
                )
                (self.shares + row + ow * channels).store(span.whole, span.mask.where(shares, 0))

    def fill(self, task: GradientTask) -> None:
        k = self.k
        for od in k.loop(0, task.depth.windows):
            for oh in k.loop(0, task.height.windows):
                self._divide_row(task, od, oh)
        self.spread(task, task.depth.windows * task.height.windows)
        for dx, d, h, w, length in self.runs_of_dx(task, joins_rows=False):
            slabs, rows = (self.windows_holding(axis, at) for axis, at in enumerate((d, h)))
            for span in k.spans(length, self.lanes, overlap=True):
                total = Variable(k.constant(0, self.work, span.lanes))
                for od in k.loop(*slabs):
                    for oh in k.loop(*rows):
                        line = self.lines + (od * task.height.windows + oh) * self.line_pitch
                        total.set(total.get()[0] + (line + w * self.block.channels).load(span.whole))
                self.store(dx, span, *total.get())


class _ColumnEmitter(_LineEmitter):
    """A line is summed one column at a time."""

    def spread(self, task: GradientTask, rows: Value) -> None:
        k, channels = self.k, self.block.channels
        for row in k.loop(0, rows):
            shares, line = self.shares + row * self.share_pitch, self.lines + row * self.line_pitch
            for w in k.loop(0, task.width.size):
                windows = self.windows_holding(WIDTH, w)
                # A partial vector spills into the next pixels, which are written later.
                for span in k.spans(task.channels, self.lanes):
                    total = Variable(k.constant(0, self.work, span.lanes))
                    for ow in k.loop(*windows):
                        total.set(total.get()[0] + (shares + ow * channels).load(span.whole))
                    (line + w * channels).store(span.whole, *total.get())


class _RowEmitter(_LineEmitter):
    """The first windows of a vector's columns are at most a vector apart, so one load serves all lanes."""

    def spread(self, task: GradientTask, rows: Value) -> None:
        k, lanes, holders = self.k, self.lanes, self.holders[WIDTH]
        for span in k.spans(task.width.size, lanes, unroll=False):
            first, end = (table.load(span.whole) for table in holders)
            counts = span.mask.where(end - first, 0)
            lowest = holders.first[span.at]
            most = counts.largest_lane().to("int64")
            for row in k.loop(0, rows):
                total = Variable(k.constant(0, self.work, lanes))
                for number in k.loop(0, most):
                    holds = counts > number.to("int32")
                    shares = (self.shares + row * self.share_pitch + number).load(
                        Span(lowest.to("int64"), lanes)
                    )
                    total.set(total.get()[0] + holds.where(shares.pick(holds.where(first - lowest, 0)), 0))
                (self.lines + row * self.line_pitch).store(span.whole, *total.get())

    def columns(self) -> tuple[Value, Value]:
        return self.max_windows.width, (self.block.width + self.lanes - 1) & -self.lanes


class _SlidingEmitter(_LineEmitter):
    """Rows of shares are padded with zeros and laid end to end, and one loop runs along all of them."""

    def _overhang(self) -> Value:
        return (self.axes.width.window - 1) * self.axes.width.dilation

    def columns(self) -> tuple[Value, Value]:
        columns = self.block.width + self._overhang()
        return columns, columns

    def first_column(self, width: Extent) -> Value:
        return width.first_window - (width.first + self.axes.width.left - self._overhang())

    def prepare(self, axis: int, extent: Extent) -> None:
        super().prepare(axis, extent)
        if axis == WIDTH:
            for at in self.k.loop(0, self.max_rows * self.share_pitch, self.lanes):
                self.shares.store(Span(at, self.lanes), self.k.constant(0, self.work))

    def spread(self, task: GradientTask, rows: Value) -> None:
        k, width, lanes = self.k, self.axes.width, self.k.unrolled_lanes(self.lanes)
        for at in k.loop(0, rows * self.line_pitch, lanes):
            total = Variable(k.constant(0, self.work, lanes))
            for tap in k.loop(0, width.window):
                shifted = self.shares + tap * width.dilation * self.block.channels
                total.set(total.get()[0] + shifted.load(Span(at, lanes)))
            self.lines.store(Span(at, lanes), *total.get())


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


_EMITTERS: dict[str, type[GradientEmitter]] = {
    "columns": _ColumnEmitter,
    "rows": _RowEmitter,
    "sliding": _SlidingEmitter,
    "planes": _PlaneEmitter,
}


def pool_backward_average(k: KernelBuilder, dtype: str, work: str, gathers: bool, walk: str) -> None:
    """Emit one walk's kernel."""
    _EMITTERS[walk](k, dtype, work, gathers).emit()
