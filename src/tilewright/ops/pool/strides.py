"""The strides of an array over pooling's five axes."""

from __future__ import annotations

from typing import Any, NamedTuple


class Strides(NamedTuple):
    """The strides along batch, channel, depth, height and width. In a kernel, they are its values."""

    n: Any
    c: Any
    d: Any
    h: Any
    w: Any

    def offset(self, *coordinates: Any) -> Any:
        """The offset of an element. Coordinates that are left out at the end are 0."""
        return sum(coordinate * stride for coordinate, stride in zip(coordinates, self, strict=False))

    def in_vectors(self, vector: int) -> Strides:
        """The same strides in units of `vector` elements. Vectors lie along the axis of stride 1."""
        return Strides(*(1 if stride == 1 else stride // vector for stride in self))
