"""The fields of the struct in tilewright_reduce.h."""

from pathlib import Path
from typing import Any

from tilewright.core.c_interface import CInterface, Either, constant
from tilewright.core.dtypes import FP64
from tilewright.core.op import Entry
from tilewright.ops.reduce.problem import ReduceProblem


def _fields(entry: Entry, problem: ReduceProblem) -> dict[str, Any]:
    x = problem.input
    result = problem.output.dtype
    widens = result is FP64 and not x.dtype.is_float  # "mean" of integers, which TW_AVG alone does not say
    return {
        "dtype": constant(x.dtype),
        "op": constant(f"arg{problem.op}" if problem.indexed else problem.op),
        "shape": list(x.shape),
        "reduced": [int(axis in problem.axes) for axis in range(len(x.shape))],
        "result_dtype": constant(result) if widens else Either(constant(result), 0),
    }


def _buffer_fields(problem: ReduceProblem) -> dict[str, str]:
    """An argmax has no values, so its indices are the output."""
    return {"x": "input", "y": "output", "indices": "indices" if problem.has_values else "output"}


_HEADER = Path(__file__).with_name("tilewright_reduce.h")
REDUCE_IN_C = CInterface(_HEADER, "tw_reduce_problem", _fields, buffer_fields=_buffer_fields)
