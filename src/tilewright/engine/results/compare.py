"""Say of each case in two results whether it got faster or slower."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tilewright.core.errors import ArgumentError
from tilewright.engine.results.cases import Case
from tilewright.engine.results.read import Results

REGRESSIONS = ("slower", "broken")
_LABELS = ("name", "_comment")


@dataclass(frozen=True)
class Change:
    """`ratio` is the new time over the old one. Within `margin` of 1, it is noise."""

    name: str
    verdict: str
    before: float | None = None
    after: float | None = None
    ratio: float | None = None
    margin: float | None = None


def _by_name(results: Results, with_device: bool) -> dict[str, Case]:
    """A bench times the plain call, whichever instance that runs."""
    named = {}
    for case in results.cases:
        name = f"{case.problem}: {case.instance}" if results.kind == "sweep" else case.problem
        named[f"{name} on {case.device}" if with_device else name] = case
    return named


def _change(name: str, old: Case | None, new: Case | None, threshold: float) -> Change:
    before, after = (case.seconds if case else None for case in (old, new))
    if old is None or new is None:
        return Change(name, "missing" if old else "broken" if new and new.failed else "new", before, after)
    works = [
        {key: value for key, value in case.workload.items() if key not in _LABELS} for case in (old, new)
    ]
    if works[0] != works[1]:
        return Change(name, "broken" if new.failed else "other workload", before, after)
    if old.status == "ok" and new.status != "ok":
        return Change(name, "broken", before)
    if before is None or after is None:
        still = "still failing" if old.failed else "broken"
        return Change(name, still if new.failed else "fixed" if old.failed else "not timed", before, after)
    ratio, margin = after / before, max(threshold, math.hypot(old.noise, new.noise))
    verdict = "slower" if ratio > 1 + margin else "faster" if 1 / ratio > 1 + margin else "within noise"
    return Change(name, verdict, before, after, ratio, margin)


def compare(old: Results, new: Results, threshold: float) -> list[Change]:
    """`threshold` is the least change that counts, as a fraction."""
    if old.kind != new.kind:
        raise ArgumentError(
            f"{old.path} has {old.kind} results and {new.path} {new.kind} results; pass two alike"
        )
    with_device = any(len({case.device for case in each.cases}) > 1 for each in (old, new))
    olds, news = _by_name(old, with_device), _by_name(new, with_device)
    if olds.keys().isdisjoint(news):
        raise ArgumentError(f"{old.path} and {new.path} have no case in common")
    return [_change(name, olds.get(name), news.get(name), threshold) for name in olds | news]
