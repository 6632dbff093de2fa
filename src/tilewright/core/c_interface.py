"""How an op's problems look to a C program."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple

from tilewright.core.instance import Instance
from tilewright.core.op import Entry
from tilewright.core.problem import P


class Either(NamedTuple):
    """A struct field with two accepted values, such as its default and the 0 that stands for it."""

    value: Any
    other: Any


def defaulting(value: Any, default: Any) -> Either:
    """A field that may be left at 0 if it has its default value."""
    return Either(value, 0 if value == default else value)


def constant(name: object) -> str:
    """The name of one of tilewright.h's enum values."""
    return f"TW_{str(name).upper()}"


class Planner(NamedTuple):
    """C code that plans an instance's launch at run time, so that one binary serves many problems.

    `header` defines `tw_plan_at_run_time`, whose last arguments are `arguments`. `supports` says in words
    which problems it takes.
    """

    header: Path
    arguments: tuple[int, ...]
    supports: str


@dataclass(frozen=True)
class CInterface(Generic[P]):
    """The C struct that describes an op's problems. `header` defines it, with 8-byte fields only."""

    header: Path
    struct: str
    # The struct's values for a workload: numbers, constants, or lists of them.
    fields: Callable[[Entry, P], Mapping[str, Any]]
    # An instance with no planner supports only the problems that it was built for.
    planner: Callable[[Instance[P], P], Planner | None] | None = None
    # The field of tw_buffers that holds each operand. Without it, the op has named operands only.
    buffer_fields: Callable[[P], Mapping[str, str]] | None = None
