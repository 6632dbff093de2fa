"""Straight-line programs that reduce several overlapping windows along one axis.

Windows that overlap share a pivot. Each is then a suffix of what lies before the pivot, merged with a
prefix of what lies after it (van Herk; Gil and Werman), so its cost hardly grows with its length.
Nothing is subtracted and taps stay in order: an inf or NaN reaches only its own windows, and ties hold.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True, repr=False)
class Sweep:
    """Slots 0, 1, ... hold the runs, and each merge fills the next slot.

    A run is `lengths[i]` taps from `offsets[i]` on. A merge is (earlier slot, later slot, taps in the
    earlier one). `results` has each window's slot.
    """

    label: str
    offsets: tuple[int, ...]
    lengths: tuple[int, ...]
    earlier: tuple[int, ...]
    later: tuple[int, ...]
    shifts: tuple[int, ...]
    results: tuple[int, ...]

    def __repr__(self) -> str:
        return self.label

    @property
    def gaps(self) -> tuple[int, ...]:
        """From each run's first tap to the next's. Stepping by these takes the fewest instructions."""
        return (*(after - before for before, after in itertools.pairwise(self.offsets)), 0)


@cache
def plan_sweep(window: int, stride: int, dilation: int, outputs: int, *, long_runs: bool = False) -> Sweep:
    """With `long_runs`, neighbouring taps that serve the same windows make one run; else each tap does."""
    span = window * dilation
    starts = [output * stride for output in range(outputs)]
    edges = sorted({*starts, *(start + span for start in starts)})
    # Taps meet only those of windows that start a whole number of dilations away.
    cuts = {
        start: [edge for edge in edges if start <= edge <= start + span and (edge - start) % dilation == 0]
        if long_runs
        else list(range(start, start + span + 1, dilation))
        for start in starts
    }
    runs = sorted({pair for points in cuts.values() for pair in itertools.pairwise(points)})
    slots = {run: slot for slot, run in enumerate(runs)}
    merges: list[tuple[int, int, int]] = []

    def merge(first: int, middle: int, end: int) -> None:
        if first < middle < end and (first, end) not in slots:
            slots[first, end] = len(runs) + len(merges)
            merges.append((slots[first, middle], slots[middle, end], (middle - first) // dilation))

    pivots: dict[int, int] = {}
    for start, points in cuts.items():
        if pivots.get(start % dilation, start) <= start:
            pivots[start % dilation] = start + span
        pivot = pivots[start % dilation]
        for first, middle in reversed(list(itertools.pairwise(p for p in points if p <= pivot))):
            merge(first, middle, pivot)
        for middle, end in itertools.pairwise(p for p in points if p >= pivot):
            merge(pivot, middle, end)
        merge(start, pivot, start + span)
    earlier, later, shifts = zip(*merges, strict=True) if merges else ((), (), ())
    return Sweep(
        f"k{window}s{stride}d{dilation}t{outputs}{'r' * long_runs}",
        offsets=tuple(first for first, _ in runs),
        lengths=tuple((end - first) // dilation for first, end in runs),
        earlier=earlier,
        later=later,
        shifts=shifts,
        results=tuple(slots[start, start + span] for start in starts),
    )
