"""Have each program ask the L2 cache for the input of a later one.

A kernel with narrow loads or much arithmetic keeps too few bytes in flight. One instruction of sm_90
fetches a whole stretch, so memory streams at full speed whatever the threads do.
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
    """All count cache lines. A program's share of the input is `rate` / 2^16."""

    rate: Any
    lead: Any
    end: Any


def plan_prefetch(nbytes: int, programs: int, device: Device, lead_bytes: int = 4 << 20) -> Prefetch | Static:
    """For programs that read the first `nbytes` of their input in order."""
    if device.sm < 90:
        return NO_PREFETCH
    lines = nbytes // _LINE_BYTES - 1  # the first may start up to 15 bytes in
    fits = 0 < lines < _MAX_LINES and nbytes <= programs * _MAX_PROGRAM_BYTES
    numbers = ((lines << 16) // programs, lead_bytes // _LINE_BYTES, lines) if fits else (0, 0, 0)
    return Prefetch(*(Scalar(each, "uint32") for each in numbers))
