"""The kernel of the `blocks` walk, for narrow windows that tile rows, as in shrinking an image.

A vector of outputs comes from a few whole vectors of each input row. They are reduced down the window and
then shuffled together, all in registers, so the arithmetic overlaps the wait for memory.
"""

from __future__ import annotations

from collections.abc import Iterator

from tilewright.backends.cpu.kernel import Partial, Variable
from tilewright.backends.cpu.memory import Span
from tilewright.backends.cpu.vectors import Value
from tilewright.core.integers import next_power_of_two
from tilewright.ops.pool.cpu.outputs import at_row
from tilewright.ops.pool.cpu.tasks import PoolEmitter, PoolTask
from tilewright.ops.pool.cpu.windows import Window, window_at


class BlockEmitter(PoolEmitter):
    """The emitter of a task with no line. The window's width and a pixel's channels are compiled in."""

    def _taps(self, lanes: int) -> Iterator[list[int]]:
        """For each tap of a window's row, its place among the input elements of each of `lanes` outputs."""
        window, channels = self.constants.stride, self.constants.channels
        firsts = [lane // channels * window * channels + lane % channels for lane in range(lanes)]
        for tap in range(window):
            # The lanes of a last, incomplete pixel wrap around. Their results are never kept.
            yield [(first + tap * channels) % (lanes * window) for first in firsts]

    def _reduce(self, task: PoolTask, height: Window, span: Span) -> Partial:
        """The partial results of the windows whose columns are the span's input elements."""
        k, reducer = self.k, self.reducer
        lanes = span.lanes // self.constants.stride
        # Integers add in any order, and splitting pairs as they widen takes only a mask and a shift.
        widens = reducer.adds and reducer.work in ("uint16", "int16")
        splits_pairs = widens and (self.constants.stride, self.constants.channels) == (2, 1)
        total = Variable(*reducer.empty(lanes if splits_pairs else span.lanes))
        for row, _ in self.window_rows(task, height, task.w):
            k.prefetch(row + self.prefetch_distance, span)
            raw = row.load(span)
            for taps in map(raw.shuffle, self._taps(lanes)) if splits_pairs else [raw]:
                reducer.accumulate(total, reducer.as_partial(taps), ordered=True)
        if splits_pairs:
            return total.get()
        columns = tuple(map(span.mask.where, total.get(), reducer.empty(span.lanes)))
        windows = reducer.empty(lanes)
        for places in self._taps(lanes):
            windows = reducer.merge(windows, tuple(each.shuffle(places) for each in columns), ordered=True)
        return windows

    def _find_winners(self, task: PoolTask, height: Window, span: Span) -> Partial:
        """As `_reduce`, with indices. Taps meet in their order, so no codes are compared."""
        k, reducer, depth = self.k, self.reducer, task.depth
        window = self.constants.stride
        lanes = span.lanes // window
        # The first real row's code goes with the empty value, so that it wins if no tap is better.
        (first_code,) = self.row_codes(depth, height, depth.first, height.first)
        no_value = reducer.empty(lanes)[0]
        total = Variable(no_value, first_code.broadcast(lanes))
        for row, codes in self.window_rows(task, height, task.w):
            k.prefetch(row + self.prefetch_distance, span)
            values, code = reducer.as_partial(row.load(span), *codes)
            values = span.mask.where(values, reducer.empty(span.lanes)[0])
            for tap, places in enumerate(self._taps(lanes)):
                reducer.accumulate(
                    total, (values.shuffle(places), (code + tap).broadcast(lanes)), ordered=True
                )
        starts = k.constant(range(0, span.lanes, window), lanes=lanes) + (task.w + span.at)
        return self.with_column(total.get(), starts, k.constant(0))

    def _pool_row(self, task: PoolTask, row: Value) -> None:
        k, window, channels = self.k, self.constants.stride, self.constants.channels
        lanes = max(self.lanes * max(1, 4 // window), next_power_of_two(channels))
        step = lanes // channels * channels
        reduce = self._find_winners if self.reducer.code_kinds else self._reduce
        height, target = window_at(k, task.oh + row, self.height), at_row(task.target, row)
        rows = (task.depth.counted * height.counted).to("int32")
        inputs, outputs = task.input_columns * channels, task.columns * channels

        whole = (inputs // window - (lanes - step)).maximum(0) // step * step
        for at in k.loop(0, whole, step):
            windows = reduce(task, height, Span(at, lanes).times(window))
            self.store(target, Span(at, lanes), windows, rows * window, task.plane)

        starts = k.constant([lane // channels * window for lane in range(lanes)], "int32", lanes)
        for at in k.loop(whole, outputs, step):
            left = inputs - at * window
            windows = reduce(task, height, Span(at * window, lanes * window, left))
            counts = ((left // channels).to("int32") - starts).minimum(window) * rows
            span = Span(at, lanes, (outputs - at).minimum(step))
            self.store(target, span, windows, counts, task.plane)

    def pool(self, task: PoolTask) -> None:
        for row in self.k.loop(0, task.rows):
            self._pool_row(task, row)
