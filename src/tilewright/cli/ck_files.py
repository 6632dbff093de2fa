"""Recognise a file of Composable Kernel that an op cannot read, and say which ones we take."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tilewright.core.errors import ArgumentError
from tilewright.core.files import read_json
from tilewright.core.op import Op
from tilewright.engine.dialect import dialect_of
from tilewright.ops import CATALOG
from tilewright.runtime.plugins import all_variants
from tilewright.runtime.registry import knob_names

# For each kind of config: the op that takes it, and keys that only such a config has.
_KINDS = {
    "pooling": ("pool", {"block_config", "test_params", "pooling_dim", "pool_dim", "output_index"}),
    "reduce": ("reduce", {"problem_size", "fixed", "combination"}),
    "GEMM": (None, {"tile_k", "warp_k", "warp_tile_k"}),
}
_GROUPS = ("block_config", "tile_config", "trait_config")


def _kinds_taken() -> str:
    dialects = {name: dialect_of(op) for name, op in CATALOG.items()}
    taken = [f"{name} takes {each.description}" for name, each in dialects.items() if each.description]
    return f"Of CK's files, {' and '.join(taken)}, which are JSON; no other kind is read"


def _knobs(document: dict[str, Any]) -> set[str]:
    groups = [document[key] for key in _GROUPS if isinstance(document.get(key), dict)]
    return {knob for group in groups for knob in group} - {"_comment"}


def explained(op: Op, path: Path, error: ArgumentError) -> ArgumentError:
    """The error of a config that was refused. If the file is of another kind, this one says so."""
    try:
        document = read_json(path)
    except ArgumentError:
        is_other_format = path.is_file() and path.suffix.lower() != ".json"
        return ArgumentError(f"{error}. {_kinds_taken()}") if is_other_format else error
    if not isinstance(document, dict) or "variant" in document:
        return error
    knobs = _knobs(document)
    known = {name for variant in all_variants(op) for name in knob_names(variant)}
    for kind, (owner, marks) in _KINDS.items():
        found = sorted(marks & ((knobs - known) | document.keys()))
        if found and owner != op.name:
            return ArgumentError(
                f"{path} is a config of CK's {kind} engine, going by the key {found[0]!r}, "
                f"and {op.name} cannot use it. {_kinds_taken()}"
            )
    foreign = knobs - known - dialect_of(op).foreign_knobs.keys()
    if 2 * len(foreign) > len(knobs) > 1:  # too many for misspellings
        return ArgumentError(f"{error}. {_kinds_taken()}")
    return error
