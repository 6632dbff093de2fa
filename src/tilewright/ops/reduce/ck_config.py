"""The config of CK's reduce engine, turned into ours."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.core.arguments import as_int, as_shape
from tilewright.core.errors import ArgumentError, IgnoredWarning, show
from tilewright.core.files import check_keys
from tilewright.engine.dialect import Dialect
from tilewright.ops.reduce.gpu.ck_tile import CkReduceTile

_KNOBS = tuple(field.name for field in dataclasses.fields(CkReduceTile))
_TILE_KEYS = ("fixed", "combination")


def _list(name: str, value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise ArgumentError(f"{name}={show(value)} is not a list; write it in [brackets]")
    return value


def _checked(
    name: str, entry: Any, required: Sequence[str], optional: Sequence[str] = ()
) -> Mapping[str, Any]:
    """An object with these keys. An error says which object it is."""
    try:
        return check_keys(entry, required, (*optional, "_comment"))
    except ArgumentError as error:
        raise ArgumentError(f"{name}: {error}") from None


def _fixed_tiles(tiles: Any) -> list[dict[str, Any]]:
    """The knobs of each whole tile, as lists of one value."""
    found = []
    for number, entry in enumerate(_list("fixed", tiles)):
        name = f"fixed[{number}]"
        tile = _checked(name, entry, _KNOBS)
        found.append({knob: {"values": [as_int(f"{name}.{knob}", tile[knob], 1)]} for knob in _KNOBS})
    return found


def _combination(entry: Any) -> list[dict[str, Any]]:
    """The knobs of the product of tiles, unless that is empty."""
    specs = _checked("combination", entry, _KNOBS)
    empty = [knob for knob in _KNOBS if isinstance(specs[knob], dict) and specs[knob].get("values") == []]
    if not empty:
        return [{knob: specs[knob] for knob in _KNOBS}]
    for knob in empty:
        _checked(f"combination.{knob}", specs[knob], ("values",))
    if len(empty) < len(_KNOBS):
        message = f"combination has no values for {', '.join(empty)}, so its other values are ignored"
        warnings.warn(message, IgnoredWarning, stacklevel=1)
    return []


def _problems(sizes: Any) -> list[dict[str, Any]]:
    shapes = _list("input_shape", _checked("problem_size", sizes, ("input_shape",))["input_shape"])
    if not shapes:
        raise ArgumentError("input_shape is empty; list a shape, such as [128, 128, 8]")
    problems = []
    for number, entry in enumerate(shapes):
        name = f"input_shape[{number}]"
        shape = as_shape(name, _list(name, entry))
        if len(shape) < 2:
            raise ArgumentError(f"{name}={show(entry)} lacks the last two axes, which are reduced")
        problems.append({"shape": list(shape), "dims": [len(shape) - 2, len(shape) - 1]})
    return problems


def translate(document: Mapping[str, Any], dtypes: Sequence[str], ops: Sequence[str]) -> dict[str, Any]:
    ours = dict(document)
    tiles = document.get("tile_config")
    if isinstance(tiles, dict) and not tiles.keys().isdisjoint(_TILE_KEYS):
        _checked("tile_config", ours.pop("tile_config"), (), _TILE_KEYS)
        if ours.pop("variant", "tile") != "tile" or "trait_config" in ours:
            raise ArgumentError("fixed and combination take no trait_config, and no variant but 'tile'")
        spaces = _fixed_tiles(tiles.get("fixed", []))
        if "combination" in tiles:
            spaces += _combination(tiles["combination"])
        sections = [{"variant": "tile", "tile_config": knobs} for knobs in spaces]
        ours["variants"] = sections + _list("variants", ours.get("variants", []))
        if not ours["variants"]:
            raise ArgumentError("fixed and combination have no tiles, so the space is empty")
    if "problem_size" in document:
        ours["problems"] = _list("problems", ours.get("problems", [])) + _problems(document["problem_size"])
    if "problem" in document:
        notes = _checked("problem", document["problem"], (), ("description",))
        ours.setdefault("description", notes.get("description", ""))
    return ours


DIALECT = Dialect(
    translate=translate,
    description="the reduce engine's",
    foreign_keys={"problem": {"type": "object"}, "problem_size": {"type": "object"}},
    foreign_knobs={
        "fixed": {"type": "array", "items": {"type": "object"}},
        "combination": {"type": "object"},
    },
)
