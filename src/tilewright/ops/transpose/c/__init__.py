"""The fields of the struct in tilewright_transpose.h."""

from pathlib import Path
from typing import Any

from tilewright.core.c_interface import CInterface, constant
from tilewright.core.op import Entry
from tilewright.ops.transpose.problem import TransposeProblem


def _fields(entry: Entry, problem: TransposeProblem) -> dict[str, Any]:
    return {
        "dtype": constant(problem.input.dtype),
        "shape": list(problem.input.shape),
        "perm": list(problem.perm),
    }


TRANSPOSE_IN_C = CInterface(
    Path(__file__).with_name("tilewright_transpose.h"),
    "tw_transpose_problem",
    _fields,
    buffer_fields=lambda problem: {"x": "input", "y": "output"},
)
