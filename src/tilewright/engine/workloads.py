"""Read a suite of workloads."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.core.arguments import as_choice, as_flag, check_input_shape
from tilewright.core.errors import ArgumentError, TilewrightError, show
from tilewright.core.files import as_object, check_version, read_json
from tilewright.core.op import Op, Options
from tilewright.core.problem import Problem

FORMAT_VERSION = 1
SUITES = Path(__file__).parent.parent / "suites"


@dataclass(frozen=True)
class Workload:
    """With "gradient" in its entry, `steps` are the forward as training runs it, and the backward."""

    name: str
    op: Op
    options: Options
    problem: Problem
    entry: Mapping[str, Any]
    steps: tuple[Workload, ...] = ()


def _label(entry: Mapping[str, Any]) -> str:
    def word(key: str, value: Any) -> str:
        return str(value) if key in ("op", "dtype") else f"{key}={json.dumps(value, separators=(',', ':'))}"

    keys = sorted(entry, key=lambda key: (key not in ("op", "dtype"), key))
    return " ".join(word(key, entry[key]) for key in keys).replace('"', "")


def make_workload(op: Op, entry: Mapping[str, Any]) -> Workload:
    """Its name says all that the entry does, after the entry's own name if it has one."""
    facts = {key: entry[key] for key in entry if key not in ("name", "family", "_comment")}
    name = f"{entry['name']} ({_label(facts)})" if "name" in entry else _label(facts)
    with_gradient = as_flag("gradient", facts.pop("gradient", False))
    inputs, options = op.read_workload(facts)
    for view in inputs:
        check_input_shape(view.shape)
    problem = op.describe(inputs, options)
    if not with_gradient:
        return Workload(name, op, options, problem, entry)
    if op.backward is None:
        raise ArgumentError(f"the gradient of {op.name} is no op of its own; leave 'gradient' out")
    training = op.for_training(problem, options) if op.for_training else options
    forward = Workload(name, op, training, op.describe(inputs, training), entry)
    return Workload(name, op, options, forward.problem, entry, (forward, make_workload(op.backward, facts)))


def _read_entry(entry: Any, ops: Mapping[str, Op]) -> Workload:
    as_object(entry, "name", "family")
    if not isinstance(entry["name"], str):
        raise ArgumentError(f"name={show(entry['name'])} is not a string")
    op = ops[as_choice("family", entry["family"], ops)]
    return dataclasses.replace(make_workload(op, entry), name=entry["name"])


def read_workloads(path: Path, ops: Mapping[str, Op]) -> list[Workload]:
    """Every entry is checked before any runs. A bare list counts as format version 1."""
    document = read_json(path)
    if isinstance(document, dict) and "workloads" in document:
        check_version(path, document.get("format_version", 1), FORMAT_VERSION)
        document = document["workloads"]
    if not isinstance(document, list) or not document:
        raise ArgumentError(f"{path} holds no workloads; it should be a JSON list of objects")
    workloads: dict[str, Workload] = {}
    for number, entry in enumerate(document, 1):
        try:
            workload = _read_entry(entry, ops)
            if workloads.setdefault(workload.name, workload) is not workload:
                raise ArgumentError("an earlier workload has the same name")
        except TilewrightError as error:
            name = f" ({show(entry['name'])})" if isinstance(entry, dict) and "name" in entry else ""
            raise ArgumentError(f"{path}, workload {number}{name}: {error}") from None
    return list(workloads.values())
