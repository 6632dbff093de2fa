"""The fields of the struct in tilewright_reduce.h."""

from pathlib import Path
from typing import Any

from tilewright.core.c_interface import CInterface, Either, constant
from tilewright.core.dtypes import FP64
from tilewright.core.errors import UnsupportedError
from tilewright.core.op import Entry
from tilewright.ops.reduce.definitions import VARIANCE_OPS
from tilewright.ops.reduce.problem import ReduceProblem


def _op_constant(name: str, problem: ReduceProblem) -> str:
    if problem.indexed:
        return constant(f"arg{name}")
    if name not in VARIANCE_OPS or problem.correction == 0:
        return constant(name)
    if problem.correction != 1:
        raise UnsupportedError(f"C names only the corrections 0 and 1, and this one is {problem.correction}")
    return constant(f"sample_{name}")


def _fields(entry: Entry, problem: ReduceProblem) -> dict[str, Any]:
    x = problem.input
    result = problem.output.dtype
    if len(problem.ops) > 1:
        op = " | ".join(f"TW_WITH({_op_constant(name, problem)})" for name in problem.outputs.names)
        result_dtype: Any = 0
    else:
        op = _op_constant(problem.op, problem)
        # "mean" of integers gives fp64, which TW_AVG alone does not say.
        widens = problem.op == "avg" and result is FP64 and not x.dtype.is_float
        result_dtype = constant(result) if widens else Either(constant(result), 0)
    return {
        "dtype": constant(x.dtype),
        "op": op,
        "shape": list(x.shape),
        "reduced": [int(axis in problem.axes) for axis in range(len(x.shape))],
        "result_dtype": result_dtype,
    }


def _buffer_fields(problem: ReduceProblem) -> dict[str, str]:
    """An argmax has no values, so its indices are the output. The results of several ops have no field."""
    return {"x": "input", "y": "output", "indices": "indices" if problem.has_values else "output"}


_HEADER = Path(__file__).with_name("tilewright_reduce.h")
REDUCE_IN_C = CInterface(_HEADER, "tw_reduce_problem", _fields, buffer_fields=_buffer_fields)
