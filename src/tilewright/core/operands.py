"""The arrays of a problem, by name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self, SupportsIndex, overload

from tilewright.core.dtypes import DType
from tilewright.core.views import View


class Operands(tuple[View, ...]):
    """A tuple of views that can also be indexed by name. An operand that is None is left out.

    >>> from tilewright.core.dtypes import FP32
    >>> inputs = Operands(x=View.dense((2, 3), FP32), bias=None)
    >>> inputs.names, inputs["x"].strides, inputs.get("bias")
    (('x',), (3, 1), None)
    """

    names: tuple[str, ...]

    def __new__(cls, views: Mapping[str, View | None] | None = None, /, **named: View | None) -> Self:
        present = {name: view for name, view in {**(views or {}), **named}.items() if view is not None}
        operands = super().__new__(cls, present.values())
        operands.names = tuple(present)
        return operands

    @overload
    def __getitem__(self, key: str | SupportsIndex) -> View: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[View, ...]: ...
    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self.names:
            raise KeyError(f"there is no operand {key!r} among {self.names}")
        return super().__getitem__(self.names.index(key))

    def __or__(self, other: Operands) -> Operands:
        """The operands of both. Where a name is in both, the view is `other`'s."""
        return Operands(dict(self.items()) | dict(other.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Operands, (dict(self.items()),)

    def __repr__(self) -> str:
        return f"Operands({', '.join(f'{name}={view}' for name, view in self.items())})"

    def get(self, name: str) -> View | None:
        return self[name] if name in self.names else None

    def items(self) -> Iterator[tuple[str, View]]:
        return zip(self.names, self, strict=True)


def partial_results(shape: Sequence[int], types: Sequence[DType]) -> Operands:
    """The workspaces for a reduction's partial results: one array for each of their fields' types."""
    return Operands({f"partial{field}": View.dense(shape, dtype) for field, dtype in enumerate(types)})
