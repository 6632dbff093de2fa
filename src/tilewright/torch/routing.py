"""Where a public function's request goes when its tensor needs a gradient or is being traced."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tilewright.backends.arrays import kind_of
from tilewright.backends.tensors import TORCH, lost_gradient, refuse_tangent, torch_dtype
from tilewright.core.errors import ArgumentError, ArgumentTypeError
from tilewright.core.op import arguments_for, options_of
from tilewright.ops.pool import POOL
from tilewright.ops.pool.backward.problem import training_options
from tilewright.ops.pool.problem import PoolProblem
from tilewright.runtime.dispatch import plan_for
from tilewright.runtime.outputs import as_arrays
from tilewright.runtime.plan import Request, Runner, make_runner
from tilewright.runtime.registry import resolve
from tilewright.torch import pool_gradients, reduce_gradients  # noqa: F401 (they register their rules)
from tilewright.torch.calls import Call, Gradient
from tilewright.torch.operators import Eager, Pooled, apply


def _call_of(request: Request) -> tuple[Call, int]:
    """The call to run, and how many of its outputs the caller asked for."""
    op, x, indices = request.op, request.x, request.indices
    refuse_tangent("x", x)
    if indices is not None and kind_of("indices", indices) is not TORCH:
        raise ArgumentTypeError(f"indices is a {kind_of('indices', indices).label}; pass a tensor, like x")
    if request.out is not None and TORCH.needs_gradient(x):
        raise lost_gradient("x")
    config = None if request.config is None else resolve(op, request.config).config
    call = Call(op, options_of(op.describe, request.arguments), config)
    problem = call.problem(x, indices)
    # A forced instance may be one without indices, so it runs the call as it was asked for.
    if op is POOL and config is None and TORCH.needs_gradient(x):
        assert isinstance(problem, PoolProblem)
        call = Call(op, training_options(call.options, problem))
    return call, len(problem.outputs)


def training_request(request: Request) -> Request:
    """What the kernels get for a request whose tensor needs a gradient."""
    return replace(request, arguments=arguments_for(request.op.describe, **_call_of(request)[0].options))


def _traced_into(call: Call, x: Tensor, out: Any, indices: Tensor | None) -> Any:
    """An operator returns new tensors, so they are copied into `out`."""
    problem: Any = call.problem(x, indices)
    found = [(tuple(y.shape), y.dtype) if isinstance(y, Tensor) else type(y) for y in as_arrays(out)]
    if found != (wanted := [(view.shape, torch_dtype(view.dtype)) for view in problem.outputs]):
        raise ArgumentError(
            f"out has the shapes and dtypes {found}; pass tensors like the result's, {wanted}"
        )
    if problem.reads_output:
        call = replace(call, options=call.options | {"beta": 0, "dtype": problem.accumulator})
    results = list(apply(call, x, indices))
    if problem.reads_output:
        results[0] = results[0] + problem.beta * as_arrays(out)[0].to(results[0].dtype)
    for target, result in zip(as_arrays(out), results, strict=True):
        target.copy_(result)
    return out


def runner_for(request: Request) -> Runner:
    call, count = _call_of(request)
    if TORCH.is_traced(request.x) or TORCH.is_traced(request.indices):

        def run_traced(x: Tensor, out: Any, indices: Tensor | None) -> Any:
            if out is not None:
                return _traced_into(call, x, out, indices)
            outputs = apply(call, x, indices)
            return outputs[0] if count == 1 else tuple(outputs)

        return run_traced
    launch = make_runner(plan_for(training_request(request)), request)
    rule = Gradient.of(call, request.x, request.indices)
    # The public `apply` would first look for transforms again.
    if call.op is POOL and count == 1 and call.config is None and not rule.problem.power:
        record = super(torch.autograd.Function, Pooled).apply
        return lambda x, out, indices: record(x, launch, rule)
    record = super(torch.autograd.Function, Eager).apply
    return lambda x, out, indices: record(x, indices, launch, rule, count)
