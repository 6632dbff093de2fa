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


def _pick(problem: ReduceProblem, formulas: dict[str, Any], op: str | None = None) -> Any:
    """The formula for this problem or for one of its ops, or `NoFormula` if the library cannot express it."""
    name = f"arg{problem.op}" if problem.indexed else op or problem.op
    if name not in formulas:
        raise NoFormula(f"it has no {name}")
    if problem.indexed and len(problem.axes) != 1:
        raise NoFormula("it finds indices along one axis only")
    if not problem.axes or (name == "avg" and not problem.result_types[problem.ops.index(name)].is_float):
        raise NoFormula("its reduction means something else here")
    return formulas[name]


def _one_by_one(problem: ReduceProblem, formulas: dict[str, Any]) -> Function:
    """The formula of the problem's op. Several ops that have none together run in turn."""
    if len(problem.ops) == 1 or problem.op in formulas:
        return _pick(problem, formulas)
    steps = [_pick(problem, formulas, op) for op in problem.ops]
    return lambda x: tuple(step(x) for step in steps)


def _torch(problem: ReduceProblem) -> Function:
    import torch
    from torch.linalg import vector_norm

    axes = problem.axes
    correction = problem.correction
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
        "var": lambda x: x.var(axes, correction=correction),
        "std": lambda x: x.std(axes, correction=correction),
        "any": lambda x: x.any(axes),
        "all": lambda x: x.all(axes),
        "var+avg": lambda x: torch.var_mean(x, axes, correction=correction),
        "avg+var": lambda x: torch.var_mean(x, axes, correction=correction)[::-1],
        "std+avg": lambda x: torch.std_mean(x, axes, correction=correction),
        "avg+std": lambda x: torch.std_mean(x, axes, correction=correction)[::-1],
        "argmin": lambda x: x.argmin(axes[0]),
        "argmax": lambda x: x.argmax(axes[0]),
    }
    # aminmax takes one axis or all of them. Neighbouring axes of a dense input flatten into one for free.
    if axes and axes[-1] - axes[0] == len(axes) - 1:
        formulas["min+max"] = lambda x: tuple(x.flatten(axes[0], axes[-1]).aminmax(dim=axes[0]))
    return _one_by_one(problem, formulas)


def _array_methods(library: str, problem: ReduceProblem) -> Function:
    """The formula in a library that has NumPy's array methods."""
    xp = importlib.import_module(library)
    axes = problem.axes
    correction = problem.correction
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
        "var": lambda x: x.var(axes, ddof=correction),
        "std": lambda x: x.std(axes, ddof=correction),
        "any": lambda x: x.any(axes),
        "all": lambda x: x.all(axes),
        "argmin": lambda x: x.argmin(axes[0]),
        "argmax": lambda x: x.argmax(axes[0]),
    }
    return _one_by_one(problem, formulas)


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
