"""Checks for scalar arguments. Each error names the argument, its value and the remedy."""

import math
import operator
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tilewright.core.errors import ArgumentError, ArgumentTypeError, show, suggest

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1
MAX_AXES = 64  # NumPy's limit
_MAX_ELEMENTS = 2**42  # more than any memory holds; only a broadcast can be this large


def is_sequence(value: object) -> bool:
    if isinstance(value, range):
        return not value[INT64_MAX:]  # len() fails on a longer range
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def is_plain(value: object) -> bool:
    """Whether a value is made of Python's own numbers, strings and containers alone."""
    if type(value) is tuple or type(value) is list:
        return all(map(is_plain, value))
    if type(value) is dict:
        return all(map(is_plain, value.items()))
    return value is None or type(value) in (int, float, bool, str)


def snapshot(value: Any) -> Any:
    """A copy of an argument, as plain data where possible, so that the caller may change the original."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.size <= MAX_AXES):
        return value.tolist()
    if isinstance(value, list):
        return [snapshot(each) for each in value]
    if isinstance(value, tuple) or (isinstance(value, range) and not value[MAX_AXES:]):
        return tuple(snapshot(each) for each in value)
    if isinstance(value, Mapping):
        return {key: snapshot(each) for key, each in value.items()}
    if not isinstance(value, bool):
        with suppress(TypeError):
            return operator.index(value)
    return value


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
    if len(value) > MAX_AXES:
        raise ArgumentError(f"{name} has {len(value)} axes, and the limit is {MAX_AXES}")
    return tuple(as_int(name, extent, 1, INT64_MAX) for extent in value)


def check_input_shape(shape: Sequence[int]) -> None:
    if len(shape) > MAX_AXES:
        raise ArgumentError(f"the input has {len(shape)} axes, and the limit is {MAX_AXES}")
    if math.prod(shape) > _MAX_ELEMENTS:
        raise ArgumentError(f"the input has shape {show(tuple(shape))}; the limit is 2^42 elements")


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
