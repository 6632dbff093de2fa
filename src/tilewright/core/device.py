"""Where a kernel runs, or what it is compiled for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Device:
    """A CPU, a GPU or Triton's interpreter.

    `cores` counts CPU threads or multiprocessors. `cache_bytes` is the size of the last-level cache.
    """

    kind: Literal["cpu", "gpu", "interpret"]
    arch: str
    name: str
    index: int = 0
    cores: int = 132
    cache_bytes: int = 0

    def __str__(self) -> str:
        return f"cuda:{self.index}" if self.kind == "gpu" else self.kind

    @property
    def backend(self) -> str:
        return "cpu" if self.kind == "cpu" else "gpu"

    @property
    def warp_size(self) -> int:
        return 64 if self.arch.startswith("gfx9") else 32

    @property
    def sm(self) -> int:
        """NVIDIA's compute capability, such as 90; 0 on every other device."""
        return int(self.arch[3:]) if self.arch.startswith("sm_") else 0


INTERPRETER = Device("interpret", "interpret", "Triton interpreter")
