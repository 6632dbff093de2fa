"""The make targets of CK's workflow: one for each instance, and some for groups of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tilewright.engine.space import Candidate


def _groups_of(family: str, candidate: Candidate) -> Iterator[str]:
    assert candidate.instance is not None
    yield f"{family}_all"
    for workload in candidate.workloads:
        # A name's own spelling, such as CK's fp8, comes first.
        dtype = candidate.instance.config.get("dtype") or workload.problem.input.dtype.name
        yield f"{family}_{dtype}"
        if op := workload.entry.get("op"):
            yield from (f"{family}_{op}", f"{family}_{dtype}_{op}")
        if spatial := workload.entry.get("spatial"):
            yield f"{family}{len(spatial)}d"


def make_targets(family: str, candidates: Sequence[Candidate]) -> dict[str, set[str]]:
    """Each target's instances."""
    targets = defaultdict(set)
    for candidate in candidates:
        for name in (candidate.name, *_groups_of(family, candidate)):
            targets[f"benchmark_{name}"].add(candidate.name)
    return dict(targets)
