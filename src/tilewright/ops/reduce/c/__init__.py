"""The fields of the struct in tilewright_reduce.h."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilewright.core.c_interface import CInterface, Either, constant
from tilewright.core.dtypes import FP64
from tilewright.ops.reduce.problem import ReduceProblem


def _fields(entry: Mapping[str, Any], problem: ReduceProblem) -> dict[str, Any]:
    x, result = problem.input, problem.output.dtype
    widens = result is FP64 and not x.dtype.is_float  # "mean" of integers, which TW_AVG alone does not say
    return {
        "dtype": constant(x.dtype),
        "op": constant("arg" * problem.indexed + problem.op),
        "shape": list(x.shape),
        "reduced": [int(axis in problem.axes) for axis in range(len(x.shape))],
        "result_dtype": constant(result) if widens else Either(constant(result), 0),
    }


REDUCE_IN_C = CInterface(Path(__file__).with_name("tilewright_reduce.h"), "tw_reduce_problem", _fields)
