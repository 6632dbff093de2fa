"""Pointers to a pooling's values and indices, inside CPU kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tilewright.backends.cpu.memory import CpuPointer
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.strides import Strides


class OutputPointer(NamedTuple):
    """A position in y or in the indices, with that array's strides."""

    pointer: CpuPointer
    strides: Strides
    prefetch_distance: Value


# The same position in y and, if there are any, in the indices.
Outputs = tuple[OutputPointer, ...]


def _moved(outputs: Outputs, offset: Callable[[Strides], Value]) -> Outputs:
    return tuple(each._replace(pointer=each.pointer + offset(each.strides)) for each in outputs)


def at_row(outputs: Outputs, row: Value) -> Outputs:
    return _moved(outputs, lambda strides: row * strides.h)


def at_column(outputs: Outputs, column: Value) -> Outputs:
    return _moved(outputs, lambda strides: column * strides.w)


def at_position(outputs: Outputs, *coordinates: Value) -> Outputs:
    return _moved(outputs, lambda strides: strides.offset(*coordinates))
