"""Two runs as one table of a report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tilewright.engine.results.cases import ResultCase
from tilewright.engine.results.compare import DEFAULT_THRESHOLD, REGRESSIONS, Change, compare, paired, summary
from tilewright.engine.results.read import Results


@dataclass(frozen=True)
class SideBySide:
    """Runs A and B. Each row is a change with its two cases, and regressions come first."""

    old: Results
    new: Results
    rows: list[tuple[Change, ResultCase | None, ResultCase | None]]
    summary: str
    threshold: float

    @property
    def devices(self) -> list[str]:
        return list(dict.fromkeys(case.device for case in (*self.old.cases, *self.new.cases)))


def side_by_side(old: Results, new: Results, threshold: float) -> SideBySide:
    changes = compare(old, new, threshold)
    pairs = paired(old, new)
    changes.sort(key=lambda change: (change.verdict not in REGRESSIONS, change.verdict != "faster"))
    rows = [(change, *pairs[change.name]) for change in changes]
    return SideBySide(old, new, rows, summary(changes), threshold)


def repeated_runs(files: Sequence[Results]) -> Iterator[SideBySide]:
    """Each later run of a device, beside the first of its kind that has a case in common with it."""
    earlier: dict[tuple[str, str], list[Results]] = {}
    for results in files:
        if results.kind == "build":
            continue
        for device in dict.fromkeys(case.device for case in results.cases):
            run = replace(results, cases=[case for case in results.cases if case.device == device])
            runs = earlier.setdefault((results.kind, device), [])
            for first in runs:
                if any(all(pair) for pair in paired(first, run).values()):
                    yield side_by_side(first, run, DEFAULT_THRESHOLD)
                    break
            runs.append(run)
