"""The kernel of the `rings` variant.

A task loads its lines one by one, with their borders. Each line passes through the steps, which are a table
that is read at run time. So one compiled kernel serves every rank, window, footprint and mode.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from tilewright.backends.cpu.elements import storage
from tilewright.backends.cpu.kernel import KernelBuilder, Record, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value
from tilewright.core.dtypes import DTYPES
from tilewright.core.integers import powers_of_two
from tilewright.ops.filter.cpu.reducer import CpuFilterReducer
from tilewright.ops.filter.cpu.rings import Ring, RingTasks, TiledAxis
from tilewright.ops.filter.cpu.steps import SCAN, SLIDE, Read
from tilewright.ops.filter.growth import MAX_READS

_RING_FIELDS = len(Ring._fields) + MAX_READS * len(Read._fields)


def _record_at(table: CpuPointer, record: type[Record]) -> Record:
    return record(*(table[at] for at in range(len(record._fields))))  # type: ignore[attr-defined, arg-type]


class _LineBounds(NamedTuple):
    """The part of the first axis that a task's lines cover, in elements.

    A loaded line has `before` elements of border, `inside` of the array from `source` on, and `after` of
    border. The result has `length` elements from `target` on.
    """

    before: Value
    inside: Value
    after: Value
    source: Value
    target: Value
    length: Value


class _Line(NamedTuple):
    """A line's offsets in both arrays, whether it is all `cval`, and whether it ends a window."""

    source: Value
    target: Value
    is_constant: Value
    is_due: Value


class _RingsEmitter:
    def __init__(self, k: KernelBuilder, reducer: CpuFilterReducer, gathers: bool, scatters: bool) -> None:
        self.k, self.reducer = k, reducer
        self.tasks = tasks = k.read(RingTasks)
        self.axis_table = k.scalars
        self.ring_table = k.scalars + tasks.axes * len(TiledAxis._fields)
        self.width = self.axis(k.constant(0))
        source, target = k.buffers
        self.x, self.y = k.buffer(source, storage(reducer.source)), k.buffer(target, storage(reducer.target))
        self.load_step = self.width.source if gathers else None
        self.store_step = self.width.target if scatters else None
        self.lanes = k.lanes(reducer.kind)
        self.cval = reducer.constant_tap(tasks.cval)

        self.rings = k.scratch(reducer.kind, tasks.ring_elements)
        self.heads = k.scratch("int64", tasks.steps)  # each ring's newest line
        self.starts = k.scratch("int64", tasks.axes)  # the task's first position along each axis
        self.counters = k.scratch("int64", tasks.axes)  # the line's place in the task
        self.border_offsets = k.scratch("int64", self.width.size * tasks.channels)

    def axis(self, number: Value) -> TiledAxis:
        return _record_at(self.axis_table + number * len(TiledAxis._fields), TiledAxis)

    def ring(self, step: Value) -> Ring:
        return _record_at(self.ring_table + step * _RING_FIELDS, Ring)

    def extended(self, position: Value, axis: TiledAxis) -> Value:
        """The element that stands at a position of the extended axis."""
        found = Variable(position.maximum(0).minimum(axis.extent - 1))
        with self.k.when((found.get()[0] != position) & (axis.period > 0)):
            phase = (position + axis.left * axis.period) % axis.period
            found.set((phase < axis.extent).where(phase, axis.fold - phase))
        return found.get()[0]

    def start_task(self, item: Value) -> _LineBounds:
        """Find the task's tile, and where the elements of its lines' borders come from."""
        k, width, channels = self.k, self.width, self.tasks.channels
        rest = Variable(item)
        for number in k.loop(0, self.tasks.axes):
            axis = self.axis(number)
            quotient, tile = divmod(rest.get()[0], (axis.extent + axis.tile - 1) // axis.tile)
            rest.set(quotient)
            self.starts[number] = tile * axis.tile
        start = self.starts[0]
        count = width.tile.minimum(width.extent - start)
        first, end = start - width.left, start - width.left + count + width.size - 1
        low, high = first.maximum(0), end.minimum(width.extent)
        before, after = low - first, end - high
        for pixel in k.loop(0, before + after):
            position = self.extended((pixel < before).where(first + pixel, high + pixel - before), width)
            for channel in k.loop(0, channels):
                self.border_offsets[pixel * channels + channel] = position * width.source + channel
        inside = (high - low) * channels
        return _LineBounds(
            before * channels,
            inside,
            after * channels,
            low * width.source,
            start * width.target,
            count * channels,
        )

    def next_line(self) -> _Line:
        k = self.k
        line = Variable(k.constant(0), k.constant(0), k.constant(0, "bool"), k.constant(1, "bool"))
        carry = Variable(k.constant(1))
        for number in k.loop(1, self.tasks.axes):
            axis, counter = self.axis(number), self.counters[number]
            position = self.starts[number] + counter - axis.left
            element = self.extended(position, axis)
            result = self.starts[number] + counter - (axis.size - 1)  # whose window ends here
            so_far = _Line(*line.get())
            line.set(
                so_far.source + element * axis.source,
                so_far.target + result * axis.target,
                so_far.is_constant | ((element != position) & (axis.is_constant != 0)),
                so_far.is_due & (counter >= axis.size - 1) & (result < axis.extent),
            )
            counter += carry.get()[0]
            wraps = counter == axis.tile + axis.size - 1
            self.counters[number] = wraps.where(0, counter)
            carry.set(wraps.to("int64"))
        return _Line(*line.get())

    def advance(self, step: Value) -> CpuPointer:
        """Move a step's ring on by a line, and return that line."""
        ring = self.ring(step)
        head = self.heads[step] + ring.pitch
        self.heads[step] = (head == ring.size).where(0, head)
        return self.rings + ring.start + self.heads[step]

    def load(self, line: _Line, bounds: _LineBounds) -> None:
        k, reducer, x = self.k, self.reducer, self.x + line.source
        loaded = self.advance(k.constant(0))
        inside = line.is_constant.where(0, bounds.inside)
        for part in k.spans(inside, self.lanes, unroll=False):
            (loaded + bounds.before).store(
                part.whole, reducer.tap((x + bounds.source).load(part, self.load_step))
            )
        for part in k.spans(bounds.inside - inside, self.lanes, unroll=False):
            (loaded + bounds.before).store(part.whole, self.cval)
        is_constant = line.is_constant | (self.width.is_constant != 0)
        for at in k.loop(0, bounds.before + bounds.after):
            element = is_constant.where(self.cval, reducer.tap(x[self.border_offsets[at]]))
            loaded[(at < bounds.before).where(at, at + bounds.inside)] = element

    def earlier_line(self, step: Value, number: int) -> CpuPointer:
        """The line that one of a step's reads names."""
        read: Read = _record_at(
            self.ring_table + (step * _RING_FIELDS + len(Ring._fields) + number * len(Read._fields)), Read
        )
        ring = self.ring(read.step)
        head = self.heads[read.step] - read.delay * ring.pitch
        return self.rings + (ring.start + (head < 0).where(head + ring.size, head) + read.shift)

    def scan(self, taps: CpuPointer, sums: CpuPointer, length: Value) -> None:
        """The running sum along a line. Within a register, the span that each lane covers doubles."""
        zeros, lanes = self.k.constant(0, self.reducer.kind, self.lanes), self.lanes
        carry = Variable(zeros)
        for at in self.k.loop(0, length, lanes):
            part = taps.load(Span(at, lanes))
            for shift in powers_of_two(lanes // 2):
                part += zeros.shuffle(range(lanes - shift, 2 * lanes - shift), part)
            (earlier,) = carry.get()
            sums.store(Span(at, lanes), part + earlier)
            carry.set(earlier + part.shuffle([lanes - 1] * lanes))

    def run_steps(self, line: _Line, bounds: _LineBounds) -> None:
        """Run every step on the newest line. Meanwhile, the next line and this one's result are prefetched.

        Steps cover a whole tile, even past the array's end: a sliding sum must subtract all that it added.
        """
        k, lanes = self.k, self.k.unrolled_lanes(self.lanes)
        upcoming = self.x + (line.source + bounds.source + self.tasks.next_line)
        result = self.y + (line.target + bounds.target)
        prefetched = Variable(k.constant(0))
        prefetch_step = (lanes + self.tasks.steps - 2) // (self.tasks.steps - 1).maximum(1)
        kinds: list[tuple[int, int, Callable[..., Value]]] = [
            (count, count, lambda *parts: reduce(self.reducer.merge, parts))
            for count in range(2, MAX_READS + 1)
        ]
        if self.reducer.adds_integers:
            kinds.append((SLIDE, 3, lambda first, second, third: first + second - third))
        for step in k.loop(1, self.tasks.steps):
            ring, merged = self.ring(step), self.advance(step)
            length = self.width.tile * self.tasks.channels + ring.extra
            for kind, count, combine in kinds:
                with k.when(ring.kind == kind):
                    sources = [self.earlier_line(step, number) for number in range(count)]
                    for at in k.loop(0, length, lanes):
                        part = Span(at, lanes)
                        merged.store(part, combine(*(each.load(part) for each in sources)))
                        (ahead,) = prefetched.get()
                        k.prefetch(upcoming, Span(ahead, 1))
                        k.prefetch(result, Span(ahead, 1))
                        prefetched.set(ahead + prefetch_step)
            if self.reducer.adds_integers:
                with k.when(ring.kind == SCAN):
                    self.scan(self.earlier_line(step, 0), merged, length)

    def store(self, line: _Line, bounds: _LineBounds) -> None:
        k, y, last = self.k, self.y + (line.target + bounds.target), self.tasks.steps - 1
        windows = self.rings + self.ring(last).start + self.heads[last]
        for part in k.spans(line.is_due.where(bounds.length, 0), self.lanes, unroll=False):
            high = y.load(part, self.store_step) if self.reducer.epilogue == "wide_mean" else None
            y.store(
                part, self.reducer.finish(windows.load(part.whole), self.tasks.taps, high), self.store_step
            )


def filter_rings(
    k: KernelBuilder,
    op: str,
    source: str,
    work: str,
    quotient: str,
    target: str,
    takes_high_half: bool,
    epilogue: str,
    gathers: bool,
    scatters: bool,
) -> None:
    types = DTYPES[source], DTYPES[work], DTYPES[quotient], DTYPES[target]
    emitter = _RingsEmitter(k, CpuFilterReducer(k, op, *types, takes_high_half, epilogue), gathers, scatters)
    for item in k.loop(k.first, k.last):
        bounds = emitter.start_task(item)
        for _ in k.loop(0, emitter.tasks.lines):
            line = emitter.next_line()
            emitter.load(line, bounds)
            emitter.run_steps(line, bounds)
            emitter.store(line, bounds)
