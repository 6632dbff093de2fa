"""Expand a config file into instances, each with its problems or with the rule that rejects it."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.core.arguments import as_choice, as_int
from tilewright.core.device import Device
from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import ArgumentError, TilewrightError, show
from tilewright.core.files import as_object, check_keys, check_version, read_json
from tilewright.core.instance import Instance
from tilewright.core.op import Op
from tilewright.engine.workloads import Workload, make_workload

FORMAT_VERSION = 1
MAX_PAIRS = 100_000  # of an instance and a problem
DEFAULT_CONFIG = "default_config.json"
NOTES = ("$schema", "format_version", "description", "_comment")
SECTION_KEYS = ("variant", "tile_config", "trait_config", "description", "_comment")
LIST_KEYS = ("variants", "problems", "datatypes", "reduce_ops")

Entry = Mapping[str, Any]


@dataclass(frozen=True)
class Candidate:
    """One point of a space. `workloads` are the problems that it is built for."""

    name: str
    instance: Instance | None
    workloads: tuple[Workload, ...] = ()
    rejection: str | None = None


@dataclass(frozen=True)
class Section:
    variant: type[Instance]
    knobs: Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Space:
    """A config, read and checked. `problems` are workload entries that may lack a type and an op."""

    op: Op
    path: Path
    digest: str
    description: str
    sections: tuple[Section, ...]
    problems: tuple[Entry, ...]
    dtypes: tuple[str, ...]
    ops: tuple[str, ...]


def find_config(op: Op, name: str | None) -> Path:
    """A bare file name is also looked up among the shipped configs."""
    if name is None:
        return op.dialect.configs / DEFAULT_CONFIG
    if Path(name).exists():
        return Path(name)
    if Path(name).name == name and (op.dialect.configs / name).exists():
        return op.dialect.configs / name
    shipped = ", ".join(sorted(path.name for path in op.dialect.configs.glob("*_config.json")))
    raise ArgumentError(f"the config {name} does not exist; the shipped ones are {shipped}")


def _as_list(name: str, value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise ArgumentError(f"{name}={show(value)} is not a list; write it in [brackets]")
    return value


def _values(field: dataclasses.Field[Any], spec: Any) -> Sequence[Any]:
    name = field.name
    if not isinstance(spec, dict):
        raise ArgumentError(
            f'{name}={show(spec)} is not an object; write {{"values": [...]}} or a min and a max'
        )
    if "min" in spec or "max" in spec:
        check_keys(spec, ("min", "max"), ("step", "exclude", "_comment"))
        low, high, step = (as_int(f"{name}.{key}", spec.get(key, 1), 1) for key in ("min", "max", "step"))
        if len(range(low, high + 1, step)) > MAX_PAIRS:
            raise ArgumentError(f"{name} has more than {MAX_PAIRS:,} values; narrow its range")
        excluded = {
            as_int(f"{name}.exclude", each, 0) for each in _as_list("exclude", spec.get("exclude", []))
        }
        values = [value for value in range(low, high + 1, step) if value not in excluded]
    else:
        values = _as_list(
            f"{name}.values", check_keys(spec, ("values",), ("min", "max", "_comment"))["values"]
        )
    kind = type(field.metadata["values"][-1])
    for value in values:
        if type(value) is not kind:
            raise ArgumentError(f"{name} has the value {show(value)}; each must be of type {kind.__name__}")
    if not values:
        raise ArgumentError(f"{name} has no values, so the space is empty")
    return list(dict.fromkeys(values))


def _section(op: Op, entry: Any) -> Section:
    check_keys(entry, (), SECTION_KEYS)
    specs: dict[str, Any] = {}
    for group in (entry.get("tile_config", {}), entry.get("trait_config", {})):
        specs |= as_object(group)
    specs.pop("_comment", None)
    variants = {variant.variant: variant for variant in op.variants}
    if "variant" in entry:
        variant = variants[as_choice("variant", entry["variant"], variants)]
    else:
        shared = {
            each: len(specs.keys() & {f.name for f in dataclasses.fields(each)}) for each in op.variants
        }
        variant, *others = [each for each in shared if shared[each] == max(shared.values())]
        if others and shared[variant] == len(specs):
            raise ArgumentError(
                f"the knobs fit several variants; set 'variant' to one of: {', '.join(variants)}"
            )
    fields = {field.name: field for field in dataclasses.fields(variant)}
    check_keys(specs, (), fields)
    return Section(variant, {name: _values(fields[name], spec) for name, spec in specs.items()})


def _read(op: Op, path: Path, document: Any, dtypes: Sequence[str], ops: Sequence[str]) -> Space:
    check_keys(document, (), (*NOTES, *SECTION_KEYS[:3], *LIST_KEYS, *op.dialect.foreign_keys))
    digest = hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()
    dtypes = dtypes or _as_list("datatypes", document.get("datatypes", ["fp16"]))
    ops = ops or _as_list("reduce_ops", document.get("reduce_ops", []))
    for dtype in dtypes:
        as_dtype("datatype", dtype)
    for name in ops:
        as_choice("reduce_op", name, op.dialect.ops)
    dtypes, ops = list(dict.fromkeys(dtypes)), list(dict.fromkeys(ops))
    document = op.dialect.translate(document, [dtype.lower() for dtype in dtypes], ops)
    own = {key: document[key] for key in SECTION_KEYS[:3] if key in document}
    sections = [_section(op, own)] if own else []
    sections += [_section(op, each) for each in _as_list("variants", document.get("variants", []))]
    if not sections or not dtypes:
        raise ArgumentError("the space is empty; it needs a datatype, and a tile_config or variants")
    problems = _as_list("problems", document.get("problems", []))
    space = Space(
        op,
        path,
        digest,
        str(document.get("description", "")),
        tuple(sections),
        tuple(problems),
        tuple(dtypes),
        tuple(ops),
    )
    points = sum(math.prod(map(len, section.knobs.values())) for section in sections)
    if (pairs := points * max(1, len(problems))) > MAX_PAIRS:
        raise ArgumentError(
            f"the space has {pairs:,} pairs of instance and problem; the limit is {MAX_PAIRS:,}"
        )
    check_problems(op, problems, dtypes, ops)
    return space


def check_problems(op: Op, problems: Sequence[Entry], dtypes: Sequence[str], ops: Sequence[str]) -> None:
    """A problem that lacks a type or an op is checked with the first of `dtypes` or `ops`."""
    for number, entry in enumerate(problems, 1):
        try:
            make_workload(op, next(_typed(op, entry, dtypes, ops)))
        except TilewrightError as error:
            raise ArgumentError(f"problem {number}: {error}") from None


def read_space(op: Op, path: Path, dtypes: Sequence[str] = (), ops: Sequence[str] = ()) -> Space:
    """`dtypes` and `ops` take the place of the config's own."""
    document = read_json(path)
    if isinstance(document, dict):
        check_version(path, document.get("format_version", 1), FORMAT_VERSION)
    try:
        return _read(op, path, document, dtypes, ops)
    except TilewrightError as error:
        raise ArgumentError(f"{path}: {error}") from None


def _typed(op: Op, entry: Entry, dtypes: Sequence[str], ops: Sequence[str]) -> Iterator[Entry]:
    as_object(entry)
    names = (
        [{}] if "op" in entry or not op.dialect.ops else [{"op": name} for name in ops or op.dialect.ops[:1]]
    )
    for dtype, name in itertools.product([entry["dtype"]] if "dtype" in entry else dtypes, names):
        yield {**entry, "dtype": dtype, **name}


class Matcher:
    """Pairs instances with problems, reading each problem once."""

    def __init__(self, op: Op, dtypes: Sequence[str], ops: Sequence[str], device: Device) -> None:
        self._op, self._dtypes, self._ops, self._device = op, dtypes, ops, device
        self._workloads: dict[str, Workload] = {}

    def workloads(self, instance: Instance, entries: Sequence[Entry]) -> list[Workload]:
        """The problems that the instance is meant for. It may still be unable to run one."""
        found = {}
        for entry in entries:
            completed = instance.complete(entry, self._device)
            for typed in _typed(self._op, completed, self._dtypes, self._ops) if completed else ():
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
    reasons = [instance.why_not(workload.problem, device) for workload in workloads]
    supported = tuple(workload for workload, reason in zip(workloads, reasons, strict=True) if not reason)
    return Candidate(instance.name, instance, supported, None if supported else reasons[0])


def default_problems(op: Op) -> list[Entry]:
    return read_json(find_config(op, None))["problems"]


def expand(space: Space, device: Device) -> list[Candidate]:
    matcher, entries = (
        Matcher(space.op, space.dtypes, space.ops, device),
        space.problems or default_problems(space.op),
    )
    candidates: dict[str, Candidate] = {}
    for section in space.sections:
        for values in itertools.product(*section.knobs.values()):
            candidate = _candidate(
                section, dict(zip(section.knobs, values, strict=True)), matcher, entries, device
            )
            if candidates.setdefault(candidate.name, candidate).instance != candidate.instance:
                raise ArgumentError(f"{space.path} gives {candidate.name} two sets of knobs; keep one")
    return list(candidates.values())
