"""How a window grows along one axis, in a number of steps that is logarithmic in its length."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from tilewright.core.integers import ceil_div

MAX_READS = 5  # the most partial results that one step merges
_STEP_COST = 2  # storing a step's result, in reads


class Growth(NamedTuple):
    """One step to a window of `length` taps.

    It merges shorter windows that start at `shifts`, and single taps at `taps`.
    """

    length: int
    shorter: int
    shifts: tuple[int, ...]
    taps: tuple[int, ...] = ()


def overlapping(length: int, shorter: int) -> Growth:
    """The step that covers a window with as few shorter ones as can be. The last two may overlap."""
    shifts = tuple(min(at * shorter, length - shorter) for at in range(ceil_div(length, shorter)))
    return Growth(length, shorter, shifts)


def _disjoint(length: int, parts: int) -> Growth:
    shorter = length // parts
    return Growth(
        length, shorter, tuple(range(0, parts * shorter, shorter)), tuple(range(parts * shorter, length))
    )


@cache
def plan_growth(length: int, may_overlap: bool) -> tuple[Growth, ...]:
    """The cheapest steps from one tap to `length`. In a sum, no tap may count twice."""
    if length == 1:
        return ()
    counts = range(2, min(length, MAX_READS) + 1)
    if may_overlap:
        last_steps = [overlapping(length, ceil_div(length, parts)) for parts in counts]
    else:
        last_steps = [_disjoint(length, parts) for parts in counts if parts + length % parts <= MAX_READS]
    plans = [(*plan_growth(step.shorter, may_overlap), step) for step in last_steps]
    return min(plans, key=lambda plan: sum(_STEP_COST + len(step.shifts + step.taps) for step in plan))
