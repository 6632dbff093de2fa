"""Expand a config into instances, each with its problems or with the rule that rejects it."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError, TilewrightError
from tilewright.core.instance import Instance
from tilewright.core.op import Entry, Op
from tilewright.engine.config import Section, Space, default_document, with_types_and_ops
from tilewright.engine.workloads import Workload, make_workload


@dataclass(frozen=True)
class Candidate:
    """One point of a space: an instance with the problems that it is built for, or why it is rejected."""

    name: str
    instance: Instance | None
    workloads: tuple[Workload, ...] = ()
    rejection: str | None = None


class Matcher:
    """Pairs instances with problems, reading each problem once."""

    def __init__(self, op: Op, dtypes: Sequence[str], ops: Sequence[str], device: Device) -> None:
        self._op = op
        self._dtypes = dtypes
        self._ops = ops
        self._device = device
        self._workloads: dict[str, Workload] = {}

    def workloads(self, instance: Instance, entries: Sequence[Entry]) -> list[Workload]:
        """The problems that the instance is meant for. It may still be unable to run one."""
        found = {}
        for entry in entries:
            completed = instance.complete(entry, self._device)
            if completed is None:
                continue
            for typed in with_types_and_ops(self._op, completed, self._dtypes, self._ops):
                key = json.dumps(typed, sort_keys=True)
                if key not in self._workloads:
                    self._workloads[key] = make_workload(self._op, typed)
                found[key] = self._workloads[key]
        return list(found.values())


def _candidate(
    section: Section, knobs: dict[str, Any], matcher: Matcher, entries: Sequence[Entry], device: Device
) -> Candidate:
    try:
        instance = section.variant(**knobs)
    except ArgumentError as error:
        spelled = ",".join(f"{name}={json.dumps(value)}" for name, value in knobs.items())
        return Candidate(f"{section.variant.variant}({spelled})", None, rejection=str(error))
    try:
        workloads = matcher.workloads(
            instance, [instance.sample_problem] if instance.sample_problem else entries
        )
    except TilewrightError as error:  # its own traits contradict each other
        return Candidate(instance.name, instance, rejection=str(error))
    if not workloads:
        is_for_device = instance.backend == device.backend
        return Candidate(
            instance.name, instance, (), None if is_for_device else "it is for the other back end"
        )
    reasons = [instance.why_not(workload.problem, device) for workload in workloads]
    supported = tuple(workload for workload, reason in zip(workloads, reasons, strict=True) if not reason)
    return Candidate(instance.name, instance, supported, None if supported else reasons[0])


def require_problems(op: Op, candidate: Candidate) -> None:
    """Refuse a candidate that can be listed, but has no problem to be built for or run on."""
    if not candidate.workloads:
        raise ArgumentError(
            f"there is no problem for {candidate.name}; list some under 'problems' in a --config, "
            f"or give {op.name} sample_workloads"
        )


def expand(space: Space, device: Device) -> list[Candidate]:
    """Every point of the space, rejected ones too."""
    matcher = Matcher(space.op, space.dtypes, space.ops, device)
    entries = space.problems or default_document(space.op).get("problems", [])
    candidates: dict[str, Candidate] = {}
    for section in space.sections:
        for values in itertools.product(*section.knobs.values()):
            candidate = _candidate(
                section, dict(zip(section.knobs, values, strict=True)), matcher, entries, device
            )
            if candidates.setdefault(candidate.name, candidate).instance != candidate.instance:
                raise ArgumentError(f"{space.path} gives {candidate.name} two sets of knobs; keep one")
    return list(candidates.values())
