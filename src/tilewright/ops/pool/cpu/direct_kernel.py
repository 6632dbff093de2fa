"""The kernels of the `direct_pixels` and `direct_rows` walks, for wide windows that share few columns."""

from __future__ import annotations

from collections.abc import Iterator

from tilewright.backends.cpu.kernel import Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.cpu.outputs import Outputs, at_column
from tilewright.ops.pool.cpu.scalars import MIN_PREFETCH_BYTES
from tilewright.ops.pool.cpu.tasks import PoolEmitter, PoolTask
from tilewright.ops.pool.cpu.windows import Window, window_at

_PREFETCH_PIXELS = 8


class DirectEmitter(PoolEmitter):
    """The emitter of a task that reads each window straight from the input. A task has one output row."""

    def _rows(self, task: PoolTask, height: Window, start: Value) -> Iterator[tuple[CpuPointer, list[Value]]]:
        """A loop over the rows of the window at column `start`. It gives each row's tap 0, and its codes."""
        strides, depth = self.x_strides, task.depth
        for kd in self.k.loop(depth.first, depth.end):
            for kh in self.k.loop(height.first, height.end):
                h = height.start + kh * self.height.dilation
                slab = task.x + kd * self.depth.dilation * strides.d
                yield (
                    slab + h * strides.h + (start - task.w) * strides.w,
                    self.row_codes(depth, height, kd, kh),
                )

    def _by_channels(
        self, task: PoolTask, height: Window, width: Window, target: Outputs, count: Value
    ) -> None:
        """One window of each channel. A vector holds channels."""
        k, reducer, pixel_stride = self.k, self.reducer, self.x_strides.w
        tap_stride = self.width.dilation * pixel_stride
        taps = width.end - width.first
        is_dense = tap_stride == task.channels
        for span in k.spans(task.channels, self.lanes):
            total = Variable(*reducer.empty(span.lanes))
            for row, codes in self._rows(task, height, width.start):
                for kw in k.loop(width.first, width.end):
                    # In a dense row, the spans together prefetch the next window in the order of its memory.
                    in_order = (
                        width.end * pixel_stride + span.at * (taps - 1) + (kw - width.first) * span.lanes
                    )
                    k.prefetch(row + is_dense.where(in_order, (kw + _PREFETCH_PIXELS) * tap_stride), span)
                    part = reducer.as_partial((row + kw * tap_stride).load(span), *codes)
                    part = self.with_column(part, width.start, kw)
                    reducer.accumulate(
                        total, tuple(each.broadcast(span.lanes) for each in part), ordered=False
                    )
            planes = task.plane + (span.lane_ids() + span.at) * self.index_steps.c
            self.store(target, span, total.get(), count, planes)

    def _by_taps(self, task: PoolTask, height: Window, width: Window, target: Outputs, count: Value) -> None:
        """One window. A vector holds neighbouring taps, and its elements are merged at the end."""
        k, reducer, lanes = self.k, self.reducer, self.lanes
        total = Variable(*reducer.empty(lanes))
        for row, codes in self._rows(task, height, width.start):
            for span in k.spans(width.end - width.first, lanes, unroll=False):
                k.prefetch(row + MIN_PREFETCH_BYTES // row.itemsize, span)
                part = reducer.as_partial((row + width.first).load(span), *codes)
                part = self.with_column(part, width.start, span.lane_ids() + (span.at + width.first))
                part = tuple(map(span.mask.where, part, reducer.empty(lanes)))
                reducer.accumulate(total, part, ordered=False)
        part = total.get()
        while half := part[0].lanes // 2:
            low = tuple(each.shuffle(range(half)) for each in part)
            high = tuple(each.shuffle(range(half, 2 * half)) for each in part)
            part = reducer.merge(low, high, ordered=False)
        self.store(target, Span(k.constant(0), 1), part, count, task.plane)

    def pool(self, task: PoolTask) -> None:
        height = window_at(self.k, task.oh, self.height)
        reduce_window = self._by_channels if self.constants.walk == "direct_pixels" else self._by_taps
        for column in self.k.loop(0, task.columns):
            width = Window(*(table[column] for table in self.windows))
            count = (task.depth.counted * height.counted).to("int32") * width.counted
            reduce_window(task, height, width, at_column(task.target, column), count)
