"""The same norm in other libraries, for benchmarks. Each formula turns a problem into a function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilewright.ops.norm.problem import NormProblem


def _torch(problem: NormProblem) -> Callable[..., Any]:
    from torch.nn import functional

    names, axis = problem.inputs.names, problem.channel_axis
    activation = getattr(functional, problem.activation) if problem.activation else None

    def norm(*arrays: Any) -> Any:
        given = dict(zip(names, arrays, strict=True))
        x, weight, bias = given["x"].movedim(axis, 1), given.get("weight"), given.get("bias")
        if problem.groups is None:
            running = given.get("running_mean"), given.get("running_var")
            y = functional.batch_norm(
                x, *running, weight, bias, problem.training, problem.momentum, problem.eps
            )
        else:
            y = functional.group_norm(x, problem.groups, weight, bias, problem.eps)
        if activation is not None:
            y = activation(y)
        return y.movedim(1, axis)

    return norm


FORMULAS = {"torch": _torch}
