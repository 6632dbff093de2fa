"""Say of each case in two results whether it got faster or slower."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.core.errors import ArgumentError
from tilewright.engine.results.cases import ResultCase
from tilewright.engine.results.read import Results

DEFAULT_THRESHOLD = 0.05
REGRESSIONS = ("slower", "broken")
_LABELS = ("name", "_comment")


@dataclass(frozen=True)
class Change:
    """How one case changed. `ratio` is the new time over the old one. Within `margin` of 1, it is noise."""

    name: str
    verdict: str
    before: float | None = None
    after: float | None = None
    ratio: float | None = None
    margin: float | None = None


def _by_name(results: Results, with_device: bool) -> dict[str, ResultCase]:
    """The cases by the names that pair them. A bench times the plain call, so its names lack the instance."""
    named = {}
    for case in results.cases:
        name = f"{case.problem}: {case.instance}" if results.kind == "sweep" else case.problem
        named[f"{name} on {case.device}" if with_device else name] = case
    return named


def _work(case: ResultCase) -> dict[str, object]:
    return {key: value for key, value in case.workload.items() if key not in _LABELS}


def _untimed_verdict(old: ResultCase, new: ResultCase) -> str:
    if new.failed:
        return "still failing" if old.failed else "broken"
    return "fixed" if old.failed else "not timed"


def _change(name: str, old: ResultCase | None, new: ResultCase | None, threshold: float) -> Change:
    before, after = (case.seconds if case else None for case in (old, new))
    if new is None:
        return Change(name, "missing", before)
    if old is None:
        return Change(name, "broken" if new.failed else "new", after=after)
    if _work(old) != _work(new):
        return Change(name, "broken" if new.failed else "other workload", before, after)
    if old.status == "ok" and new.status != "ok":
        return Change(name, "broken", before)
    if before is None or after is None:
        return Change(name, _untimed_verdict(old, new), before, after)
    ratio = after / before
    margin = max(threshold, math.hypot(old.noise, new.noise))
    if ratio > 1 + margin:
        verdict = "slower"
    elif 1 / ratio > 1 + margin:
        verdict = "faster"
    else:
        verdict = "within noise"
    return Change(name, verdict, before, after, ratio, margin)


def paired(old: Results, new: Results) -> dict[str, tuple[ResultCase | None, ResultCase | None]]:
    """The two results' cases side by side, by name."""
    with_device = any(len({case.device for case in each.cases}) > 1 for each in (old, new))
    olds = _by_name(old, with_device)
    news = _by_name(new, with_device)
    return {name: (olds.get(name), news.get(name)) for name in olds | news}


def compare(old: Results, new: Results, threshold: float) -> list[Change]:
    """The change of each case. `threshold` is the smallest that counts, as a fraction."""
    if old.kind != new.kind:
        raise ArgumentError(
            f"{old.path} has {old.kind} results and {new.path} {new.kind} results; pass two alike"
        )
    pairs = paired(old, new)
    if not any(all(pair) for pair in pairs.values()):
        raise ArgumentError(f"{old.path} and {new.path} have no case in common")
    return [_change(name, *pair, threshold) for name, pair in pairs.items()]


def summary(changes: Sequence[Change]) -> str:
    """The count of each verdict, and the mean change in time."""
    counts = [f"{count} {verdict}" for verdict, count in Counter(each.verdict for each in changes).items()]
    ratios = [each.ratio for each in changes if each.ratio]
    mean = f"; time {statistics.geometric_mean(ratios) - 1:+.1%} (geometric mean)" if ratios else ""
    return ", ".join(counts) + mean
