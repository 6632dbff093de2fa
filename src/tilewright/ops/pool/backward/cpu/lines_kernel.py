"""The kernel of the gradient's `lines` variant."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tilewright.backends.cpu.elements import decode, encode, storage
from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value, concatenate
from tilewright.core.dtypes import DTYPES
from tilewright.ops.pool.cpu.numbers import MIN_AHEAD_BYTES, Line, Steps, Tasks
from tilewright.ops.pool.cpu.windows import window_at, windows_over


class _Gradient:
    def __init__(
        self, k: KernelBuilder, dtype: str, work: str, index: str, numbers_taps: bool, gathers: bool
    ) -> None:
        self.k, self.dtype, self.work, self.index = k, DTYPES[dtype], work, index
        self.numbers_taps, self.gathers, self.lanes = numbers_taps, gathers, k.lanes(work)
        self.dy_steps, self.key_steps, self.dx_steps, self.index_steps = (k.read(Steps) for _ in range(4))
        self.depth, self.height, self.width = (k.read(Line) for _ in range(3))
        self.tasks, self.key = k.read(Tasks), "int64" if index == "int64" else "int32"
        self.dy, self.indices = (
            k.buffer("dy", storage(self.dtype)),
            k.buffer("indices" if index else "dy", index or "int8"),
        )
        # For each row of windows that holds the current row: its place in dy and the indices, the number
        # of its first tap there, and one over its count.
        self.rows = [k.scratch(kind, k.scalars[0]) for kind in ("int64", "int64", "int64", work)]
        self.row_count = Variable(k.constant(0))
        # The tile's windows from the first on, and each column's range of them.
        self.starts, self.ends, self.weights = (
            k.scratch(kind, self.tasks.pitch) for kind in ("int64", "int64", work)
        )
        self.ranges = [k.scratch("int64", self.tasks.tile) for _ in range(2)]
        self.line = k.scratch(work, self.tasks.tile)

    def _weight(self, count: Value, divisor: Any) -> Value:
        chosen = (self.tasks.divisor != 0).where(divisor, count.maximum(1))
        return self.k.constant(1, self.work) / chosen.to(self.work)

    def _taps(self, at: Value, line: Line, start: Value) -> Iterator[Value]:
        """Once with the tap's number, if the window has a tap at this coordinate."""
        found = Variable(at - start, self.k.constant(0))
        with self.k.when(line.dilation > 1):
            found.set(*divmod(at - start, line.dilation))
        with self.k.when(found.get()[1] == 0):
            yield found.get()[0]

    def survey(self, w0: Value, columns: Value) -> None:
        k = self.k
        for w in k.loop(0, columns):
            self.ranges[0][w], self.ranges[1][w] = windows_over(k, w0 + w, self.width)
        for ow in k.loop(first := self.ranges[0][0], self.ranges[1][columns - 1]):
            window = window_at(k, ow, self.width)
            self.starts[ow - first], self.ends[ow - first] = window.start, window.start + window.end
            self.weights[ow - first] = self._weight(window.counted, 1)

    def list_rows(self, n: Value, c: Value, d: Value, h: Value) -> None:
        k = self.k
        self.row_count.set(k.constant(0))
        for od in k.loop(*windows_over(k, d, self.depth)):
            depth = window_at(k, od, self.depth)
            for kd in self._taps(d, self.depth, depth.start):
                for oh in k.loop(*windows_over(k, h, self.height)):
                    height = window_at(k, oh, self.height)
                    for kh in self._taps(h, self.height, height.start):
                        (at,) = self.row_count.get()
                        self.rows[0][at], self.rows[1][at] = (
                            s.offset(n, c, od, oh) for s in (self.dy_steps, self.key_steps)
                        )
                        self.rows[2][at] = (kd * self.height.window + kh) * self.width.window
                        self.rows[3][at] = self._weight(depth.counted * height.counted, self.tasks.divisor)
                        self.row_count.set(at + 1)

    def _share(self, row: Value, load: Any, weight: Value, tap: Value, position: Value) -> Value:
        """What windows give. load(row's pointer, steps) reads them."""
        value = decode(self.k, load(self.dy + self.rows[0][row], self.dy_steps), self.dtype, self.work)
        if not self.index:
            return value * (weight * self.rows[3][row])
        wanted = tap + self.rows[2][row].to(tap.kind) if self.numbers_taps else position
        keys = load(self.indices + self.rows[1][row], self.key_steps).to(self.key)
        return (keys == wanted.to(self.key)).where(value, 0)

    def _store(self, dx: CpuPointer, span: Span, value: Value) -> None:
        self.k.prefetch(dx + MIN_AHEAD_BYTES // dx.itemsize, span)
        dx.store(span, encode(self.k, value, self.dtype))

    def by_pixels(self, dx: CpuPointer, w0: Value, columns: Value, inner: Value, position: Value) -> None:
        """Vectors hold channels."""
        k, first = self.k, self.ranges[0][0]
        for w in k.loop(0, columns):
            for span in k.spans(inner, self.lanes):
                total = Variable(k.constant(0, self.work, span.lanes))
                positions = (
                    position + w * self.index_steps.w + (span.lane_ids() + span.at) * self.index_steps.c
                )
                for ow in k.loop(self.ranges[0][w], self.ranges[1][w]):

                    def load(row: CpuPointer, steps: Steps, ow: Value = ow, span: Span = span) -> Value:
                        return (row + ow * steps.w).load(span, steps.c if self.gathers else None)

                    for tap in self._taps(w0 + w, self.width, self.starts[ow - first]):
                        for row in k.loop(0, self.row_count.get()[0]):
                            total.set(
                                total.get()[0]
                                + self._share(row, load, self.weights[ow - first], tap, positions)
                            )
                self._store(dx + w * self.dx_steps.w, span, total.get()[0])

    def by_phases(self, dx: CpuPointer, w0: Value, columns: Value, position: Value, stride: int) -> None:
        """Columns a stride apart meet the same tap of neighbouring windows, so a vector holds those."""
        k, width, first = self.k, self.width, self.ranges[0][0]
        end, lanes = self.ranges[1][columns - 1], self.lanes
        for span in k.spans(columns, stride * lanes, unroll=False):
            phases, unit = [], Span(k.constant(0), lanes)
            for phase in range(stride):
                total, column = Variable(k.constant(0, self.work, lanes)), w0 + span.at + phase + width.left
                positions = position + (unit.lane_ids() * stride + span.at + phase) * self.index_steps.w
                for tap in k.loop(0, width.window):
                    with k.when((column - tap * width.dilation) & (stride - 1) == 0):
                        ow = (column - tap * width.dilation) >> (stride - 1)
                        low, high = (
                            (edge - ow).maximum(0).minimum(lanes).to("int32") for edge in (first, end)
                        )
                        real = (unit.lane_ids("int32") >= low) & (unit.lane_ids("int32") < high)

                        def load(row: CpuPointer, steps: Steps, ow: Value = ow, real: Value = real) -> Value:
                            return row.load_where(Span(ow, lanes), real)

                        weights = self.weights.load_where(Span(ow - first, lanes), real)
                        for row in k.loop(0, self.row_count.get()[0]):
                            total.set(total.get()[0] + self._share(row, load, weights, tap, positions))
                phases.append(total.get()[0])
            order = [at % stride * lanes + at // stride for at in range(span.lanes)]
            self._store(dx, span, concatenate(phases).shuffle(order))

    def by_windows(self, dx: CpuPointer, w0: Value, columns: Value, position: Value) -> None:
        """For wide strides and adaptive windows: a vector holds neighbouring taps of one window."""
        k, first = self.k, self.ranges[0][0]
        for at in k.loop(0, columns, self.lanes):
            self.line.store(Span(at, self.lanes), k.constant(0, self.work))
        for ow in k.loop(first, self.ranges[1][columns - 1]):
            start = self.starts[ow - first]
            low = (start - w0).maximum(0)

            def load(row: CpuPointer, steps: Steps, ow: Value = ow) -> Value:
                return row[ow * steps.w]

            for span in k.spans(
                ((self.ends[ow - first] - w0).minimum(columns) - low).maximum(0), self.lanes, unroll=False
            ):
                total, at = Variable((self.line + low).load(span.whole)), span.lane_ids() + span.at + low
                for row in k.loop(0, self.row_count.get()[0]):
                    places = (at + (w0 - start), position + at * self.index_steps.w)
                    total.set(total.get()[0] + self._share(row, load, self.weights[ow - first], *places))
                (self.line + low).store(span, total.get()[0])
        for span in k.spans(columns, self.lanes, unroll=False):
            self._store(dx, span, self.line.load(span.whole))


def pool_backward_lines(
    k: KernelBuilder, dtype: str, work: str, index: str, numbers_taps: bool, walk: str, gathers: bool
) -> None:
    """`walk` is "pixels", "stride 1", "stride 2" or "windows"."""
    gradient = _Gradient(k, dtype, work, index, numbers_taps, gathers)
    tasks, height, width, surveyed = gradient.tasks, gradient.height, gradient.width, Variable(k.constant(-1))
    batch = k.scalars[1]
    for item in k.loop(k.first, k.last):
        rest, strip = divmod(item, (height.size + tasks.strip - 1) // tasks.strip)
        rest, d = divmod(rest, gradient.depth.size)
        rest, chunk = divmod(rest, (tasks.channels + tasks.inner - 1) // tasks.inner)
        tile, n = divmod(rest, batch)  # the slowest, since each tile needs a survey
        c, h0, w0 = chunk * tasks.inner, strip * tasks.strip, tile * tasks.tile
        columns = tasks.tile.minimum(width.size - w0)
        with k.when(surveyed.get()[0] != tile):
            gradient.survey(w0, columns)
            surveyed.set(tile)
        for h in k.loop(h0, height.size.minimum(h0 + tasks.strip)):
            gradient.list_rows(n, c, d, h)
            dx = k.buffer("dx", storage(gradient.dtype)) + gradient.dx_steps.offset(n, c, d, h, w0)
            position = gradient.index_steps.offset(n, c, d, h, w0)
            if walk == "pixels":
                gradient.by_pixels(dx, w0, columns, tasks.inner.minimum(tasks.channels - c), position)
            elif walk == "windows":
                gradient.by_windows(dx, w0, columns, position)
            else:
                gradient.by_phases(dx, w0, columns, position, int(walk[-1]))
