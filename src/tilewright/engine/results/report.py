"""Results as one HTML page that loads nothing else."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from tilewright._version import __version__
from tilewright.engine.results.cases import ResultCase
from tilewright.engine.results.plot import register_plot
from tilewright.engine.results.read import Results
from tilewright.engine.results.side_by_side import SideBySide


@dataclass(frozen=True)
class Effect:
    """How fast the instances with one value of a knob are, as shares of the best speed with any value."""

    value: Any
    runs: int
    best: float
    median: float


def _grouped(cases: Iterable[ResultCase], key: Callable[[ResultCase], Any]) -> dict[Any, list[ResultCase]]:
    groups = defaultdict(list)
    for case in cases:
        groups[key(case)].append(case)
    return dict(groups)


def _times(cases: Iterable[ResultCase]) -> list[float]:
    return [case.seconds for case in cases if case.seconds]


def _effects(cases: Sequence[ResultCase], knob: str) -> list[Effect]:
    """The effect of each value of a knob, as geometric means over the problems that have several."""
    shares: dict[Any, list[list[float]]] = defaultdict(list)
    with_knob = [case for case in cases if knob in case.knobs]
    for rivals in _grouped(with_knob, lambda case: case.problem).values():
        by_value = _grouped(rivals, lambda case: case.knobs[knob])
        if len(by_value) == 1:
            continue
        best = min(_times(rivals))
        for value, group in by_value.items():
            shares[value].append([best / seconds for seconds in _times(group)])
    return [
        Effect(
            value,
            sum(map(len, shares[value])),
            *(statistics.geometric_mean(map(pick, shares[value])) for pick in (max, statistics.median)),
        )
        for value in sorted(shares, key=lambda value: (isinstance(value, str), value))
    ]


def knob_effects(cases: Sequence[ResultCase]) -> dict[str, list[Effect]]:
    """The effects of the choice of a variant, and of each variant's own knobs, among timed cases."""
    found = {"variant": _effects(cases, "variant")}
    for variant, group in _grouped(cases, lambda case: case.knobs.get("variant")).items():
        for knob in dict.fromkeys(knob for case in group for knob in case.knobs):
            found[f"{variant}: {knob}"] = _effects(group, knob)
    return {title: effects for title, effects in found.items() if effects}


def _family(case: ResultCase) -> str:
    family = str(case.workload.get("family", ""))
    return f"{family}, forward and backward" if case.workload.get("gradient") else family


def _section(results: Results, device: str, cases: Sequence[ResultCase]) -> dict[str, Any]:
    timed = [case for case in cases if case.seconds]
    by_problem = _grouped(timed, lambda case: case.problem)
    rankings = [sorted(group, key=lambda case: case.seconds or 0) for group in by_problem.values()]
    skips = [(peer, why, case) for case in cases for peer, why in case.skipped_peers.items()]
    skips += [(case.instance, case.message, case) for case in cases if case.status == "unsupported"]
    left_out = defaultdict(list)
    for who, why, case in skips:
        left_out[who, why].append(case.problem)
    return {
        "results": results,
        "device": device,
        "cases": cases,
        "timed": timed,
        "families": _grouped(timed, _family),
        "untimed": [case for case in cases if case.status == "ok" and not case.seconds],
        "rankings": rankings,
        "plots": list(filter(None, map(register_plot, rankings))),
        "effects": knob_effects(timed),
        "failures": [case for case in cases if case.failed],
        "left_out": left_out,
    }


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f} µs" if seconds < 0.01 else f"{seconds * 1e3:,.1f} ms"


def _share(cases: Sequence[ResultCase]) -> float:
    return statistics.geometric_mean((case.copy_seconds or 0) / (case.seconds or 0) for case in cases)


def _lead(cases: Sequence[ResultCase]) -> float | None:
    leads = [min(case.peers.values()) / case.seconds for case in cases if case.peers and case.seconds]
    return statistics.geometric_mean(leads) if leads else None


def page(files: Sequence[Results], comparisons: Sequence[SideBySide], title: str) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"duration": duration, "share": _share, "lead": _lead}
    sections = [
        _section(results, device, cases)
        for results in files
        for device, cases in _grouped(results.cases, lambda case: case.device).items()
    ]
    template = environment.get_template("report.html")
    return template.render(title=title, comparisons=comparisons, sections=sections, version=__version__)
