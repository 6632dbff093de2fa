"""Loops over short arrays in scratch memory, and over their runs: sets of adjacent elements of one length."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import TYPES, Value


def sum_lanes(vector: Value) -> Value:
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = vector.shuffle(range(half)) + vector.shuffle(range(half, 2 * half))
    return vector.like(vector.builder.extract_element(vector.code, TYPES["int32"](0)))


def masked_spans(k: KernelBuilder, count: Value, lanes: int) -> Iterator[Span]:
    """A vector loop whose body is emitted only once, so that it compiles quickly."""
    for at in k.loop(0, count, lanes):
        yield Span(at, lanes, (count - at).minimum(lanes))


def sum_runs(k: KernelBuilder, arrays: Sequence[CpuPointer], runs: Value, length: Value) -> None:
    """In place, make element i of each array the sum of its run i."""
    kind = arrays[0].kind
    lanes = k.lanes(kind)
    with k.when(length > 1):
        for run in k.loop(0, runs):
            totals = Variable(*(k.constant(0, kind, lanes) for _ in arrays))
            for span in k.spans(length, lanes, unroll=False):
                terms = ((array + run * length).load(span) for array in arrays)
                totals.set(*(total + term for total, term in zip(totals.get(), terms, strict=True)))
            for array, total in zip(arrays, totals.get(), strict=True):
                array[run] = sum_lanes(total)


def fill_runs(k: KernelBuilder, arrays: Sequence[CpuPointer], runs: Value, length: Value) -> None:
    """In place, fill run i of each array with its element i."""
    with k.when(length > 1):
        for from_end in k.loop(0, runs):
            run = runs - 1 - from_end
            values = [array[run] for array in arrays]
            for span in k.spans(length, k.lanes(arrays[0].kind), unroll=False):
                for array, value in zip(arrays, values, strict=True):
                    (array + run * length).store(span, value)
