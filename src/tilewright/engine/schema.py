"""The JSON Schema of an op's config files, made from its variants' knobs."""

from __future__ import annotations

import dataclasses
from typing import Any

from tilewright.core.instance import Instance
from tilewright.core.op import Op
from tilewright.engine.config import FORMAT_VERSION
from tilewright.engine.dialect import dialect_of
from tilewright.runtime.plugins import all_variants

_TEXT = {"type": "string"}
_COUNT = {"type": "integer", "minimum": 1}


def _object(properties: dict[str, Any], *required: str) -> dict[str, Any]:
    closed = {
        "type": "object",
        "properties": {**properties, "_comment": _TEXT},
        "additionalProperties": False,
    }
    return closed | ({"required": list(required)} if required else {})


def _list(items: Any) -> dict[str, Any]:
    return {"type": "array", "items": items, "minItems": 1}


def _knobs(variants: tuple[type[Instance], ...]) -> dict[str, Any]:
    knobs = {}
    for field in (field for variant in variants for field in dataclasses.fields(variant)):
        values = [value for value in field.metadata["values"] if value is not None]
        numeric = type(values[-1]) is int
        knobs[field.name] = (
            {"$ref": "#/$defs/numbers"} if numeric else _object({"values": _list({"enum": values})}, "values")
        )
    return knobs


def config_schema(op: Op) -> dict[str, Any]:
    knobs = {"$ref": "#/$defs/knobs"}
    names = {"enum": [variant.variant for variant in all_variants(op)]}
    section = {"variant": names, "tile_config": knobs, "trait_config": knobs, "description": _TEXT}
    number_range = {
        "min": _COUNT,
        "max": _COUNT,
        "step": _COUNT,
        "exclude": {"type": "array", "items": {"type": "integer"}},
    }
    lists = {
        "variants": _list(_object(section)),
        "problems": _list({"type": "object"}),
        "datatypes": _list(_TEXT),
    }
    if op.op_names:
        lists["reduce_ops"] = _list({"enum": list(op.op_names)})
    notes = {"$schema": _TEXT, "format_version": {"const": FORMAT_VERSION}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"Tilewright {op.name} config",
        **_object({**notes, **section, **lists, **dialect_of(op).foreign_keys}),
        "$defs": {
            "knobs": _object({**_knobs(all_variants(op)), **dialect_of(op).foreign_knobs}),
            "numbers": {
                "oneOf": [_object({"values": _list(_COUNT)}, "values"), _object(number_range, "min", "max")]
            },
        },
    }
