"""Emit all of a reduction's reducers together, each by the code of its kind.

Here a partial result is the fields of every reducer's, in one flat tuple.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator

from tilewright.backends.cpu.elements import decode, mean
from tilewright.backends.cpu.kernel import KernelBuilder, Partial
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.reduce.cpu.kinds import CpuReducer, cpu_reducer
from tilewright.ops.reduce.cpu.reduction import CpuReduction, element_type
from tilewright.ops.reduce.definitions import Result


def _shuffled(part: Partial, order: range) -> Partial:
    return tuple(field.shuffle(order) for field in part)


def _neighbours(part: Partial, length: int) -> list[Partial]:
    """Deinterleave rows of `length` lanes for one step of merging: in pairs, or an odd number at once."""
    ways = 2 if length % 2 == 0 else length
    return [_shuffled(part, range(first, part[0].lanes, ways)) for first in range(ways)]


class PartEmitter:
    """Emits the code that makes, merges and finishes partial results. `kinds` are their fields' types."""

    def __init__(self, k: KernelBuilder, reduction: CpuReduction) -> None:
        self.k = k
        self.dtype = reduction.source
        self.position_type = reduction.position_type
        self.kinds = [dtype.name for dtype in reduction.part_types]
        self._reducers = [cpu_reducer(reducer) for reducer in reduction.reducers]
        ends = itertools.accumulate(len(reduction.field_types(each)) for each in reduction.reducers)
        self._places = [slice(first, end) for first, end in itertools.pairwise((0, *ends))]

    def _each(self) -> Iterator[tuple[CpuReducer, slice]]:
        """Each reducer, with the place of its fields."""
        return zip(self._reducers, self._places, strict=True)

    def empty(self, lanes: int) -> Partial:
        """The partial result of no elements."""
        fields = []
        for code, own in self._each():
            for value, kind in itertools.zip_longest(code.empty, self.kinds[own], fillvalue=0):
                fields.append(self.k.constant(value, str(kind), lanes))
        return tuple(fields)

    def as_partial(self, raw: Value, position: Value) -> Partial:
        """Stored elements as partial results of one element each."""
        part: Partial = ()
        for code in self._reducers:
            part += code.as_partial(decode(self.k, raw, self.dtype, element_type(code.reducer).name))
        if self.position_type:
            part += (position.to(self.position_type).broadcast(raw.lanes),)
        return part

    def add(self, earlier: Partial, element: Partial) -> Partial:
        """Merge in the partial result of at most one element, which comes later."""
        return tuple(field for code, own in self._each() for field in code.add(earlier[own], element[own]))

    def merge(self, a: Partial, b: Partial, *, ordered: bool) -> Partial:
        """Merge two partial results. `ordered` says that all of b's elements come after all of a's."""
        return tuple(
            field for code, own in self._each() for field in code.merge(a[own], b[own], ordered=ordered)
        )

    def merge_halves(self, part: Partial, lanes: int) -> Partial:
        """Merge a vector's upper half into its lower half, until `lanes` lanes are left."""
        while (half := part[0].lanes // 2) >= lanes:
            low = _shuffled(part, range(half))
            high = _shuffled(part, range(half, 2 * half))
            part = self.merge(low, high, ordered=False)
        return part

    def merge_rows(self, part: Partial, rows: int, *, ordered: bool) -> Partial:
        """Reduce a vector that holds `rows` rows, end to end, to one lane for each row."""
        while (length := part[0].lanes // rows) > 1:
            part, *others = _neighbours(part, length)
            for other in others:
                part = self.merge(part, other, ordered=ordered)
        return part

    def reduce_rows(self, raw: Value, positions: Value, length: int) -> Partial:
        """Like `merge_rows`, for stored elements in rows of `length`."""
        if self.dtype.itemsize == 2:  # 16-bit lanes are slow to shuffle, so widen them first
            parts = _neighbours(self.as_partial(raw, positions), length)
        else:  # shuffle each element once, not once for each field
            parts = [self.as_partial(*each) for each in _neighbours((raw, positions), length)]
        return self.merge_rows(functools.reduce(self.add, parts), raw.lanes // length, ordered=True)

    def _total(self, part: Partial, reducer: int) -> Value:
        return self._reducers[reducer].total(part[self._places[reducer]])

    def finish(self, part: Partial, count: Value, result: Result) -> Value:
        """One op's value for `count` terms, in its accumulator's type, before alpha and beta."""
        value = self._total(part, result.reducer)
        if result.divides:
            if result.counter is not None:
                count = self._total(part, result.counter)
            if result.correction != 0:
                count = count.to(value.kind) - result.correction
                count = (count > 0).where(count, math.nan)
            value = mean(value, count)
        if result.takes_root:
            value = value.apply("sqrt")
        return value.to(result.accumulator.name)
