"""Strided views: what a kernel needs to know of an array, without its data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tilewright.core.dtypes import DType

VECTOR_BYTES = 16  # the largest alignment that a kernel makes use of


@dataclass(frozen=True)
class View:
    """An array's shape, strides and type, without its data.

    Strides count elements. `alignment` is that of the first element, in bytes, up to 16.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType
    alignment: int = VECTOR_BYTES

    @classmethod
    def dense(cls, shape: Sequence[int], dtype: DType, order: Iterable[int] | None = None) -> View:
        """A view without gaps. `order` lists the axes from slowest to fastest."""
        return cls(tuple(shape), dense_strides(shape, order), dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def reach(self) -> int:
        """The distance from the lowest element in memory to the highest, in elements."""
        return sum((extent - 1) * abs(step) for extent, step in zip(self.shape, self.strides, strict=True))

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from slowest to fastest."""
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis])))

    def has_strides(self, strides: Sequence[int]) -> bool:
        """Whether these strides name the same elements; those of unit axes do not matter."""
        pairs = zip(self.shape, self.strides, strides, strict=True)
        return self.size == 0 or all(extent == 1 or ours == theirs for extent, ours, theirs in pairs)

    def vector_limit(self, *counts: int) -> int:
        """The length of the longest aligned vector that also divides each of `counts`."""
        return math.gcd(max(1, self.alignment // self.dtype.itemsize), *counts)


def dense_strides(shape: Sequence[int], order: Iterable[int] | None = None) -> tuple[int, ...]:
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(list(range(len(shape)) if order is None else order)):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def alignment_of(address: int) -> int:
    return math.gcd(address, VECTOR_BYTES)
