"""What an instance asks a back end to do. It is plain data: building one compiles nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilewright.core.arguments import INT32_MAX
from tilewright.core.errors import UnsupportedError
from tilewright.core.views import View


@dataclass(frozen=True)
class Pointer:
    """A GPU kernel's view of a buffer. The problem's buffers are numbered first, then the workspaces."""

    buffer: int
    element: str
    alignment: int

    @classmethod
    def to(cls, buffer: int, view: View, vector: int = 1) -> Pointer:
        """Promise only the alignment that `vector` elements need, so that more calls share a binary."""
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
    """`kernel` is "module:function". Arguments may nest in tuples. `wide` makes offsets 64-bit."""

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


@dataclass(frozen=True)
class CpuLaunch:
    """`kernel` is "module:function"; function(k, *traits) writes the code (see `backends.cpu.kernel`).

    The back end cuts range(items) among threads. `work` counts element operations.
    """

    kernel: str
    traits: tuple[str | float, ...]
    buffers: tuple[int, ...]
    numbers: tuple[Any, ...]
    items: int
    work: int
    refusal: str = ""  # the error for data that the kernel rejects


@dataclass(frozen=True)
class Program:
    """Launches that run in order, and the scratch arrays that they need."""

    launches: tuple[GpuLaunch, ...] | tuple[CpuLaunch, ...]
    workspaces: tuple[View, ...] = field(default=())


# Runs compiled kernels on the buffers at these addresses.
Launcher = Callable[[Sequence[int]], None]


def in_order(steps: Sequence[Launcher]) -> Launcher:
    def run(addresses: Sequence[int]) -> None:
        for step in steps:
            step(addresses)

    return steps[0] if len(steps) == 1 else run


def ample_registers(warps: int, elements: int) -> int:
    """A cap for a loop that loads this many elements a step.

    Left alone, NVIDIA's assembler issues the loads one by one to stay within 32 registers. Given a cap,
    it issues them together (column means on an H100: 0.94 of copy against 0.79).
    """
    return min(128 if elements <= 64 * 32 * warps else 255, 2048 // warps)


def can_deal(columns: int, rows: int, warps: int, itemsize: int) -> bool:
    """Whether to reduce a block's columns through shared memory. Of few, every thread would read all."""
    return columns >= 32 and min(rows, warps) > 1 and columns * rows * itemsize <= 32 << 10


# Leaves room for the lanes past the end of the last tile.
NARROW_LIMIT = 2**31 - 2**20


def needs_wide(*magnitudes: int) -> bool:
    """Whether any offset or count outgrows 32-bit arithmetic."""
    return max(magnitudes) >= NARROW_LIMIT
