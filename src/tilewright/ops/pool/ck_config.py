"""CK's two config schemas, turned into ours."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.core.arguments import as_int
from tilewright.core.errors import ArgumentError, show
from tilewright.core.files import check_keys
from tilewright.engine.dialect import Dialect

_GROUPS = ("block_config", "tile_config", "trait_config")
_RANKS = {"2d": 2, "3d": 3}
_DEFAULT_TRAITS = {"output_index": [True], "propagate_nan": [False], "pool_dim": [3]}


def _object(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ArgumentError(f"{name}={show(value)} is not an object; write it in {{braces}}")
    return dict(value)


def _listed(name: str, spec: Any) -> list[Any]:
    values = check_keys(_object(name, spec), ("values",), ("_comment",))["values"]
    if not isinstance(values, list):
        raise ArgumentError(f"{name}.values={show(values)} is not a list; write it in [brackets]")
    return values


def _tile_section(section: Mapping[str, Any], dtypes: Sequence[str], ops: Sequence[str]) -> dict[str, Any]:
    """One of CK's sections as a section of our `tile` variant."""
    knobs = {key: spec for group in _GROUPS for key, spec in _object(group, section.get(group, {})).items()}
    if "pooling_dim" in knobs:
        words = _listed("pooling_dim", knobs.pop("pooling_dim"))
        if unknown := [word for word in words if not isinstance(word, str) or word not in _RANKS]:
            raise ArgumentError(f'pooling_dim has the value {show(unknown[0])}; use "2d" or "3d"')
        knobs["pool_dim"] = {"values": [_RANKS[word] for word in words]}
    own_ops = _listed("reduce_op", knobs["reduce_op"]) if "reduce_op" in knobs else (ops or ["max"])
    if ops and not set(ops) & set(map(str, own_ops)):
        raise ArgumentError(f"reduce_op has none of {', '.join(ops)}, so the space is empty")
    knobs["reduce_op"] = {"values": [op for op in own_ops if not ops or op in ops]}
    if "k_block_per_cu" in section:
        knobs["k_block_per_cu"] = {"values": [as_int("k_block_per_cu", section["k_block_per_cu"], 1, 32)]}
    defaults = {
        key: {"values": values}
        for key, values in {"dtype": list(dtypes), **_DEFAULT_TRAITS}.items()
        if key not in knobs
    }
    return {"variant": "tile", "tile_config": {**defaults, **knobs}}


def _problem(entry: Any, rank: int) -> dict[str, Any]:
    """One of CK's problem sizes as a workload entry."""
    extents, windows, letters = "DHW"[-rank:], "ZYX"[-rank:], "dhw"[-rank:]
    patterns = ("stride_{}", "dilation_{}", "pad_{}_left", "pad_{}_right")
    optional = [pattern.format(letter) for pattern in patterns for letter in letters]
    check_keys(entry, ("N", "C", *extents, *windows), ("_comment", *optional))
    stride, dilation, left, right = (
        [entry.get(pattern.format(letter), default) for letter in letters]
        for pattern, default in zip(patterns, (2, 1, 0, 0), strict=True)
    )
    sizes = {"batch": entry["N"], "channels": entry["C"], "spatial": [entry[key] for key in extents]}
    geometry = {"window": [entry[key] for key in windows], "stride": stride, "dilation": dilation}
    return {
        "layout": "channels_last",
        **sizes,
        **geometry,
        "padding": list(map(list, zip(left, right, strict=True))),
    }


def _is_tile(section: Any) -> bool:
    """Whether a section describes CK's tiles."""
    if not isinstance(section, dict):
        return False
    if "variant" in section:
        return section["variant"] == "tile"
    tiles = section.get("tile_config")
    has_tiles = isinstance(tiles, dict) and any(
        key.startswith(("block_", "warp_", "thread_")) for key in tiles
    )
    return has_tiles or "block_config" in section or "trait_config" in section


def translate(document: Mapping[str, Any], dtypes: Sequence[str], ops: Sequence[str]) -> dict[str, Any]:
    """The config in our own schema. Keys that are already ours stay as they are."""
    ours = dict(document)
    if _is_tile(document):
        ours = {key: value for key, value in ours.items() if key not in _GROUPS} | _tile_section(
            document, dtypes, ops
        )
    elif stray := [key for key in ("block_config", "k_block_per_cu") if key in document]:
        raise ArgumentError(f"{stray[0]} belongs to CK's tiles, and this config has none at its top level")
    if isinstance(sections := ours.get("variants"), list):
        ours["variants"] = [
            {**each, "trait_config": {}, **_tile_section(each, dtypes, ops)} if _is_tile(each) else each
            for each in sections
        ]
    if "problem" in document:
        ours.setdefault(
            "description",
            check_keys(document["problem"], (), ("description", "_comment")).get("description", ""),
        )
    lists = check_keys(
        document.get("test_params", {}), (), ("problem_sizes_2d", "problem_sizes_3d", "_comment")
    )
    for word, rank in _RANKS.items():
        entries = lists.get(f"problem_sizes_{word}", [])
        earlier = ours.get("problems", [])
        if not isinstance(entries, list) or not isinstance(earlier, list):
            raise ArgumentError(f"problems and problem_sizes_{word} must be lists; write them in [brackets]")
        ours["problems"] = earlier + [_problem(entry, rank) for entry in entries]
    return ours


DIALECT = Dialect(
    translate=translate,
    description="both pooling engines' configs",
    second_default="merged_config.json",
    foreign_keys={
        "block_config": {"$ref": "#/$defs/knobs"},
        "k_block_per_cu": {"type": "integer", "minimum": 1, "maximum": 32},
        "problem": {"type": "object"},
        "test_params": {"type": "object"},
    },
    foreign_knobs={"pooling_dim": {"properties": {"values": {"items": {"enum": list(_RANKS)}}}}},
)
