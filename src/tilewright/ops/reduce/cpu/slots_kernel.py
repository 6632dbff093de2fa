"""The kernel of the `slots` variant.

A slot is one output's partial result in scratch memory. A task clears its slots, adds its terms to them by
one of six walks, and stores the results. Long sums are added in blocks, which keeps rounding errors small.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tilewright.backends.cpu.elements import decode, encode, storage
from tilewright.backends.cpu.kernel import KernelBuilder, Partial, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.runs import RunWalker
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.reduce.cpu.parts import PartEmitter
from tilewright.ops.reduce.cpu.reduction import CpuReduction
from tilewright.ops.reduce.cpu.slots import BUNDLE_ROWS, FROM_PARTS, TO_PARTS, SlotTasks
from tilewright.ops.reduce.definitions import Result

_PREFETCH_BYTES = 4096  # how far ahead of its loads a walk prefetches
# The `columns` walk merges this many rows or elements in registers, whichever is more, between stores.
_MIN_ROWS_PER_PASS = 4
_ELEMENTS_PER_PASS = 1024
_FEW_ROWS = 32


def _load(slots: Sequence[CpuPointer], span: Span) -> Partial:
    return tuple(field.load(span) for field in slots)


def _store(slots: Sequence[CpuPointer], span: Span, part: Partial) -> None:
    for field, value in zip(slots, part, strict=True):
        field.store(span, value)


class _TaskEmitter:
    """Emits the steps of a task.

    In each walk, `x` points to the first term of the task's first output, and `used` is its number of
    outputs. The walk adds the terms from `begin` up to `end` to the slots in `totals`.
    """

    def __init__(
        self, k: KernelBuilder, reduction: CpuReduction, row_length: int, gathers: bool, bundles: bool
    ) -> None:
        self.k = k
        self.emitter = emitter = PartEmitter(k, reduction)
        self.has_float_scales = reduction.results[0].accumulator.is_float
        self.row_length = row_length
        self.gathers = gathers
        self.lanes = k.lanes(*emitter.kinds)
        self.prefetch_distance = _PREFETCH_BYTES // emitter.dtype.itemsize
        # These read the launch's scalars, so their order is fixed.
        self.tasks = k.read(SlotTasks)
        self.kept = RunWalker(k)
        self.reduced = RunWalker(k)
        block_slots = self.tasks.width * BUNDLE_ROWS if bundles else self.tasks.width
        self.totals = [k.scratch(kind, self.tasks.width) for kind in emitter.kinds]
        self.blocks = [k.scratch(kind, block_slots) for kind in emitter.kinds]
        self.row_numbers = k.scratch("int64", block_slots if bundles else k.constant(0))
        self.row_vectors = [k.scratch(kind, k.constant(self.lanes**2)) for kind in emitter.kinds]

    def clear(self, slots: Sequence[CpuPointer], used: Value) -> None:
        for at in self.k.loop(0, used, self.lanes):
            _store(slots, Span(at, self.lanes), self.emitter.empty(self.lanes))

    def add_to_totals(self, slots: Sequence[CpuPointer], used: Value) -> None:
        for span in self.k.spans(used, self.lanes, unroll=False):
            merged = self.emitter.merge(_load(self.totals, span.whole), _load(slots, span), ordered=False)
            _store(self.totals, span.whole, merged)

    def add_splits(self, parts: Sequence[CpuPointer], used: Value) -> None:
        """Add the splits' partial results to the totals. They merge in pairs, which rounds least.

        The workspace serves as a circular queue: two leave at its head, and their result joins its tail.
        """
        k = self.k
        splits = self.tasks.splits

        def part(number: Value) -> list[CpuPointer]:
            return [field + (number % splits) * self.tasks.width for field in parts]

        for pair in k.loop(0, splits - 1):
            first, second, target = part(pair * 2), part(pair * 2 + 1), part(pair)
            for span in k.spans(used, self.lanes, unroll=False):
                merged = self.emitter.merge(_load(first, span), _load(second, span), ordered=False)
                _store(target, span, merged)
        self.add_to_totals(part(splits - 2), used)

    def columns(self, x: CpuPointer, used: Value, begin: Value, end: Value) -> None:
        """A vector holds neighbouring outputs. A few rows merge in registers, and then into the slots."""
        k, emitter, reduced = self.k, self.emitter, self.reduced
        step = self.kept.source if self.gathers else None
        max_rows = (k.constant(_ELEMENTS_PER_PASS) // used).maximum(_MIN_ROWS_PER_PASS)
        # Prefetch the next pass's rows. If there are few rows, prefetch the next task's columns instead.
        distance = (self.tasks.terms <= _FEW_ROWS).where(used * self.kept.source, max_rows * reduced.source)
        for first in k.loop(begin, end, self.tasks.block):
            self.clear(self.blocks, used)
            last = end.minimum(first + self.tasks.block)
            for position, rows, source, _ in reduced.segments(first, last, max_rows):
                for span in k.spans(used, self.lanes):
                    total = Variable(*_load(self.blocks, span.whole))
                    for r in k.loop(0, rows):
                        row = x + source + r * reduced.source
                        k.prefetch(row + distance, span)
                        earlier = total.get()
                        part = emitter.as_partial(row.load(span, step), position + r)
                        total.set(*emitter.add(earlier, part))
                    _store(self.blocks, span.whole, total.get())
            self.add_to_totals(self.blocks, used)

    def narrow_columns(self, x: CpuPointer, used: Value, begin: Value, end: Value) -> None:
        """There are too few outputs to fill a vector, and their rows lie end to end.

        So a bundle of rows is treated as one wide row, whose parts are merged at the end of each block.
        """
        k, emitter = self.k, self.emitter
        length = used * BUNDLE_ROWS
        if emitter.position_type:
            for at in k.loop(0, length):
                self.row_numbers[at] = at // used
        for first in k.loop(begin, end, self.tasks.block):
            self.clear(self.blocks, length)
            last = end.minimum(first + self.tasks.block)
            for position, rows, source, _ in self.reduced.segments(first, last, k.constant(BUNDLE_ROWS)):
                for span in k.spans(rows * used, self.lanes, unroll=False):
                    k.prefetch(x + source + self.prefetch_distance, span)
                    raw = (x + source).load(span)
                    part = emitter.as_partial(raw, self.row_numbers.load(span.whole) + position)
                    merged = emitter.add(_load(self.blocks, span.whole), part)
                    _store(self.blocks, span, merged)
            for at in k.loop(0, length, used):
                self.add_to_totals([field + at for field in self.blocks], used)

    def _add_terms(self, total: Variable, row: CpuPointer, span: Span, position: Value) -> None:
        """Add one vector of a row's terms to `total`. `position` is that of the term at `row`."""
        emitter = self.emitter
        self.k.prefetch(row + self.prefetch_distance, span)
        kind = emitter.position_type or "int64"
        raw = row.load(span, self.reduced.source if self.gathers else None)
        part = emitter.as_partial(raw, span.lane_ids(kind) + (position + span.at).to(kind))
        if span.count is not None:
            part = tuple(map(span.mask.where, part, emitter.empty(span.lanes)))
        total.set(*emitter.add(total.get(), part))

    def _each_row(self, used: Value) -> Iterator[tuple[Value, Variable]]:
        """A loop over the outputs. It yields each one's number, and a vector to which to add its terms.

        The vectors of several outputs are then reduced together, which takes fewer shuffles than one by one.
        """
        k, emitter, lanes = self.k, self.emitter, self.lanes
        for first in k.loop(0, used, lanes):
            for number in k.loop(0, (used - first).minimum(lanes)):
                total = Variable(*emitter.empty(lanes))
                yield first + number, total
                _store(self.row_vectors, Span(number * lanes, lanes), total.get())
            part = _load(self.row_vectors, Span(k.constant(0), lanes * lanes))
            _store(self.totals, Span(first, lanes), emitter.merge_rows(part, lanes, ordered=False))

    def rows(self, x: CpuPointer, used: Value, begin: Value, end: Value) -> None:
        """A vector holds neighbouring terms of one output."""
        k, emitter, lanes = self.k, self.emitter, self.lanes
        for slot, total in self._each_row(used):
            for first in k.loop(begin, end, self.tasks.block):
                # One accumulator for each length of span.
                sums = {size: Variable(*emitter.empty(size)) for size in (lanes, k.unrolled_lanes(lanes))}
                last = end.minimum(first + self.tasks.block)
                for position, terms, source, _ in self.reduced.segments(first, last):
                    for span in k.spans(terms, lanes):
                        row = x + slot * self.kept.source + source
                        self._add_terms(sums[span.lanes], row, span, position)
                for each in sums.values():
                    earlier = total.get()
                    total.set(*emitter.merge(earlier, emitter.merge_halves(each.get(), lanes), ordered=False))

    def medium_rows(self, x: CpuPointer, used: Value, begin: Value, end: Value) -> None:
        """Like `rows`, for whole rows of a few vectors, which need no blocks."""
        for slot, total in self._each_row(used):
            for span in self.k.spans(end, self.lanes, unroll=False):
                self._add_terms(total, x + slot * self.kept.source, span, begin)

    def _reduce_short_rows(self, x: CpuPointer, span: Span, prefetch_distance: Value | int) -> Partial:
        """Load one row for each of the span's outputs as one long vector, and reduce each row by shuffles."""
        length = self.row_length
        terms = span.times(length)
        self.k.prefetch(x + prefetch_distance, terms)
        positions = self.k.constant([at % length for at in range(terms.lanes)], "int64", terms.lanes)
        return self.emitter.reduce_rows(x.load(terms), positions, length)

    def short_rows(self, x: CpuPointer, used: Value) -> None:
        """Each output has one row of `row_length` terms, and the rows lie end to end."""
        for span in self.k.spans(used, self.lanes, unroll=False):
            _store(self.totals, span.whole, self._reduce_short_rows(x, span, self.prefetch_distance))

    def stacked_rows(self, x: CpuPointer, used: Value, begin: Value, end: Value) -> None:
        """Like `short_rows`, where each output has many such rows, as a channel has one in each image."""
        k, emitter = self.k, self.emitter
        for first in k.loop(begin, end, self.tasks.block):
            self.clear(self.blocks, used)
            for position, _, source, _ in self.reduced.segments(first, end.minimum(first + self.tasks.block)):
                # An output's rows are far apart, so prefetch its next row.
                next_source, _ = self.reduced.offsets((position + self.row_length).minimum(end - 1))
                for span in k.spans(used, self.lanes, unroll=False):
                    part = self._reduce_short_rows(x + source, span, next_source - source)
                    if emitter.position_type:
                        part = part[0], part[1] + position.to(emitter.position_type)
                    merged = emitter.merge(_load(self.blocks, span.whole), part, ordered=True)
                    _store(self.blocks, span.whole, merged)
            self.add_to_totals(self.blocks, used)

    def epilogue(
        self, target: Value, used: Value, results: Mapping[str, Result], index_type: str, scatters: bool
    ) -> None:
        """Turn the totals into results, and store them from the offset `target` on."""
        k = self.k
        step = self.kept.target if scatters else None
        for span in k.spans(used, self.lanes, unroll=False):
            part = _load(self.totals, span.whole)
            if index_type:
                indices = k.buffer("indices", index_type) + target
                if not scatters:
                    k.prefetch(indices + used, span)
                indices.store(span, part[1], step)
            for name, result in results.items():
                y = k.buffer(name, storage(result.dtype)) + target
                if not scatters:
                    k.prefetch(y + used, span)
                self._store_result(y, span, step, self.emitter.finish(part, self.tasks.terms, result), result)

    def _store_result(
        self, y: CpuPointer, span: Span, step: Value | None, value: Value, result: Result
    ) -> None:
        """Store alpha * value + beta * y."""
        k = self.k
        alpha, beta = self.tasks.alpha, self.tasks.beta
        if self.has_float_scales:
            alpha, beta = alpha.view("fp64"), beta.view("fp64")
        alpha, beta = alpha.to(value.kind), beta.to(value.kind)
        scaled = Variable(value * alpha)
        with k.when(beta != 0):
            scaled.set(scaled.get()[0] + beta * decode(k, y.load(span, step), result.dtype, value.kind))
        y.store(span, encode(k, scaled.get()[0], result.dtype), step)


def reduce_slots(
    k: KernelBuilder,
    outputs: str,
    index_type: str,
    walk: str,
    row_length: int,
    gathers: bool,
    scatters: bool,
    *reduction_constants: Any,
) -> None:
    """Run one task for each item of the launch.

    `outputs` names the buffer of each op's values, and `index_type` is "" without indices. Only `short_rows`
    and `stacked_rows` read `row_length`. `gathers` and `scatters` say that the vectors of the input and of
    the outputs are strided.
    """
    reduction = CpuReduction.parse(*reduction_constants)
    results = dict(zip(outputs.split(), reduction.results, strict=False))  # an argmax stores no values
    task = _TaskEmitter(k, reduction, row_length, gathers, bundles=walk == "narrow_columns")
    emitter = task.emitter
    tasks, kept = task.tasks, task.kept
    workspaces = [
        name for name in k.buffers if name not in ("x", "indices", *results)
    ]  # only splits have them
    parts = [k.buffer(name, kind) for name, kind in zip(workspaces, emitter.kinds, strict=False)]
    for item in k.loop(k.first, k.last):
        group, split = divmod(item, (tasks.phase == TO_PARTS).where(tasks.splits, 1))
        outer, piece = divmod(group, (kept.extent + tasks.width - 1) // tasks.width)
        source, target = kept.offsets(outer * kept.extent + piece * tasks.width)
        x = k.buffer("x", storage(emitter.dtype)) + source
        used = tasks.width.minimum(kept.extent - piece * tasks.width)
        task.clear(task.totals, used)
        with k.when(tasks.phase != FROM_PARTS):
            if walk == "short_rows":
                task.short_rows(x, used)
            else:
                begin = split * tasks.terms_per_split
                end = tasks.terms.minimum(begin + tasks.terms_per_split)
                getattr(task, walk)(x, used, begin, end)
        if parts:
            with k.when(tasks.phase == FROM_PARTS):
                task.add_splits([field + group * tasks.splits * tasks.width for field in parts], used)
            with k.when(tasks.phase == TO_PARTS):
                own = [field + item * tasks.width for field in parts]
                for span in k.spans(used, task.lanes, unroll=False):
                    _store(own, span, _load(task.totals, span.whole))
        with k.when(tasks.phase != TO_PARTS):
            task.epilogue(target, used, results, index_type, scatters)
