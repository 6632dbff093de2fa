"""The arguments that every transpose kernel takes."""

from __future__ import annotations

from typing import Any

from tilewright.backends.gpu.limits import needs_64bit_offsets
from tilewright.backends.gpu.prefetch import plan_prefetch
from tilewright.core.axes import Run, by_source
from tilewright.core.device import Device
from tilewright.core.program import Pointer
from tilewright.core.views import View
from tilewright.ops.transpose.problem import WordTranspose

_WORD_TYPES = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}
_MAX_SLAB_BYTES, _LEAD_BYTES = 4 << 20, 2 << 20  # on an H100, larger slabs lose 4% by prefetching


def pointers(transpose: WordTranspose, load_vector: int, store_vector: int) -> dict[str, Pointer]:
    """The pointers to x and y, aligned for loads and stores of this many words."""
    element = _WORD_TYPES[transpose.word]
    return {
        "x": Pointer("x", element, load_vector * transpose.word),
        "y": Pointer("y", element, store_vector * transpose.word),
    }


def has_64bit_offsets(transpose: WordTranspose) -> bool:
    source_reach = sum((run.extent - 1) * abs(run.source) for run in transpose.runs)
    target_reach = sum((run.extent - 1) * abs(run.target) for run in transpose.runs)
    return needs_64bit_offsets(transpose.count, source_reach, target_reach)


def prefetch(x: View, transpose: WordTranspose, programs: int, device: Device) -> Any:
    """The prefetch for programs that take x in small slabs, if the slowest axis stays the slowest."""
    order, slowest = by_source(transpose.runs), transpose.runs[-1]
    slab_bytes = transpose.count // slowest.extent * transpose.word
    runs = [Run(transpose.word, 1), *(Run(run.extent, run.source * transpose.word) for run in order)]
    is_in_order = order[-1] == slowest and slab_bytes <= _MAX_SLAB_BYTES
    return plan_prefetch(x, runs if is_in_order else [], programs, device, _LEAD_BYTES)
