"""L2 prefetching: each program prefetches the input of a later program.

A kernel with narrow loads or much arithmetic keeps too few bytes in flight. On sm_90, one instruction
prefetches a whole range of addresses, so memory streams at full speed whatever the threads do.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from tilewright.core.device import Device
from tilewright.core.program import Scalar, Static

_LINE_BYTES = 128
_MAX_PROGRAM_BYTES = 256 << 10
_MAX_LINES = 1 << 30
NO_PREFETCH = Static(None)


class Prefetch(NamedTuple):
    """A kernel's prefetch arguments, in cache lines.

    Each program prefetches `rate` / 2^16 lines, `lead` lines ahead of its own, and none past `end`.
    """

    rate: Any
    lead: Any
    end: Any


def plan_prefetch(nbytes: int, programs: int, device: Device, lead_bytes: int = 4 << 20) -> Prefetch | Static:
    """The prefetch arguments for programs that read the first `nbytes` of their input in order."""
    if device.sm < 90:
        return NO_PREFETCH
    lines = nbytes // _LINE_BYTES - 1  # one fewer, since the start is rounded up to 16 bytes
    fits = 0 < lines < _MAX_LINES and nbytes <= programs * _MAX_PROGRAM_BYTES
    numbers = ((lines << 16) // programs, lead_bytes // _LINE_BYTES, lines) if fits else (0, 0, 0)
    return Prefetch(*(Scalar(each, "uint32") for each in numbers))
