"""The runners of public functions whose tensors need a gradient or are being traced."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from torch import Tensor

from tilewright.backends import torch_private
from tilewright.backends.arrays import kind_of
from tilewright.backends.tensors import TORCH, lost_gradient, refuse_tangent, torch_dtype
from tilewright.core.errors import ArgumentError, ArgumentTypeError
from tilewright.core.op import Call
from tilewright.runtime.autograd.functions import Eager, Forward, apply
from tilewright.runtime.autograd.gradient import Gradient, problem_of
from tilewright.runtime.cache import Runner
from tilewright.runtime.native.direct import native_runner
from tilewright.runtime.outputs import as_arrays
from tilewright.runtime.plan import make_plan
from tilewright.runtime.registry import resolve
from tilewright.runtime.runner import make_runner


def training_call(call: Call) -> Call:
    """The call that the kernels get: with the outputs that a gradient needs, and its config as plain data."""
    for name, x in call.given.items():
        if kind_of(name, x) is not TORCH:
            raise ArgumentTypeError(
                f"{name} is a {kind_of(name, x).label}; pass a tensor, like the other input"
            )
        refuse_tangent(name, x)
        if call.out is not None and TORCH.needs_gradient(x):
            raise lost_gradient(name)
    if call.config is not None:  # a forced instance may be unable to write more outputs
        return replace(call, config=resolve(call.op, call.config).config)
    if call.op.for_training and any(map(TORCH.needs_gradient, call.given.values())):
        return replace(call, options=call.op.for_training(problem_of(call), call.options))
    return call


def recording_runner(call: Call) -> Runner:
    """The runner of an eager call that needs a gradient."""
    training = training_call(call)
    rule, count = Gradient.of(training), len(problem_of(call).outputs)
    plan = make_plan(training)
    if runner := native_runner(plan, rule, count):
        return runner
    forward, record = Forward(make_runner(plan, training), rule, count), torch_private.bare_apply(Eager)
    return lambda inputs, out: record(forward, *inputs)


def _traced_into(call: Call) -> Any:
    """An operator returns new tensors, so they are copied into `out`."""
    problem, targets = problem_of(call), as_arrays(call.out)
    found = [(tuple(y.shape), y.dtype) if isinstance(y, Tensor) else type(y) for y in targets]
    if found != (wanted := [(view.shape, torch_dtype(view.dtype)) for view in problem.outputs]):
        raise ArgumentError(
            f"out has the shapes and dtypes {found}; pass tensors like the result's, {wanted}"
        )
    if problem.outputs_read:
        results = Gradient.of(call).blend(call.given, dict(zip(problem.outputs.names, targets, strict=True)))
    else:
        results = apply(call)
    for target, result in zip(targets, results, strict=True):
        target.copy_(result)
    return call.out


def traced_runner(call: Call) -> Runner:
    """The runner of a call that a tracer must see. It serves that one call."""
    training, count = training_call(call), len(problem_of(call).outputs)

    def run(inputs: tuple[Any, ...], out: Any) -> Any:
        if out is not None:
            return _traced_into(training)
        outputs = apply(training)
        return outputs[0] if count == 1 else tuple(outputs[:count])

    return run
