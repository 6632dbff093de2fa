"""Where a kernel runs, or what it is compiled for."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Literal

from tilewright.core.targets import architecture, shared_bytes_of

# The usual targets. Any other that Triton supports works too.
TARGETS = ("sm_80", "sm_90", "gfx90a", "gfx942", "gfx950", "gfx1201")


@dataclass(frozen=True)
class Device:
    """`cores` counts CPU threads or multiprocessors; `cache_bytes` is the last-level cache."""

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
    def shared_bytes(self) -> int:
        """The most shared memory that a GPU's block may have. The interpreter has no limit."""
        return shared_bytes_of(self.arch) if self.kind == "gpu" else sys.maxsize

    @property
    def sm(self) -> int:
        """NVIDIA's compute capability, such as 90; 0 on every other device."""
        return int(self.arch[3:]) if self.arch.startswith("sm_") else 0


INTERPRETER = Device("interpret", "interpret", "Triton interpreter")


def target(arch: str) -> Device:
    """A GPU to compile for, which need not be present."""
    arch = architecture(arch)
    return Device("gpu", arch, arch)
