"""Read a config file: the values to try for each variant's knobs, and the problems."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import json
import math
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.core.arguments import as_choice, as_int
from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import ArgumentError, IgnoredWarning, TilewrightError, show
from tilewright.core.files import as_object, check_keys, check_version, read_json
from tilewright.core.instance import Instance
from tilewright.core.op import Entry, Op
from tilewright.engine.dialect import dialect_of
from tilewright.engine.workloads import make_workload
from tilewright.runtime.plugins import all_variants
from tilewright.runtime.registry import knob_names, variant_named, variants_with

FORMAT_VERSION = 1
MAX_PAIRS = 100_000  # of an instance and a problem
DEFAULT_CONFIG = "default_config.json"
NOTES = ("$schema", "format_version", "description", "_comment")
SECTION_KEYS = ("variant", "tile_config", "trait_config")
LIST_KEYS = ("variants", "problems", "datatypes", "reduce_ops")


@dataclass(frozen=True)
class Section:
    """One variant in a config, with the values to try for its knobs."""

    variant: type[Instance]
    knobs: Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Space:
    """A config, read and checked. `problems` are workload entries that may lack a type and an op."""

    op: Op
    path: Path | None  # None for the op's default space
    digest: str
    description: str
    sections: tuple[Section, ...]
    problems: tuple[Entry, ...]
    dtypes: tuple[str, ...]
    ops: tuple[str, ...]


def find_config(op: Op, name: str | None) -> Path | None:
    """The path of the config that the user named, if any. NAME and configs/NAME may be a shipped one."""
    if name is None:
        return None
    if Path(name).exists():
        return Path(name)
    if op.configs is None:
        raise ArgumentError(f"the config {name} does not exist")
    if Path(name).parent in (Path(), Path("configs")) and (op.configs / Path(name).name).is_file():
        return op.configs / Path(name).name
    shipped = ", ".join(sorted(path.name for path in op.configs.glob("*_config.json")))
    raise ArgumentError(f"the config {name} does not exist; the shipped ones are {shipped}")


def is_default(op: Op, path: Path | None) -> bool:
    return path is None or (op.configs is not None and path == op.configs / DEFAULT_CONFIG)


def second_default(op: Op) -> Path | None:
    """The shipped config that is looked in after the default one, if the op has such a config."""
    name = dialect_of(op).second_default
    return op.configs / name if op.configs and name else None


def folder_configs(space: Space) -> list[Path | None]:
    """The configs whose instances a folder keeps when this space is built. The two defaults share one."""
    second = second_default(space.op)
    if second and is_default(space.op, space.path):
        return [space.path, second]
    if second and space.path == second:
        return [second, None]
    return [space.path]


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


def _variant_for(op: Op, knobs: Collection[str]) -> type[Instance]:
    """The variant of a section that names none."""
    fitting = variants_with(op, knobs)
    if len(fitting) > 1:
        names = ", ".join(variant.variant for variant in all_variants(op))
        raise ArgumentError(f"the knobs fit several variants; set 'variant' to one of: {names}")
    if fitting:
        return fitting[0]
    # Some knob is misspelled. The nearest variant's knobs make the best hint.
    return max(all_variants(op), key=lambda variant: len(set(knobs) & set(knob_names(variant))))


def _section(op: Op, entry: Any) -> Section:
    check_keys(entry, (), (*SECTION_KEYS, "description", "_comment"))
    specs: dict[str, Any] = {}
    for group in (entry.get("tile_config", {}), entry.get("trait_config", {})):
        specs |= as_object(group)
    specs.pop("_comment", None)
    variant = (
        variant_named(op, "variant", entry["variant"]) if "variant" in entry else _variant_for(op, specs)
    )
    fields = {field.name: field for field in dataclasses.fields(variant)}
    check_keys(specs, (), fields)
    return Section(variant, {name: _values(fields[name], spec) for name, spec in specs.items()})


def _warn_of_repeated_knobs(path: Path | None, document: Mapping[str, Any]) -> None:
    """A section's groups of knobs are merged, so a knob in two of them loses one set of values."""
    listed = document.get("variants")
    for section in [document, *(listed if isinstance(listed, list) else ())]:
        if not isinstance(section, dict):
            continue
        # The groups are merged in the alphabetical order of their keys.
        groups = sorted(key for key in section if key.endswith("_config") and isinstance(section[key], dict))
        for earlier, later in itertools.combinations(groups, 2):
            for name in sorted((section[earlier].keys() & section[later].keys()) - {"_comment"}):
                message = (
                    f"{path}: {name} is in both {earlier} and {later}; its values in {earlier} are ignored"
                )
                warnings.warn(message, IgnoredWarning, stacklevel=1)


def _stock_sections(op: Op) -> list[Section]:
    """The stock instances of the variants that no shipped config covers, a section each."""
    variants = [each for each in all_variants(op) if op.configs is None or each not in op.variants]
    return [
        Section(variant, {name: [value] for name, value in instance.knobs.items()})
        for variant in variants
        for instance in variant.stock()
    ]


def _read(op: Op, path: Path | None, document: Any, dtypes: Sequence[str], ops: Sequence[str]) -> Space:
    check_keys(document, (), (*NOTES, *SECTION_KEYS, *LIST_KEYS, *dialect_of(op).foreign_keys))
    _warn_of_repeated_knobs(path, document)
    stock = _stock_sections(op) if path is None else []
    # A build whose config has the same digest keeps its earlier instances, so plug-ins must change it.
    content = json.dumps(document, sort_keys=True) + "".join(map(repr, stock))
    digest = hashlib.sha256(content.encode()).hexdigest()
    dtypes = dtypes or _as_list("datatypes", document.get("datatypes", ["fp16"]))
    ops = ops or _as_list("reduce_ops", document.get("reduce_ops", []))
    for dtype in dtypes:
        as_dtype("datatype", dtype)
    for name in ops:
        as_choice("reduce_op", name, op.op_names)
    dtypes, ops = list(dict.fromkeys(dtypes)), list(dict.fromkeys(ops))
    document = dialect_of(op).translate(document, [dtype.lower() for dtype in dtypes], ops)
    own = {key: document[key] for key in SECTION_KEYS if key in document}
    sections = [_section(op, own)] if own else []
    sections += [_section(op, each) for each in _as_list("variants", document.get("variants", []))]
    sections += stock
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
    """Refuse a wrong problem. One that lacks a type or an op gets the first of `dtypes` or `ops`."""
    for number, entry in enumerate(problems, 1):
        try:
            make_workload(op, next(with_types_and_ops(op, entry, dtypes, ops)))
        except TilewrightError as error:
            raise ArgumentError(f"problem {number}: {error}") from None


def default_document(op: Op) -> Any:
    """The JSON of the op's default config, or its equivalent if the op ships none."""
    if op.configs is None:
        return {"problems": list(op.sample_workloads)}
    return read_json(op.configs / DEFAULT_CONFIG)


def read_space(op: Op, path: Path | None, dtypes: Sequence[str] = (), ops: Sequence[str] = ()) -> Space:
    """Read a config. `dtypes` and `ops` take the place of its own.

    With no path it is the op's default config, and the stock instances of the variants that this lacks.
    """
    document = read_json(path) if path else default_document(op)
    if path and isinstance(document, dict):
        check_version(path, document.get("format_version", 1), FORMAT_VERSION)
    try:
        return _read(op, path, document, dtypes, ops)
    except TilewrightError as error:
        raise ArgumentError(f"{path or f'the default config of {op.name}'}: {error}") from None


def with_types_and_ops(op: Op, entry: Entry, dtypes: Sequence[str], ops: Sequence[str]) -> Iterator[Entry]:
    """The entry with each of the types, unless it has its own, and likewise with each of the ops."""
    as_object(entry)
    for dtype in [entry["dtype"]] if "dtype" in entry else dtypes:
        if "op" in entry or not op.op_names:
            yield {**entry, "dtype": dtype}
        else:
            yield from ({**entry, "dtype": dtype, "op": name} for name in ops or op.op_names[:1])
