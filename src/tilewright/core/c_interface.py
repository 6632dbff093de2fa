"""How an op's problems look to a C program."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.core.instance import Instance


class Either(NamedTuple):
    """A field that may also be spelled in another way, such as 0 for its default."""

    value: Any
    other: Any


def defaulting(value: Any, default: Any) -> Either:
    return Either(value, 0 if value == default else value)


def constant(name: object) -> str:
    return f"TW_{str(name).upper()}"


class Planner(NamedTuple):
    """A header that defines `tw_plan_at_run_time`, its last arguments, and in words what it supports."""

    header: Path
    arguments: tuple[int, ...]
    supports: str


@dataclass(frozen=True)
class CInterface:
    """`fields` gives the struct of a workload entry and its problem: numbers, constants, or lists of them.

    An instance with no planner supports the problems that it was built for.
    """

    header: Path
    struct: str
    fields: Callable[[Mapping[str, Any], Any], Mapping[str, Any]]
    planner: Callable[[Instance, Any], Planner | None] | None = None
