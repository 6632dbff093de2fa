"""GPU architectures: their names, and how much shared memory each gives a block."""

from __future__ import annotations

import re
import sys

from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError, show, suggest

# The usual targets. Any other that Triton supports works too.
TARGETS = ("sm_80", "sm_90", "gfx90a", "gfx942", "gfx950", "gfx1201")

_SHARED_KIB = {
    64: "sm_75 gfx908 gfx90a gfx942 gfx1100 gfx1101 gfx1102 gfx1150 gfx1151 gfx1200 gfx1201",
    99: "sm_86 sm_89 sm_120 sm_121",
    160: "gfx950",
    163: "sm_80 sm_87",
    227: "sm_90 sm_100 sm_103",
}
_SHARED_BYTES = {arch: kib << 10 for kib, names in _SHARED_KIB.items() for arch in names.split()}
# Triton 3.6, 3.7 and 3.9 compile for these. Whether it does for another name takes a trial.
KNOWN_TARGETS = tuple(sorted(_SHARED_BYTES, key=lambda arch: (arch.startswith("gfx"), len(arch), arch)))
_NAMES = (
    r"(sm_[1-9][0-9])",
    r"(sm_9[0-9])a",
    r"(sm_[1-9][0-9]{2})[af]?",
    r"(gfx[1-9][0-9]{1,2}[0-9a-f])(?::(?:xnack|sramecc)[+-]){0,2}",
)


def architecture(name: str) -> str:
    """A target's name without its suffixes, which do not change what Triton compiles."""
    for pattern in _NAMES:
        if isinstance(name, str) and (match := re.fullmatch(pattern, name)):
            return match[1]
    raise ArgumentError(
        f"target={show(name)} is not a GPU's name, such as sm_89, sm_90a or gfx90a:xnack-; "
        f"{suggest(name, KNOWN_TARGETS)}"
    )


def target(arch: str) -> Device:
    """A GPU to compile for, which need not be present."""
    arch = architecture(arch)
    return Device("gpu", arch, arch)


def max_shared_bytes(device: Device) -> int:
    """The shared memory that a block may have. An unknown GPU gets the smallest size of its maker's GPUs."""
    if device.kind != "gpu":  # the interpreter has no limit
        return sys.maxsize
    arch = device.arch
    if arch in _SHARED_BYTES:
        return _SHARED_BYTES[arch]
    if arch.startswith("sm_"):
        return (99 if int(arch[3:]) >= 80 else 48) << 10
    return 64 << 10
