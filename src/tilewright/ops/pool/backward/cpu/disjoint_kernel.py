"""The kernel of the `disjoint` walk, for narrow channels-first windows that tile a row.

Each window's gradient is repeated across its columns by a shuffle, so no line is needed.
"""

from __future__ import annotations

from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.memory import Span
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.backward.cpu.holders import GatheringEmitter
from tilewright.ops.pool.backward.cpu.tasks import DEPTH, HEIGHT, WIDTH, Extent, GradientTask
from tilewright.ops.pool.cpu.windows import window_at


class _DisjointEmitter(GatheringEmitter):
    def __init__(
        self, k: KernelBuilder, dtype: str, work: str, gathers: bool, index_type: str, window: int
    ) -> None:
        super().__init__(k, dtype, work, gathers)
        self.window = window
        self.indices = k.buffer("indices", index_type) if index_type else None
        # For each window in depth and height: a maximum's coordinate of tap 0, or an average's counted taps.
        self.tables = [k.scratch("int64", each) for each in self.max_windows[:WIDTH]]

    def prepare(self, axis: int, extent: Extent) -> None:
        if axis == WIDTH:
            return
        super().prepare(axis, extent)
        for number in self.k.loop(0, extent.windows):
            window = window_at(self.k, extent.first_window + number, self.axes[axis])
            self.tables[axis][number] = (
                window.start - extent.first if self.indices else self.count(axis, window)
            )

    def _repeated(self, windows: Value) -> Value:
        return windows.shuffle([lane // self.window for lane in range(windows.lanes * self.window)])

    def _shares(self, task: GradientTask, d: Value, h: Value, od: Value, oh: Value, span: Span) -> Value:
        """What a span of windows in row (od, oh) gives to its columns in row (d, h) of dx."""
        depth_entry, height_entry = self.tables[DEPTH][od], self.tables[HEIGHT][oh]
        in_dy, in_indices = (
            task.window_offset(each) + each.offset(0, 0, od, oh)
            for each in (self.dy_strides, self.indices_strides)
        )
        gradients = self.load_gradients(self.dy + in_dy, span)
        if self.indices is None:
            # With a fixed divisor, the depth's entry is that divisor.
            count = (self.totals.divisor != 0).where(depth_entry, depth_entry * height_entry * self.window)
            return self._repeated(gradients / count.to(self.work))
        first_tap = ((d - depth_entry) * self.axes.height.window + h - height_entry) * self.window
        kind = "int64" if self.indices.itemsize == 8 else "int32"
        named = self.load(self.indices + in_indices, span, self.indices_strides).to(kind)
        columns = self.k.constant([*range(self.window)] * span.lanes, kind, self.window * span.lanes)
        is_winner = self._repeated(named - first_tap.to(kind)) == columns
        return is_winner.where(self._repeated(gradients), 0)

    def fill(self, task: GradientTask) -> None:
        k, covered = self.k, task.width.windows * self.window
        for dx, d, h, _, length in self.runs_of_dx(task, joins_rows=False):
            for span in k.spans(task.width.windows, self.lanes, unroll=self.window == 2, overlap=True):
                columns = span.times(self.window)
                total = Variable(k.constant(0, self.work, columns.lanes))
                for od in k.loop(*self.windows_holding(DEPTH, d)):
                    for oh in k.loop(*self.windows_holding(HEIGHT, h)):
                        total.set(total.get()[0] + self._shares(task, d, h, od, oh, span))
                self.store(dx, columns, *total.get())
            for column in k.loop(covered, length):  # past the last window
                self.store(dx, Span(column, 1), k.constant(0, self.work, 1))


def pool_backward_disjoint(
    k: KernelBuilder, dtype: str, work: str, gathers: bool, index_type: str, window: int
) -> None:
    """Emit the kernel for windows of this width. `index_type` is "" for an average."""
    _DisjointEmitter(k, dtype, work, gathers, index_type, window).emit()
