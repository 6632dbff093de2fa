"""The same reduction in other libraries, for benchmarks. Each formula turns a problem into a function."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.core.op import NoFormula
from tilewright.ops.reduce.problem import ReduceProblem

Function = Callable[[Any], Any]


def _pick(problem: ReduceProblem, formulas: dict[str, Any]) -> Any:
    """The formula for this problem, or `NoFormula` if the library cannot express it."""
    name = f"arg{problem.op}" if problem.indexed else problem.op
    if name not in formulas:
        raise NoFormula(f"it has no {name}")
    if problem.indexed and len(problem.axes) != 1:
        raise NoFormula("it finds indices along one axis only")
    if not problem.axes or (name == "avg" and not problem.accumulator.is_float):
        raise NoFormula("its reduction means something else here")
    return formulas[name]


def _torch(problem: ReduceProblem) -> Function:
    from torch.linalg import vector_norm

    axes = problem.axes
    formulas = {
        "sum": lambda x: x.sum(axes),
        "avg": lambda x: x.mean(axes),
        "min": lambda x: x.amin(axes),
        "max": lambda x: x.amax(axes),
        "absmax": lambda x: vector_norm(x, math.inf, axes),
        "norm1": lambda x: vector_norm(x, 1, axes),
        "norm2": lambda x: vector_norm(x, 2, axes),
        "sum_square": lambda x: x.square().sum(axes),
        "logsumexp": lambda x: x.logsumexp(axes),
        "argmin": lambda x: x.argmin(axes[0]),
        "argmax": lambda x: x.argmax(axes[0]),
    }
    return _pick(problem, formulas)


def _array_methods(library: str, problem: ReduceProblem) -> Function:
    """The formula in a library that has NumPy's array methods."""
    xp = importlib.import_module(library)
    axes = problem.axes
    formulas = {
        "sum": lambda x: x.sum(axes),
        "prod": lambda x: x.prod(axes),
        "avg": lambda x: x.mean(axes),
        "min": lambda x: x.min(axes),
        "max": lambda x: x.max(axes),
        "absmax": lambda x: abs(x).max(axes),
        "norm1": lambda x: abs(x).sum(axes),
        "norm2": lambda x: xp.sqrt((x * x).sum(axes)),
        "sum_square": lambda x: (x * x).sum(axes),
        "argmin": lambda x: x.argmin(axes[0]),
        "argmax": lambda x: x.argmax(axes[0]),
    }
    return _pick(problem, formulas)


def _onnx(problem: ReduceProblem) -> Any:
    """The ONNX node for this problem: (operator, attributes, constant inputs)."""
    names = {"avg": "Mean", "norm1": "L1", "norm2": "L2", "sum_square": "SumSquare", "logsumexp": "LogSumExp"}
    names |= {name: name.title() for name in ("sum", "prod", "min", "max")}
    operator = _pick(
        problem, {"argmin": "ArgMin", "argmax": "ArgMax"} | {k: f"Reduce{v}" for k, v in names.items()}
    )
    if problem.indexed:
        return operator, {"axis": problem.axes[0], "keepdims": 0}, ()
    return operator, {"keepdims": 0}, (np.array(problem.axes, np.int64),)


FORMULAS = {
    "torch": _torch,
    "jax": functools.partial(_array_methods, "jax.numpy"),
    "cupy": functools.partial(_array_methods, "cupy"),
    "numpy": functools.partial(_array_methods, "numpy"),
    "onnx": _onnx,
}
