"""Split a launch's arguments into what is compiled in and what is passed at run time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tilewright.core.program import GpuLaunch, Pointer, Scalar, Static

# An argument that is not a tuple of further arguments.
Leaf = Pointer | Scalar | Static


def _as_leaf(value: Any, wide: bool) -> Leaf:
    if isinstance(value, Leaf):
        return value
    return Scalar(value, "int64" if wide else "int32")


def map_leaves(launch: GpuLaunch, convert: Callable[[Leaf], Any]) -> dict[str, Any]:
    """The launch's arguments with each leaf converted, and their tuples kept."""

    def visit(value: Any) -> Any:
        if isinstance(value, tuple):
            items = [visit(item) for item in value]
            return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
        return convert(_as_leaf(value, launch.wide))

    return {name: visit(value) for name, value in launch.arguments.items()}


def leaves(launch: GpuLaunch) -> Iterator[tuple[tuple[int, ...], Leaf]]:
    """Each leaf with its path, in the order of the kernel's parameters."""

    def visit(path: tuple[int, ...], value: Any) -> Iterator[tuple[tuple[int, ...], Leaf]]:
        if isinstance(value, tuple):
            for position, item in enumerate(value):
                yield from visit((*path, position), item)
        else:
            yield path, _as_leaf(value, launch.wide)

    return visit((), tuple(launch.arguments.values()))


@dataclass(frozen=True)
class BinaryKey:
    """The parts of a launch that are compiled in. Launches with equal keys share one binary."""

    kernel: str
    warps: int
    max_registers: int | None
    resident: int
    parameters: tuple[Any, ...]

    @classmethod
    def of(cls, launch: GpuLaunch) -> BinaryKey:
        def compiled_part(leaf: Leaf) -> Any:
            if isinstance(leaf, Static):
                return repr(leaf.value)  # NaN is not equal to itself, and 1 equals True
            return (leaf.element, leaf.alignment) if isinstance(leaf, Pointer) else leaf.element

        parameters = tuple(map_leaves(launch, compiled_part).values())
        return cls(launch.kernel, launch.warps, launch.max_registers, launch.resident, parameters)
