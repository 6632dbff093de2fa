"""Read a suite of workloads."""

from __future__ import annotations

import dataclasses
import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.core.arguments import as_choice, as_flag, as_shape, check_input_shape
from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import ArgumentError, IgnoredWarning, TilewrightError, show, suggest
from tilewright.core.files import as_object, check_keys, check_version, read_json
from tilewright.core.op import Entry, Op, Options
from tilewright.core.operands import Operands
from tilewright.core.problem import Problem
from tilewright.core.views import View

FORMAT_VERSION = 1
_FILE_KEYS = ("format_version", "workloads", "description", "_comment", "$schema")
SUITES = Path(__file__).parent.parent / "suites"


@dataclass(frozen=True)
class Workload:
    """A named problem, read from an entry.

    If the entry has "gradient", `steps` are the forward pass as training runs it, and the backward pass.
    """

    name: str
    op: Op
    options: Options
    problem: Problem
    entry: Entry
    steps: tuple[Workload, ...] = ()


def _label(entry: Entry) -> str:
    def word(key: str, value: Any) -> str:
        return str(value) if key in ("op", "dtype") else f"{key}={json.dumps(value, separators=(',', ':'))}"

    keys = sorted(entry, key=lambda key: (key not in ("op", "dtype"), key))
    return " ".join(word(key, entry[key]) for key in keys).replace('"', "")


def _read_input(name: str, value: Any, dtype: Any) -> View:
    """An input is its shape, or an object with its shape and a type of its own."""
    if isinstance(value, dict):
        check_keys(value, ("shape",), ("dtype",))
        return View.dense(
            as_shape(name, value["shape"]), as_dtype(f"{name}.dtype", value.get("dtype", dtype))
        )
    return View.dense(as_shape(name, value), as_dtype("dtype", dtype))


def _read_by_names(op: Op, entry: Entry) -> tuple[Operands, Options]:
    """The reader of an op that has none of its own. An entry's keys are "dtype", inputs and options."""
    fields = dataclasses.fields(op.options_type)
    names = [field.name for field in fields]
    required = [
        field.name for field in fields if field.default is field.default_factory is dataclasses.MISSING
    ]
    check_keys(entry, ("dtype", op.inputs[0], *required), (*op.inputs[1:], *names))
    views = {name: _read_input(name, entry[name], entry["dtype"]) for name in op.inputs if name in entry}
    return Operands(views), op.options_type(**{name: entry[name] for name in names if name in entry})


def make_workload(op: Op, entry: Entry) -> Workload:
    """Read and check one entry. The workload's name spells out the entry, after any name of its own."""
    facts = {key: entry[key] for key in entry if key not in ("name", "family", "_comment")}
    name = f"{entry['name']} ({_label(facts)})" if "name" in entry else _label(facts)
    with_gradient = as_flag("gradient", facts.pop("gradient", False))
    inputs, options = op.read_workload(facts) if op.read_workload else _read_by_names(op, facts)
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
    """Read a workloads file, and check every entry. A bare list counts as format version 1."""
    document = read_json(path)
    if isinstance(document, dict) and "workloads" in document:
        check_version(path, document.get("format_version", 1), FORMAT_VERSION)
        for key in document:
            if key not in _FILE_KEYS:
                message = f"{path}: the key {key!r} is unknown, and is ignored; {suggest(key, _FILE_KEYS)}"
                warnings.warn(message, IgnoredWarning, stacklevel=1)
        document = document["workloads"]
    if isinstance(document, dict) and not document.keys().isdisjoint(("tile_config", "block_config")):
        raise ArgumentError(
            f"{path} holds no workloads; it is a config, which `list`, `build` and `sweep` take as --config"
        )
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
