"""Merge plans: straight-line programs that reduce several overlapping windows along one axis.

Windows that overlap share a pivot. Each is then a suffix of what lies before the pivot, merged with a
prefix of what lies after it (van Herk; Gil and Werman), so its cost hardly grows with its length.
Nothing is subtracted and taps stay in order: an inf or NaN reaches only its own windows, and ties hold.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True, repr=False)
class MergePlan:
    """A list of merges over numbered slots. The first slots hold the segments, and each merge fills the next.

    Segment i is `lengths[i]` taps from `offsets[i]` on. Merge i joins the slots `earlier[i]` and `later[i]`,
    of which the earlier has `shifts[i]` taps. `results` has each window's slot.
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
        """The distance from each segment to the next. Stepping by these takes the fewest instructions."""
        return (*(after - before for before, after in itertools.pairwise(self.offsets)), 0)


@cache
def plan_merges(
    window: int, stride: int, dilation: int, outputs: int, *, long_segments: bool = False
) -> MergePlan:
    """The plan for `outputs` neighbouring windows.

    A segment is one tap. With `long_segments`, it is all the neighbouring taps that serve the same windows.
    """
    span = window * dilation
    starts = [output * stride for output in range(outputs)]
    edges = sorted({*starts, *(start + span for start in starts)})

    def cuts_of(start: int) -> list[int]:
        if not long_segments:
            return list(range(start, start + span + 1, dilation))
        # A window shares taps only with those that start a whole number of dilations away.
        return [edge for edge in edges if start <= edge <= start + span and (edge - start) % dilation == 0]

    cuts = {start: cuts_of(start) for start in starts}
    segments = sorted({pair for points in cuts.values() for pair in itertools.pairwise(points)})
    slots = {segment: slot for slot, segment in enumerate(segments)}
    merges: list[tuple[int, int, int]] = []

    def merge(first: int, middle: int, end: int) -> None:
        if first < middle < end and (first, end) not in slots:
            slots[first, end] = len(segments) + len(merges)
            merges.append((slots[first, middle], slots[middle, end], (middle - first) // dilation))

    pivots: dict[int, int] = {}
    for start, points in cuts.items():
        if pivots.get(start % dilation, start) <= start:  # the window is past the last pivot
            pivots[start % dilation] = start + span
        pivot = pivots[start % dilation]
        for first, middle in reversed(list(itertools.pairwise(p for p in points if p <= pivot))):
            merge(first, middle, pivot)
        for middle, end in itertools.pairwise(p for p in points if p >= pivot):
            merge(pivot, middle, end)
        merge(start, pivot, start + span)
    earlier, later, shifts = zip(*merges, strict=True) if merges else ((), (), ())
    return MergePlan(
        label=f"k{window}s{stride}d{dilation}t{outputs}{'r' if long_segments else ''}",
        offsets=tuple(first for first, _ in segments),
        lengths=tuple((end - first) // dilation for first, end in segments),
        earlier=earlier,
        later=later,
        shifts=shifts,
        results=tuple(slots[start, start + span] for start in starts),
    )
