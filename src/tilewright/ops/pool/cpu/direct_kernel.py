"""The kernels of the `direct_pixels` and `direct_rows` walks, for wide windows that share few columns."""

from __future__ import annotations

from tilewright.backends.cpu.kernel import KernelBuilder, Partial, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.cpu.outputs import Outputs, at_column
from tilewright.ops.pool.cpu.reducer import CpuWindowReducer
from tilewright.ops.pool.cpu.scalars import MIN_PREFETCH_BYTES
from tilewright.ops.pool.cpu.tasks import PoolEmitter, PoolTask, WalkConstants
from tilewright.ops.pool.cpu.windows import Window, window_at

_MIN_STEP_TAPS = 8
_STEP_ELEMENTS = 2048  # of the taps that all channels take before any goes on


class DirectEmitter(PoolEmitter):
    """The emitter of a task that reads each window straight from the input. A task has one output row."""

    def __init__(self, k: KernelBuilder, reducer: CpuWindowReducer, constants: WalkConstants) -> None:
        super().__init__(k, reducer, constants)
        self.window_totals = [k.scratch(kind, self.shape.channels) for kind in reducer.kinds]
        self.step_taps = (k.constant(_STEP_ELEMENTS) // self.shape.channels).maximum(_MIN_STEP_TAPS)

    def _load_totals(self, span: Span) -> Partial:
        return tuple(each.load(span.whole) for each in self.window_totals)

    def _store_totals(self, span: Span, part: Partial) -> None:
        for array, field in zip(self.window_totals, part, strict=True):
            array.store(span.whole, field.broadcast(span.lanes))

    def _add_taps(
        self, task: PoolTask, row: CpuPointer, codes: list[Value], width: Window, first: Value, end: Value
    ) -> None:
        """Add the taps of a row from `first` up to `end` to the totals."""
        k, reducer = self.k, self.reducer
        tap_stride = self.width.dilation * self.x_strides.w
        is_dense = tap_stride == task.channels
        for span in k.spans(task.channels, self.lanes):
            total = Variable(*self._load_totals(span))
            for kw in k.loop(first, end):
                # In a dense row, the spans together prefetch the next taps in the order of their memory.
                in_order = end * tap_stride + span.at * (end - first - 1) + (kw - first) * span.lanes
                k.prefetch(row + is_dense.where(in_order, (kw + _MIN_STEP_TAPS) * tap_stride), span)
                part = reducer.as_partial((row + kw * tap_stride).load(span), *codes)
                part = self.with_column(part, width.start, kw)
                reducer.accumulate(total, tuple(each.broadcast(span.lanes) for each in part), ordered=True)
            self._store_totals(span, total.get())

    def _by_channels(
        self, task: PoolTask, height: Window, width: Window, target: Outputs, count: Value
    ) -> None:
        """One window of each channel. A vector holds channels.

        All the channels take a few taps at a time, so that memory is read nearly in its order.
        """
        k, reducer, depth = self.k, self.reducer, task.depth
        # The first real tap's code goes with the empty value, so that it wins if no tap is better.
        codes = self.row_codes(depth, height, depth.first, height.first)
        for span in k.spans(task.channels, self.lanes):
            values = reducer.empty(span.lanes)[: len(reducer.kinds) - len(codes)]
            self._store_totals(span, self.with_column((*values, *codes), width.start, width.first))
        for row, codes in self.window_rows(task, height, width.start):
            for first in k.loop(width.first, width.end, self.step_taps):
                self._add_taps(task, row, codes, width, first, width.end.minimum(first + self.step_taps))
        for span in k.spans(task.channels, self.lanes):
            planes = task.plane + (span.lane_ids() + span.at) * self.index_steps.c
            self.store(target, span, self._load_totals(span), count, planes)

    def _by_taps(self, task: PoolTask, height: Window, width: Window, target: Outputs, count: Value) -> None:
        """One window. A vector holds neighbouring taps, and its elements are merged at the end."""
        k, reducer, lanes = self.k, self.reducer, self.lanes
        total = Variable(*reducer.empty(lanes))
        for row, codes in self.window_rows(task, height, width.start):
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
