"""L2 prefetching: each program prefetches the input of a later program.

A kernel with narrow loads or much arithmetic keeps too few bytes in flight. On sm_90, one instruction
prefetches a whole range of addresses, so memory streams at full speed whatever the threads do.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright.core.axes import Run, merge_runs, volume
from tilewright.core.device import Device
from tilewright.core.program import Divider, Scalar, Static
from tilewright.core.views import VECTOR_BYTES, View

_LINE_BYTES = 128
_MAX_PROGRAM_BYTES = 256 << 10
_MAX_LINES = 1 << 30
_MAX_SEGMENTED_LINES = 1 << 27  # the kernel counts their 16-byte units in 31 bits
_MIN_SEGMENT_BYTES = 256  # each segment costs an instruction
NO_PREFETCH = Static(None)


class Prefetch(NamedTuple):
    """A kernel's prefetch arguments, in cache lines.

    Each program prefetches `rate` / 2^16 lines, `lead` lines ahead of its own, and none past `end`.
    """

    rate: Any
    lead: Any
    end: Any


class SegmentedPrefetch(NamedTuple):
    """A `Prefetch` of an input with gaps, such as a channel slice. Its lines count no gaps.

    The input is a row of dense segments. Their `length` and `pitch` count units of 16 bytes.
    """

    rate: Any
    lead: Any
    end: Any
    length: Any
    pitch: Any


def plan_prefetch(
    x: View, order: Sequence[Run], programs: int, device: Device, lead_bytes: int = 4 << 20
) -> Prefetch | SegmentedPrefetch | Static:
    """The prefetch for programs that read x in turn.

    `order` has its axes as they are read, fastest first, with strides in bytes. It is empty if there is no
    such order.
    """
    if device.sm < 90:
        return NO_PREFETCH
    idle = Prefetch(*[Scalar(0, "uint32")] * 3)  # it shares its binary with inputs that are prefetched
    runs = merge_runs(Run(run.extent, run.source) for run in order)
    nbytes = volume(runs)
    lines = nbytes // _LINE_BYTES - 1  # one fewer, since the start is rounded up to 16 bytes
    if not 0 < lines < _MAX_LINES or nbytes > programs * _MAX_PROGRAM_BYTES or runs[0].source != 1:
        return idle
    numbers = ((lines << 16) // programs, lead_bytes // _LINE_BYTES, lines)
    rate, lead, end = (Scalar(each, "uint32") for each in numbers)
    if len(runs) == 1:
        return Prefetch(rate, lead, end)
    length, pitch = runs[0].extent, runs[1].source
    aligned = math.gcd(x.alignment, length, pitch) == VECTOR_BYTES
    worthwhile = nbytes > lead_bytes and _MIN_SEGMENT_BYTES <= length < pitch
    if len(runs) > 2 or not (aligned and worthwhile) or lines >= _MAX_SEGMENTED_LINES:
        return idle
    units = Divider.of(length // VECTOR_BYTES)._replace(value=Scalar(length // VECTOR_BYTES, "int32"))
    return SegmentedPrefetch(rate, lead, end, units, Scalar(pitch // VECTOR_BYTES, "int64"))
