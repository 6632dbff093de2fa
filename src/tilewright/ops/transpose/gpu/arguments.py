"""The arguments that every transpose kernel takes."""

from __future__ import annotations

from tilewright.backends.gpu.limits import needs_64bit_offsets
from tilewright.core.program import Pointer
from tilewright.ops.transpose.problem import WordTranspose

_WORD_TYPES = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}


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
