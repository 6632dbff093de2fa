"""The kernel of the `slots` variant. A slot holds an output's running result."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.cpu.elements import decode, encode, storage
from tilewright.backends.cpu.kernel import Cell, Kernel, Part
from tilewright.backends.cpu.memory import Pointer, Span
from tilewright.backends.cpu.runs import Runs
from tilewright.backends.cpu.vectors import Value
from tilewright.core.dtypes import DTYPES
from tilewright.ops.reduce.cpu.rule import Rule
from tilewright.ops.reduce.cpu.slots import FROM_PARTS, TO_PARTS, Tasks

_AHEAD_BYTES = 4096
_ROWS_AT_ONCE = 4
_FEW_ROWS = 32


def _load(slots: Sequence[Pointer], span: Span) -> Part:
    return tuple(each.load(span) for each in slots)


def _store(slots: Sequence[Pointer], span: Span, part: Part) -> None:
    for each, value in zip(slots, part, strict=True):
        each.store(span, value)


class _Reduction:
    def __init__(self, k: Kernel, rule: Rule, gathers: bool) -> None:
        self.k, self.rule, self.gathers, self.lanes = k, rule, gathers, k.lanes(*rule.kinds)
        self.tasks, self.kept, self.reduced = k.read(Tasks), Runs(k), Runs(k)
        self.totals, self.blocks = (
            [k.scratch(kind, self.tasks.width) for kind in rule.kinds] for _ in range(2)
        )
        self.unfolded = [k.scratch(kind, k.constant(self.lanes**2)) for kind in rule.kinds]
        self.ahead = _AHEAD_BYTES // rule.dtype.itemsize

    def clear(self, slots: Sequence[Pointer], used: Value) -> None:
        for at in self.k.loop(0, used, self.lanes):
            _store(slots, Span(at, self.lanes), self.rule.empty(self.lanes))

    def add_to_totals(self, slots: Sequence[Pointer], used: Value) -> None:
        for span in self.k.spans(used, self.lanes, wide=False):
            merged = self.rule.merge(_load(self.totals, span.whole), _load(slots, span), ordered=False)
            _store(self.totals, span.whole, merged)

    def columns(self, x: Pointer, used: Value, begin: Value, end: Value) -> None:
        """Vectors hold neighbouring outputs. A few rows are merged in registers, and then into the slots."""
        k, rule, reduced = self.k, self.rule, self.reduced
        step, at_once = (
            self.kept.source if self.gathers else None,
            (k.constant(1024) // used).at_least(_ROWS_AT_ONCE),
        )
        # With few rows, the next task's come sooner than further ones.
        ahead = (self.tasks.terms <= _FEW_ROWS).where(used * self.kept.source, at_once * reduced.source)
        for first in k.loop(begin, end, self.tasks.block):
            self.clear(self.blocks, used)
            for position, rows, source, _ in reduced.stretches(
                first, end.at_most(first + self.tasks.block), at_once
            ):
                for span in k.spans(used, self.lanes):
                    total = Cell(*_load(self.blocks, span.whole))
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

    def rows(self, x: Pointer, used: Value, begin: Value, end: Value) -> None:
        """Vectors hold neighbouring terms of one output. Several outputs' are folded together."""
        k, rule, lanes = self.k, self.rule, self.lanes
        step = self.reduced.source if self.gathers else None
        for slot in k.loop(0, used):
            total = Cell(*rule.empty(lanes))
            for first in k.loop(begin, end, self.tasks.block):
                block = {length: Cell(*rule.empty(length)) for length in (lanes, k.wide_lanes(lanes))}
                for position, terms, source, _ in self.reduced.stretches(
                    first, end.at_most(first + self.tasks.block)
                ):
                    row = x + slot * self.kept.source + source
                    for span in k.spans(terms, lanes):
                        self.k.prefetch(row + self.ahead, span)
                        kind = rule.kinds[-1] if rule.kinds[-1].startswith("int") else "int64"
                        part = rule.lift(
                            row.load(span, step), span.numbers(kind) + (position + span.at).to(kind)
                        )
                        if span.count is not None:
                            part = tuple(map(span.mask.where, part, rule.empty(lanes)))
                        block[span.lanes].set(*rule.merge(block[span.lanes].get(), part, ordered=True))
                for length, cell in block.items():
                    with k.when((self.reduced.extent >= length) | (length == lanes)):
                        total.set(*rule.merge(total.get(), rule.folded(cell.get(), lanes), ordered=False))
            _store(self.unfolded, Span(slot % lanes * lanes, lanes), total.get())
            with k.when((slot % lanes == lanes - 1) | (slot == used - 1)):
                part = _load(self.unfolded, Span(k.constant(0), lanes * lanes))
                _store(
                    self.totals, Span(slot & -lanes, lanes), rule.of_neighbours(part, lanes, ordered=False)
                )

    def short_rows(self, x: Pointer, used: Value, length: int) -> None:
        """Whole rows are loaded end to end, and neighbouring terms are merged until one is left of each."""
        rule = self.rule
        for span in self.k.spans(used, self.lanes, wide=False):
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
        for span in k.spans(used, self.lanes, wide=False):
            part = _load(self.totals, span.whole)
            for number, kind in ((2, index), (1, result and storage(DTYPES[result]))):
                if kind and not scatters:
                    k.prefetch(k.buffer(number, kind) + target + used, span)
            if index:
                (k.buffer(2, index) + target).store(span, part[1], step)
            if result:
                y = k.buffer(1, storage(DTYPES[result])) + target
                value = Cell(self.rule.finish(part, self.tasks.terms, scaled) * alpha)
                with k.when(beta != 0):
                    value.set(value.get()[0] + beta * decode(k, y.load(span, step), DTYPES[result], scaled))
                y.store(span, encode(k, value.get()[0], DTYPES[result]), step)


def reduce_slots(
    k: Kernel,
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
    """`walk` is "columns", "rows" or "rows of N"."""
    rule = Rule(k, op, prepare, combine, neutral, DTYPES[dtype], kinds.split())
    reduction = _Reduction(k, rule, gathers)
    tasks, kept = reduction.tasks, reduction.kept
    parts = [k.buffer(3 + number, kind) for number, kind in enumerate(rule.kinds)]
    for item in k.loop(k.first, k.last):
        group, split = divmod(item, (tasks.phase == TO_PARTS).where(tasks.splits, 1))
        outer, piece = divmod(group, (kept.extent + tasks.width - 1) // tasks.width)
        source, target = kept.offsets(outer * kept.extent + piece * tasks.width)
        x, used = (
            k.buffer(0, storage(rule.dtype)) + source,
            tasks.width.at_most(kept.extent - piece * tasks.width),
        )
        reduction.clear(reduction.totals, used)
        with k.when(tasks.phase != FROM_PARTS):
            begin = split * tasks.share
            if walk.startswith("rows of"):
                reduction.short_rows(x, used, int(walk.split()[-1]))
            else:
                getattr(reduction, walk)(x, used, begin, tasks.terms.at_most(begin + tasks.share))
        for number in k.loop(0, (tasks.phase == FROM_PARTS).where(tasks.splits, 0)):
            reduction.add_to_totals(
                [each + (group * tasks.splits + number) * tasks.width for each in parts], used
            )
        with k.when(tasks.phase == TO_PARTS):
            for span in k.spans(used, reduction.lanes, wide=False):
                _store(
                    [each + item * tasks.width for each in parts], span, _load(reduction.totals, span.whole)
                )
        with k.when(tasks.phase != TO_PARTS):
            reduction.finish(target, used, scaled, result, index, scatters)
