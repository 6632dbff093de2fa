"""The kernel of the `slots` variant. A slot holds an output's running result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tilewright.backends.cpu.elements import decode, encode, storage
from tilewright.backends.cpu.kernel import KernelBuilder, Partial, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.runs import RunWalker
from tilewright.backends.cpu.vectors import Value
from tilewright.core.dtypes import DTYPES
from tilewright.ops.reduce.cpu.rule import Rule
from tilewright.ops.reduce.cpu.slots import BUNDLE, FROM_PARTS, TO_PARTS, Tasks

_AHEAD_BYTES = 4096
_ROWS_AT_ONCE = 4
_FEW_ROWS = 32


def _load(slots: Sequence[CpuPointer], span: Span) -> Partial:
    return tuple(each.load(span) for each in slots)


def _store(slots: Sequence[CpuPointer], span: Span, part: Partial) -> None:
    for each, value in zip(slots, part, strict=True):
        each.store(span, value)


class _Reduction:
    def __init__(self, k: KernelBuilder, rule: Rule, gathers: bool, bundle: int) -> None:
        self.k, self.rule, self.gathers, self.lanes = k, rule, gathers, k.lanes(*rule.kinds)
        self.tasks, self.kept, self.reduced = k.read(Tasks), RunWalker(k), RunWalker(k)
        self.totals, self.blocks = (
            [k.scratch(kind, self.tasks.width * rows) for kind in rule.kinds] for rows in (1, bundle)
        )
        self.row_numbers = k.scratch("int64", self.tasks.width * (bundle > 1) * bundle)
        self.unfolded = [k.scratch(kind, k.constant(self.lanes**2)) for kind in rule.kinds]
        self.ahead = _AHEAD_BYTES // rule.dtype.itemsize

    def clear(self, slots: Sequence[CpuPointer], used: Value) -> None:
        for at in self.k.loop(0, used, self.lanes):
            _store(slots, Span(at, self.lanes), self.rule.empty(self.lanes))

    def add_to_totals(self, slots: Sequence[CpuPointer], used: Value) -> None:
        for span in self.k.spans(used, self.lanes, unroll=False):
            merged = self.rule.merge(_load(self.totals, span.whole), _load(slots, span), ordered=False)
            _store(self.totals, span.whole, merged)

    def add_splits(self, parts: Sequence[CpuPointer], used: Value) -> None:
        """Merges in pairs, which rounds least. The parts are a ring: a pair's result joins its end."""
        k, splits = self.k, self.tasks.splits

        def part(number: Value) -> list[CpuPointer]:
            return [each + number % splits * self.tasks.width for each in parts]

        for pair in k.loop(0, splits - 1):
            first, second, merged = part(pair * 2), part(pair * 2 + 1), part(pair)
            for span in k.spans(used, self.lanes, unroll=False):
                _store(merged, span, self.rule.merge(_load(first, span), _load(second, span), ordered=False))
        self.add_to_totals(part(splits - 2), used)

    def columns(self, x: CpuPointer, used: Value, begin: Value, end: Value) -> None:
        """Vectors hold neighbouring outputs. A few rows are merged in registers, and then into the slots."""
        k, rule, reduced = self.k, self.rule, self.reduced
        step, at_once = (
            self.kept.source if self.gathers else None,
            (k.constant(1024) // used).maximum(_ROWS_AT_ONCE),
        )
        # With few rows, the next task's come sooner than further ones.
        ahead = (self.tasks.terms <= _FEW_ROWS).where(used * self.kept.source, at_once * reduced.source)
        for first in k.loop(begin, end, self.tasks.block):
            self.clear(self.blocks, used)
            for position, rows, source, _ in reduced.segments(
                first, end.minimum(first + self.tasks.block), at_once
            ):
                for span in k.spans(used, self.lanes):
                    total = Variable(*_load(self.blocks, span.whole))
                    for r in k.loop(0, rows):
                        row = x + source + r * reduced.source
                        self.k.prefetch(row + ahead, span)
                        total.set(
                            *rule.merge(
                                total.get(), rule.lift(row.load(span, step), position + r), ordered=True
                            )
                        )
                    _store(self.blocks, span.whole, total.get())
            self.add_to_totals(self.blocks, used)

    def narrow_columns(self, x: CpuPointer, used: Value, begin: Value, end: Value) -> None:
        """A few outputs whose rows lie end to end. A bundle of rows is one wide row, which is folded last."""
        k, rule, length = self.k, self.rule, used * BUNDLE
        for at in k.loop(0, length if len(rule.kinds) > 1 else k.constant(0)):
            self.row_numbers[at] = at // used
        for first in k.loop(begin, end, self.tasks.block):
            self.clear(self.blocks, length)
            for position, rows, source, _ in self.reduced.segments(
                first, end.minimum(first + self.tasks.block), k.constant(BUNDLE)
            ):
                for span in k.spans(rows * used, self.lanes, unroll=False):
                    k.prefetch(x + source + self.ahead, span)
                    part = rule.lift((x + source).load(span), self.row_numbers.load(span.whole) + position)
                    _store(self.blocks, span, rule.merge(_load(self.blocks, span.whole), part, ordered=True))
            for at in k.loop(0, length, used):
                self.add_to_totals([each + at for each in self.blocks], used)

    def _add_terms(self, total: Variable, row: CpuPointer, span: Span, position: Value) -> None:
        rule = self.rule
        self.k.prefetch(row + self.ahead, span)
        kind = rule.kinds[-1] if rule.kinds[-1].startswith("int") else "int64"
        raw = row.load(span, self.reduced.source if self.gathers else None)
        part = rule.lift(raw, span.lane_ids(kind) + (position + span.at).to(kind))
        if span.count is not None:
            part = tuple(map(span.mask.where, part, rule.empty(span.lanes)))
        total.set(*rule.merge(total.get(), part, ordered=True))

    def _row_totals(self, used: Value) -> Iterator[tuple[Value, Variable]]:
        """A vector for each slot. Those of several slots are folded together."""
        k, rule, lanes = self.k, self.rule, self.lanes
        for first in k.loop(0, used, lanes):
            for number in k.loop(0, (used - first).minimum(lanes)):
                total = Variable(*rule.empty(lanes))
                yield first + number, total
                _store(self.unfolded, Span(number * lanes, lanes), total.get())
            part = _load(self.unfolded, Span(k.constant(0), lanes * lanes))
            _store(self.totals, Span(first, lanes), rule.of_neighbours(part, lanes, ordered=False))

    def rows(self, x: CpuPointer, used: Value, begin: Value, end: Value) -> None:
        """Vectors hold neighbouring terms of one output."""
        k, rule, lanes = self.k, self.rule, self.lanes
        for slot, total in self._row_totals(used):
            for first in k.loop(begin, end, self.tasks.block):
                block = {length: Variable(*rule.empty(length)) for length in (lanes, k.unrolled_lanes(lanes))}
                for position, terms, source, _ in self.reduced.segments(
                    first, end.minimum(first + self.tasks.block)
                ):
                    for span in k.spans(terms, lanes):
                        self._add_terms(
                            block[span.lanes], x + slot * self.kept.source + source, span, position
                        )
                for cell in block.values():
                    total.set(*rule.merge(total.get(), rule.folded(cell.get(), lanes), ordered=False))

    def medium_rows(self, x: CpuPointer, used: Value, begin: Value, end: Value) -> None:
        """Whole rows of a few vectors, which need no blocks."""
        for slot, total in self._row_totals(used):
            for span in self.k.spans(end, self.lanes, unroll=False):
                self._add_terms(total, x + slot * self.kept.source, span, begin)

    def short_rows(self, x: CpuPointer, used: Value, length: int) -> None:
        """Whole rows are loaded end to end, and neighbouring terms are merged until one is left of each."""
        rule = self.rule
        for span in self.k.spans(used, self.lanes, unroll=False):
            terms = span.times(length)
            self.k.prefetch(x + self.ahead, terms)
            positions = self.k.constant([at % length for at in range(terms.lanes)], "int64", terms.lanes)
            part = rule.lift(x.load(terms), positions)
            _store(self.totals, span.whole, rule.of_neighbours(part, span.lanes, ordered=True))

    def finish(
        self, target: Value, used: Value, scaled: str, result: str, index: str, scatters: bool
    ) -> None:
        k, step = self.k, self.kept.target if scatters else None
        alpha, beta = (
            each.view("fp64").to(scaled) if scaled.startswith("fp") else each for each in self.tasks[-2:]
        )
        for span in k.spans(used, self.lanes, unroll=False):
            part = _load(self.totals, span.whole)
            for name, kind in (("indices", index), ("y", result and storage(DTYPES[result]))):
                if kind and not scatters:
                    k.prefetch(k.buffer(name, kind) + target + used, span)
            if index:
                (k.buffer("indices", index) + target).store(span, part[1], step)
            if result:
                y = k.buffer("y", storage(DTYPES[result])) + target
                value = Variable(self.rule.finish(part, self.tasks.terms, scaled) * alpha)
                with k.when(beta != 0):
                    value.set(value.get()[0] + beta * decode(k, y.load(span, step), DTYPES[result], scaled))
                y.store(span, encode(k, value.get()[0], DTYPES[result]), step)


def reduce_slots(
    k: KernelBuilder,
    op: str,
    prepare: str,
    combine: str,
    neutral: float,
    dtype: str,
    scaled: str,
    kinds: str,
    result: str,
    index: str,
    walk: str,
    gathers: bool,
    scatters: bool,
) -> None:
    """`walk` is "columns", "narrow_columns", "rows", "medium_rows" or "rows of N"."""
    rule = Rule(k, op, prepare, combine, neutral, DTYPES[dtype], kinds.split())
    reduction = _Reduction(k, rule, gathers, BUNDLE if walk == "narrow_columns" else 1)
    tasks, kept = reduction.tasks, reduction.kept
    workspaces = [name for name in k.buffers if name not in ("x", "y", "indices")]  # only splits have them
    parts = [k.buffer(name, kind) for name, kind in zip(workspaces, rule.kinds, strict=False)]
    for item in k.loop(k.first, k.last):
        group, split = divmod(item, (tasks.phase == TO_PARTS).where(tasks.splits, 1))
        outer, piece = divmod(group, (kept.extent + tasks.width - 1) // tasks.width)
        source, target = kept.offsets(outer * kept.extent + piece * tasks.width)
        x, used = (
            k.buffer("x", storage(rule.dtype)) + source,
            tasks.width.minimum(kept.extent - piece * tasks.width),
        )
        reduction.clear(reduction.totals, used)
        with k.when(tasks.phase != FROM_PARTS):
            begin = split * tasks.share
            if walk.startswith("rows of"):
                reduction.short_rows(x, used, int(walk.split()[-1]))
            else:
                getattr(reduction, walk)(x, used, begin, tasks.terms.minimum(begin + tasks.share))
        if parts:
            with k.when(tasks.phase == FROM_PARTS):
                reduction.add_splits([each + group * tasks.splits * tasks.width for each in parts], used)
            with k.when(tasks.phase == TO_PARTS):
                own = [each + item * tasks.width for each in parts]
                for span in k.spans(used, reduction.lanes, unroll=False):
                    _store(own, span, _load(reduction.totals, span.whole))
        with k.when(tasks.phase != TO_PARTS):
            reduction.finish(target, used, scaled, result, index, scatters)
