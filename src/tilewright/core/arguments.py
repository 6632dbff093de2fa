"""Checks for scalar arguments. Each error names the argument, its value and the remedy."""

import operator
from collections.abc import Collection
from typing import Any

import numpy as np

from tilewright.core.errors import ArgumentError, ArgumentTypeError, show, suggest

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1


def is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def as_int(name: str, value: Any, lowest: int, highest: int = INT32_MAX) -> int:
    try:
        if isinstance(value, bool | np.bool_):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name}={show(value)} is not an integer; pass an int") from None
    if not lowest <= number <= highest:
        raise ArgumentError(f"{name}={show(number)} is out of range; use {lowest} to {highest}")
    return number


def as_extent(name: str, value: Any, lowest: int) -> int:
    """An int, or the symbol that stands for one while PyTorch traces a call."""
    return value if type(value).__name__ == "SymInt" else as_int(name, value, lowest, INT64_MAX)


def as_shape(name: str, value: Any) -> tuple[int, ...]:
    if not is_sequence(value):
        raise ArgumentTypeError(f"{name}={show(value)} is not a list; pass a list of extents")
    return tuple(as_int(name, extent, 1, INT64_MAX) for extent in value)


def as_flag(name: str, value: object) -> bool:
    if isinstance(value, int | np.bool_ | np.integer) and value in (0, 1):
        return bool(value)
    raise ArgumentTypeError(f"{name}={show(value)} is not a bool; pass True or False")


def as_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str):
        raise ArgumentTypeError(f"{name}={show(value)} is not a string. {suggest(value, choices)}")
    if value not in choices:
        raise ArgumentError(f"{name}={show(value)} is unknown; {suggest(value, choices)}")
    return value
