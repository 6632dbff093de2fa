"""What an instance asks a back end to do. It is plain data: building one compiles nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tilewright.core.arguments import INT32_MAX
from tilewright.core.errors import UnsupportedError
from tilewright.core.operands import Operands


@dataclass(frozen=True)
class Pointer:
    """A GPU kernel's pointer to a buffer, which is an operand or a workspace of that name."""

    buffer: str
    element: str
    alignment: int

    @classmethod
    def to(cls, buffers: Operands, buffer: str, vector: int = 1) -> Pointer:
        """A pointer that claims only the alignment of `vector` elements, so more calls share a binary."""
        view = buffers[buffer]
        return cls(buffer, view.dtype.storage, min(vector * view.dtype.itemsize, view.alignment))


@dataclass(frozen=True)
class Static:
    """A compile-time argument: each value makes another binary."""

    value: Any


@dataclass(frozen=True)
class Scalar:
    """A run-time argument of a fixed type. A bare int takes the launch's offset type instead."""

    value: float
    element: str


class Divider(NamedTuple):
    """A divisor with the constants that turn a division into a multiplication and a shift."""

    value: Any
    magic: Any
    shift: Any

    @classmethod
    def of(cls, value: int) -> Divider:
        shift = (value - 1).bit_length()
        return cls(value, Scalar((1 << 31 + shift) // value + 1, "uint32"), Scalar(shift, "uint32"))


@dataclass(frozen=True)
class GpuLaunch:
    """One launch of a Triton kernel, which is "module:function", on a 1-D grid of `programs`.

    `arguments` has the kernel's parameters in order. Each is a Pointer, a Static, a Scalar, an int, or a
    tuple of those. An int is passed in 32 bits, or in 64 if `wide` is set.
    """

    kernel: str
    programs: int
    warps: int
    arguments: Mapping[str, Any]
    wide: bool = False
    max_registers: int | None = None
    resident: int = 1  # programs that must fit a multiprocessor at once

    def __post_init__(self) -> None:
        if self.programs > INT32_MAX:
            raise UnsupportedError(
                f"the instance needs {self.programs:,} programs; the limit is 2^31 - 1, so use a larger tile"
            )

    def renamed(self, names: Mapping[str, str]) -> GpuLaunch:
        """The same launch, with its pointers to other buffers."""

        def visit(value: Any) -> Any:
            if isinstance(value, Pointer):
                return replace(value, buffer=names.get(value.buffer, value.buffer))
            if isinstance(value, tuple):
                items = map(visit, value)
                return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
            return value

        return replace(self, arguments={name: visit(value) for name, value in self.arguments.items()})


@dataclass(frozen=True)
class CpuLaunch:
    """One run of a CPU kernel, which is "module:function" (see `backends.cpu.kernel`).

    `constants` are its compile-time arguments, and `scalars` are integers that it reads at run time. The back
    end divides range(items) among threads. `work` counts element operations, and decides how many threads.
    """

    kernel: str
    constants: tuple[str | float, ...]
    buffers: tuple[str, ...]
    scalars: tuple[Any, ...]
    items: int
    work: int
    refusal: str = ""  # the error for data that the kernel rejects

    @property
    def binary_key(self) -> tuple[Any, ...]:
        """Launches with equal keys share one compiled kernel."""
        return self.kernel, self.buffers, *self.constants


@dataclass(frozen=True)
class Program:
    """Launches that run in order, and the scratch arrays that they need."""

    launches: tuple[GpuLaunch, ...] | tuple[CpuLaunch, ...]
    workspaces: Operands = field(default_factory=Operands)


# Runs compiled kernels, given the address of each operand and then of each workspace.
Launcher = Callable[[Sequence[int]], None]
# Each buffer's position in a Launcher's addresses, by its name.
Slots = Mapping[str, int]


def in_order(steps: Sequence[Launcher]) -> Launcher:
    """One launcher that runs these in turn."""

    def run(addresses: Sequence[int]) -> None:
        for step in steps:
            step(addresses)

    return steps[0] if len(steps) == 1 else run
