"""Pointers to a pooling's values and indices, inside CPU kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tilewright.backends.cpu.memory import CpuPointer
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.cpu.numbers import Steps


class OutputPointer(NamedTuple):
    """A position in y or in the indices. Stores prefetch the memory that is `ahead` elements further on."""

    pointer: CpuPointer
    steps: Steps
    ahead: Value


Outputs = tuple[OutputPointer, ...]


def moved(outputs: Outputs, offset: Callable[[Steps], Value]) -> Outputs:
    """Each output's pointer, moved by an offset that depends on its own strides."""
    return tuple(each._replace(pointer=each.pointer + offset(each.steps)) for each in outputs)


def next_row(outputs: Outputs, rows: Value) -> Outputs:
    return moved(outputs, lambda steps: rows * steps.h)


def next_column(outputs: Outputs, columns: Value) -> Outputs:
    return moved(outputs, lambda steps: columns * steps.w)


def at_position(outputs: Outputs, *position: Value) -> Outputs:
    return moved(outputs, lambda steps: steps.offset(*position))
