"""The kernel of the `pixels` walk. Each pixel of dx reads its windows straight from dy."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.backends.cpu.elements import decode
from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.backward.cpu.holders import GatheringEmitter
from tilewright.ops.pool.backward.cpu.tasks import DEPTH, HEIGHT, WIDTH, Extent, GradientTask
from tilewright.ops.pool.cpu.windows import window_at
from tilewright.ops.pool.strides import Strides


class _Windows(NamedTuple):
    """Tables of the block's windows along one axis."""

    start: CpuPointer  # the coordinate of tap 0, counted from the block's first
    weight: CpuPointer  # one over the count


class _Rows(NamedTuple):
    """Tables of the rows of windows that hold the current row of dx."""

    dy_offset: CpuPointer
    indices_offset: CpuPointer
    first_tap: CpuPointer  # the number of a window's first tap in that row of dx
    weight: CpuPointer


class _PixelEmitter(GatheringEmitter):
    def __init__(
        self, k: KernelBuilder, dtype: str, work: str, gathers: bool, index_type: str, indexes_taps: bool
    ) -> None:
        super().__init__(k, dtype, work, gathers)
        self.indexes_taps = indexes_taps
        self.index_steps = k.read(Strides)
        self.indices = k.buffer("indices", index_type) if index_type else None
        self.windows = [
            _Windows(k.scratch("int64", each), k.scratch(work, each)) for each in self.max_windows
        ]
        max_rows = self.max_windows.depth * self.max_windows.height
        self.rows = _Rows(*(k.scratch(kind, max_rows) for kind in ("int64", "int64", "int64", work)))

    def prepare(self, axis: int, extent: Extent) -> None:
        super().prepare(axis, extent)
        k, windows = self.k, self.windows[axis]
        for number in k.loop(0, extent.windows):
            window = window_at(k, extent.first_window + number, self.axes[axis])
            windows.start[number] = window.start - extent.first
            windows.weight[number] = k.constant(1, self.work) / self.count(axis, window).to(self.work)

    def _tap(self, axis: int, window: Value, at: Value) -> Value:
        """The number of a window's tap at this coordinate of the block."""
        dilation = self.axes[axis].dilation
        tap = Variable(at - self.windows[axis].start[window])
        with self.k.when(dilation > 1):
            tap.set(tap.get()[0] // dilation)
        return tap.get()[0]

    def _list_rows(self, task: GradientTask, d: Value, h: Value) -> Value:
        """Fill `rows` for one row of dx, and give their number."""
        k, rows, count = self.k, self.rows, Variable(self.k.constant(0))
        _, height, width = self.axes
        for od in k.loop(*self.windows_holding(DEPTH, d)):
            for oh in k.loop(*self.windows_holding(HEIGHT, h)):
                (row,) = count.get()
                for table, strides in zip(rows, (self.dy_strides, self.indices_strides), strict=False):
                    table[row] = task.window_offset(strides) + strides.offset(0, 0, od, oh)
                rows.first_tap[row] = (
                    self._tap(DEPTH, od, d) * height.window + self._tap(HEIGHT, oh, h)
                ) * width.window
                rows.weight[row] = self.windows[DEPTH].weight[od] * self.windows[HEIGHT].weight[oh]
                count.set(row + 1)
        return count.get()[0]

    def _load(self, row: CpuPointer, strides: Strides, ow: Value, span: Span) -> Value:
        return (row + ow * strides.w).load(span, strides.c if self.gathers else None)

    def _gather(self, row_count: Value, w: Value, span: Span, position: Value) -> Value:
        """The gradient of some channels of one pixel. The index `position` names its first channel."""
        k, rows = self.k, self.rows
        total = Variable(k.constant(0, self.work, span.lanes))
        positions = position + (span.lane_ids() + span.at) * self.index_steps.c
        for ow in k.loop(*self.windows_holding(WIDTH, w)):
            tap, weight = self._tap(WIDTH, ow, w), self.windows[WIDTH].weight[ow]
            for row in k.loop(0, row_count):
                raw = self._load(self.dy + rows.dy_offset[row], self.dy_strides, ow, span)
                gradient = decode(k, raw, self.dtype, self.work)
                if self.indices is None:
                    share = gradient * (weight * rows.weight[row])
                else:
                    named = self._load(
                        self.indices + rows.indices_offset[row], self.indices_strides, ow, span
                    )
                    wanted = tap + rows.first_tap[row] if self.indexes_taps else positions
                    share = (named == wanted.to(named.kind)).where(gradient, 0)
                total.set(total.get()[0] + share)
        return total.get()[0]

    def fill(self, task: GradientTask) -> None:
        k = self.k
        for d in k.loop(0, task.depth.size):
            for h in k.loop(0, task.height.size):
                row_count = self._list_rows(task, d, h)
                for w in k.loop(0, task.width.size):
                    pixel = (
                        task.n,
                        task.c,
                        task.depth.first + d,
                        task.height.first + h,
                        task.width.first + w,
                    )
                    dx, position = self.dx + self.dx_strides.offset(*pixel), self.index_steps.offset(*pixel)
                    for span in k.spans(task.channels, self.lanes):
                        self.store(dx, span, self._gather(row_count, w, span, position))


def pool_backward_pixels(
    k: KernelBuilder, dtype: str, work: str, gathers: bool, index_type: str, indexes_taps: bool
) -> None:
    """Emit the kernel. `index_type` is "" for an average."""
    _PixelEmitter(k, dtype, work, gathers, index_type, indexes_taps).emit()
