"""The points and axes of a plot of time against registers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.engine.results.cases import ResultCase

_MAX_INTERVALS = 5


@dataclass(frozen=True)
class RegisterPlot:
    """One problem's instances. Every position is a share of its axis, and both axes start at 0.

    A point is (x, y, case), and the fastest is last so that it is drawn on top. A tick is (position, value).
    """

    points: list[tuple[float, float, ResultCase]]
    x_ticks: list[tuple[float, float]]
    y_ticks: list[tuple[float, float]]
    unit: str


def _ticks(highest: float) -> list[tuple[float, float]]:
    """Ticks from 0 to at least `highest`, in steps of 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(highest / _MAX_INTERVALS))
    step = next(power * each for each in (1, 2, 5, 10, 20) if power * each * _MAX_INTERVALS >= highest)
    count = math.ceil(highest / step)
    return [(number / count, number * step) for number in range(count + 1)]


def register_plot(ranking: Sequence[ResultCase]) -> RegisterPlot | None:
    """The plot of cases that are sorted by time, or None if none has a register count."""
    known = [
        (case.resources.registers, case.seconds, case) for case in ranking if case.resources and case.seconds
    ]
    if not known:
        return None
    slowest = known[-1][1]
    scale, unit = (1e6, "µs") if slowest < 0.01 else (1e3, "ms")
    x_ticks = _ticks(max(_MAX_INTERVALS, *(registers for registers, _, _ in known)))
    y_ticks = _ticks(slowest * scale)
    x_end = x_ticks[-1][1]
    y_end = y_ticks[-1][1]
    points = [
        (registers / x_end, seconds * scale / y_end, case) for registers, seconds, case in reversed(known)
    ]
    return RegisterPlot(points, x_ticks, y_ticks, unit)
