"""Check JSON from our own files against typed records. An error names the key that is wrong."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

import msgspec

from tilewright.core.errors import ArgumentError, TilewrightError

T = TypeVar("T")

# The bounds keep out NaN and the infinities, and keep every ratio of two times finite.
Figure = Annotated[float, msgspec.Meta(ge=0, le=1e18)]
Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
Time = Annotated[float, msgspec.Meta(ge=1e-9, le=1e18)]


def as_record(kind: type[T], value: Any, key: str = "") -> T:
    """`value` as a record. `key` says where it is in its file. Unknown keys are ignored."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        reason, _, inner = str(error).partition(" - at `$")
        path = (key + inner.removesuffix("`")).removeprefix(".")
        raise ArgumentError(f"{path}: {reason}" if path else reason) from None


def require(record: msgspec.Struct, *keys: str) -> None:
    """Refuse a record that lacks these optional fields. It is for a record's `__post_init__`."""
    for key in keys:
        if getattr(record, key) is None:
            raise ValueError(f"Object missing required field `{key}`")


@contextmanager
def reading(place: object, remedy: str = "") -> Iterator[None]:
    """Put the place before the message of any error in the block, and the remedy after it."""
    try:
        yield
    except TilewrightError as error:
        message = f"{place}: {error}"
        raise ArgumentError(f"{message}; {remedy}" if remedy else message) from None
