"""The kernel of the `slots` variant.

A slot is one output's partial result in scratch memory. A task clears its slots, adds its terms to them by
one of five walks, and stores the results. Long sums are added in blocks, which keeps rounding errors small.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tilewright.backends.cpu.elements import decode, encode, storage
from tilewright.backends.cpu.kernel import KernelBuilder, Partial, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.runs import RunWalker
from tilewright.backends.cpu.vectors import Value
from tilewright.core.dtypes import DTYPES
from tilewright.ops.reduce.cpu.reducer import CpuReducer
from tilewright.ops.reduce.cpu.slots import BUNDLE_ROWS, FROM_PARTS, TO_PARTS, SlotTasks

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

    def __init__(self, k: KernelBuilder, reducer: CpuReducer, gathers: bool, bundles: bool) -> None:
        self.k = k
        self.reducer = reducer
        self.gathers = gathers
        self.lanes = k.lanes(*reducer.kinds)
        self.prefetch_distance = _PREFETCH_BYTES // reducer.dtype.itemsize
        # These read the launch's scalars, so their order is fixed.
        self.tasks = k.read(SlotTasks)
        self.kept = RunWalker(k)
        self.reduced = RunWalker(k)
        block_slots = self.tasks.width * BUNDLE_ROWS if bundles else self.tasks.width
        self.totals = [k.scratch(kind, self.tasks.width) for kind in reducer.kinds]
        self.blocks = [k.scratch(kind, block_slots) for kind in reducer.kinds]
        self.row_numbers = k.scratch("int64", block_slots if bundles else k.constant(0))
        self.row_vectors = [k.scratch(kind, k.constant(self.lanes**2)) for kind in reducer.kinds]

    def clear(self, slots: Sequence[CpuPointer], used: Value) -> None:
        for at in self.k.loop(0, used, self.lanes):
            _store(slots, Span(at, self.lanes), self.reducer.empty(self.lanes))

    def add_to_totals(self, slots: Sequence[CpuPointer], used: Value) -> None:
        for span in self.k.spans(used, self.lanes, unroll=False):
            merged = self.reducer.merge(_load(self.totals, span.whole), _load(slots, span), ordered=False)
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
                merged = self.reducer.merge(_load(first, span), _load(second, span), ordered=False)
                _store(target, span, merged)
        self.add_to_totals(part(splits - 2), used)

    def columns(self, x: CpuPointer, used: Value, begin: Value, end: Value) -> None:
        """A vector holds neighbouring outputs. A few rows merge in registers, and then into the slots."""
        k, reducer, reduced = self.k, self.reducer, self.reduced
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
                        part = reducer.as_partial(row.load(span, step), position + r)
                        total.set(*reducer.merge(earlier, part, ordered=True))
                    _store(self.blocks, span.whole, total.get())
            self.add_to_totals(self.blocks, used)

    def narrow_columns(self, x: CpuPointer, used: Value, begin: Value, end: Value) -> None:
        """There are too few outputs to fill a vector, and their rows lie end to end.

        So a bundle of rows is treated as one wide row, whose parts are merged at the end of each block.
        """
        k, reducer = self.k, self.reducer
        length = used * BUNDLE_ROWS
        if len(reducer.kinds) > 1:  # positions may be needed
            for at in k.loop(0, length):
                self.row_numbers[at] = at // used
        for first in k.loop(begin, end, self.tasks.block):
            self.clear(self.blocks, length)
            last = end.minimum(first + self.tasks.block)
            for position, rows, source, _ in self.reduced.segments(first, last, k.constant(BUNDLE_ROWS)):
                for span in k.spans(rows * used, self.lanes, unroll=False):
                    k.prefetch(x + source + self.prefetch_distance, span)
                    raw = (x + source).load(span)
                    part = reducer.as_partial(raw, self.row_numbers.load(span.whole) + position)
                    merged = reducer.merge(_load(self.blocks, span.whole), part, ordered=True)
                    _store(self.blocks, span, merged)
            for at in k.loop(0, length, used):
                self.add_to_totals([field + at for field in self.blocks], used)

    def _add_terms(self, total: Variable, row: CpuPointer, span: Span, position: Value) -> None:
        """Add one vector of a row's terms to `total`. `position` is that of the term at `row`."""
        reducer = self.reducer
        self.k.prefetch(row + self.prefetch_distance, span)
        kind = reducer.kinds[-1] if reducer.kinds[-1].startswith("int") else "int64"
        raw = row.load(span, self.reduced.source if self.gathers else None)
        part = reducer.as_partial(raw, span.lane_ids(kind) + (position + span.at).to(kind))
        if span.count is not None:
            part = tuple(map(span.mask.where, part, reducer.empty(span.lanes)))
        total.set(*reducer.merge(total.get(), part, ordered=True))

    def _each_row(self, used: Value) -> Iterator[tuple[Value, Variable]]:
        """A loop over the outputs. It yields each one's number, and a vector to which to add its terms.

        The vectors of several outputs are then reduced together, which takes fewer shuffles than one by one.
        """
        k, reducer, lanes = self.k, self.reducer, self.lanes
        for first in k.loop(0, used, lanes):
            for number in k.loop(0, (used - first).minimum(lanes)):
                total = Variable(*reducer.empty(lanes))
                yield first + number, total
                _store(self.row_vectors, Span(number * lanes, lanes), total.get())
            part = _load(self.row_vectors, Span(k.constant(0), lanes * lanes))
            _store(self.totals, Span(first, lanes), reducer.merge_rows(part, lanes, ordered=False))

    def rows(self, x: CpuPointer, used: Value, begin: Value, end: Value) -> None:
        """A vector holds neighbouring terms of one output."""
        k, reducer, lanes = self.k, self.reducer, self.lanes
        for slot, total in self._each_row(used):
            for first in k.loop(begin, end, self.tasks.block):
                # One accumulator for each length of span.
                sums = {size: Variable(*reducer.empty(size)) for size in (lanes, k.unrolled_lanes(lanes))}
                last = end.minimum(first + self.tasks.block)
                for position, terms, source, _ in self.reduced.segments(first, last):
                    for span in k.spans(terms, lanes):
                        row = x + slot * self.kept.source + source
                        self._add_terms(sums[span.lanes], row, span, position)
                for each in sums.values():
                    earlier = total.get()
                    total.set(*reducer.merge(earlier, reducer.merge_halves(each.get(), lanes), ordered=False))

    def medium_rows(self, x: CpuPointer, used: Value, begin: Value, end: Value) -> None:
        """Like `rows`, for whole rows of a few vectors, which need no blocks."""
        for slot, total in self._each_row(used):
            for span in self.k.spans(end, self.lanes, unroll=False):
                self._add_terms(total, x + slot * self.kept.source, span, begin)

    def short_rows(self, x: CpuPointer, used: Value, length: int) -> None:
        """One long vector holds several whole rows of `length` terms, and shuffles reduce each of them."""
        for span in self.k.spans(used, self.lanes, unroll=False):
            terms = span.times(length)
            self.k.prefetch(x + self.prefetch_distance, terms)
            positions = self.k.constant([at % length for at in range(terms.lanes)], "int64", terms.lanes)
            part = self.reducer.as_partial(x.load(terms), positions)
            _store(self.totals, span.whole, self.reducer.merge_rows(part, span.lanes, ordered=True))

    def epilogue(
        self, target: Value, used: Value, accumulator: str, result_type: str, index_type: str, scatters: bool
    ) -> None:
        """Turn the totals into results, and store them from the offset `target` on."""
        k = self.k
        step = self.kept.target if scatters else None
        alpha, beta = self.tasks.alpha, self.tasks.beta
        if accumulator.startswith("fp"):
            alpha, beta = (bits.view("fp64").to(accumulator) for bits in (alpha, beta))
        for span in k.spans(used, self.lanes, unroll=False):
            part = _load(self.totals, span.whole)
            if index_type and not scatters:
                k.prefetch(k.buffer("indices", index_type) + target + used, span)
            if result_type and not scatters:
                k.prefetch(k.buffer("y", storage(DTYPES[result_type])) + target + used, span)
            if index_type:
                (k.buffer("indices", index_type) + target).store(span, part[1], step)
            if result_type:
                dtype = DTYPES[result_type]
                y = k.buffer("y", storage(dtype)) + target
                value = Variable(self.reducer.finish(part, self.tasks.terms, accumulator) * alpha)
                with k.when(beta != 0):
                    value.set(value.get()[0] + beta * decode(k, y.load(span, step), dtype, accumulator))
                y.store(span, encode(k, value.get()[0], dtype), step)


def reduce_slots(
    k: KernelBuilder,
    op: str,
    prepare: str,
    combine: str,
    neutral: float,
    dtype: str,
    accumulator: str,
    kinds: str,
    result_type: str,
    index_type: str,
    walk: str,
    row_length: int,
    gathers: bool,
    scatters: bool,
) -> None:
    """Run one task for each item of the launch.

    `result_type` and `index_type` are "" for an absent output. Only the `short_rows` walk reads `row_length`.
    `gathers` and `scatters` say that the vectors of the input and of the outputs are strided.
    """
    reducer = CpuReducer(k, op, prepare, combine, neutral, DTYPES[dtype], kinds.split())
    task = _TaskEmitter(k, reducer, gathers, bundles=walk == "narrow_columns")
    tasks, kept = task.tasks, task.kept
    workspaces = [name for name in k.buffers if name not in ("x", "y", "indices")]  # only splits have them
    parts = [k.buffer(name, kind) for name, kind in zip(workspaces, reducer.kinds, strict=False)]
    for item in k.loop(k.first, k.last):
        group, split = divmod(item, (tasks.phase == TO_PARTS).where(tasks.splits, 1))
        outer, piece = divmod(group, (kept.extent + tasks.width - 1) // tasks.width)
        source, target = kept.offsets(outer * kept.extent + piece * tasks.width)
        x = k.buffer("x", storage(reducer.dtype)) + source
        used = tasks.width.minimum(kept.extent - piece * tasks.width)
        task.clear(task.totals, used)
        with k.when(tasks.phase != FROM_PARTS):
            if walk == "short_rows":
                task.short_rows(x, used, row_length)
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
            task.epilogue(target, used, accumulator, result_type, index_type, scatters)
