"""Config files in another project's form."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilewright.core.op import Op

Document = Mapping[str, Any]


@dataclass(frozen=True)
class Dialect:
    """How to read an op's configs that another project wrote."""

    # Turns a document into our form, given the types and the ops that are wanted.
    translate: Callable[[Document, Sequence[str], Sequence[str]], Document]
    # The JSON Schema of each top-level key and of each knob that only the other project has.
    foreign_keys: Mapping[str, Any] = field(default_factory=dict)
    foreign_knobs: Mapping[str, Any] = field(default_factory=dict)
    # Which of the other project's files it reads, for an error message.
    description: str = ""
    # A shipped config whose instances can be asked for by name when no config is given.
    second_default: str | None = None


def dialect_of(op: Op) -> Dialect:
    if op.dialect is None:
        return Dialect(lambda document, dtypes, ops: document)
    return pkgutil.resolve_name(op.dialect)
