"""Run a call on tensors so that no gradient is lost and no tracer misses it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright.backends import torch_private
from tilewright.backends.tensors import TORCH, refuse_tangent
from tilewright.core.errors import ArgumentTypeError, TilewrightError
from tilewright.core.op import Call
from tilewright.runtime.autograd.gradient import Gradient, problem_of
from tilewright.runtime.autograd.operators import (
    call_operator,
    kernel_runner,
    run_kernels,
    saved_tensors,
    with_tensors,
)
from tilewright.runtime.cache import Runner, find, find_or_make, key_of


class Forward(NamedTuple):
    """An eager call that records its gradient. The caller gets the first `returned` outputs."""

    runner: Runner
    rule: Gradient
    returned: int


def _backward_runner(rule: Gradient, tensors: tuple[Tensor, ...]) -> Runner:
    """The runner of a gradient. `tensors` are the outputs' gradients, and then the saved tensors."""

    def run(tensors: tuple[Tensor, ...], out: None) -> tuple[Tensor | None, ...]:
        return tuple(map(rule.backward(*rule.named(tensors)).get, rule.op.inputs))

    def make() -> Runner:
        planned = rule.chain_for([TORCH.view(x) for x in tensors], TORCH.device(tensors[0]))
        return planned[0].runner(planned[1], tensors[0]) if planned else run

    if any(x is None for x in tensors):  # the call left out an input that the rule saves
        return run
    if any(TORCH.is_traced(x) or TORCH.needs_gradient(x) or not TORCH.is_readable(x) for x in tensors):
        return run
    return find_or_make(rule, tensors, None, None, make)


class Eager(torch.autograd.Function):
    """The autograd node of an eager call."""

    @staticmethod
    def forward(ctx: Any, forward: Forward, *inputs: Tensor | None) -> Any:
        runner, ctx.rule, count = forward
        outputs, rule = runner(inputs, None), forward.rule
        outputs = outputs if type(outputs) is tuple else (outputs,)
        if rule.saved:
            ctx.save_for_backward(*saved_tensors(rule, inputs, outputs))
        if count == 1:
            return outputs[0]
        ctx.set_materialize_grads(False)
        return outputs[:count]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        rule = ctx.rule
        if torch.compiler.is_compiling():  # compiled autograd, whose bytecode tracer cannot follow us
            return None, *torch.compiler.disable(rule.of_inputs)(gradients, ctx.saved_tensors)
        if len(gradients) > 1:
            gradients = tuple(rule.by_name(gradients).values())
        if not gradients or gradients[0] is None:
            return None, *rule.of_inputs((), ())
        tensors = gradients + ctx.saved_tensors
        runner = find(key_of(rule, tensors, None)) or _backward_runner(rule, tensors)
        return None, *runner(tensors, None)


class _Transformable(torch.autograd.Function):
    """The node that torch.func needs. It is several times slower to call."""

    generate_vmap_rule = True

    @staticmethod
    def forward(call: Call, *inputs: Tensor | None) -> tuple[Tensor, ...]:
        return tuple(call_operator(with_tensors(call, inputs)))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: tuple[Tensor, ...]) -> None:
        call, *tensors = inputs
        if call.op.gradient or any(ctx.needs_input_grad):
            ctx.rule = Gradient.of(with_tensors(call, tensors))
            ctx.save_for_backward(*saved_tensors(ctx.rule, tensors, output))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *ctx.rule.of_inputs(gradients, ctx.saved_tensors)


def _traced(call: Call) -> Sequence[Tensor]:
    if torch_private.are_transforms_active():
        return _Transformable.apply(with_tensors(call, [None] * len(call.arrays)), *call.arrays)
    try:
        return call_operator(call)
    except (NotImplementedError, TypeError) as error:
        subclasses = [(name, type(x)) for name, x in call.given.items() if type(x) is not Tensor]
        if not subclasses or isinstance(error, TilewrightError):
            raise
        name, subclass = subclasses[0]
        raise ArgumentTypeError(
            f"{name} is a {subclass.__name__}, which does not run Tilewright's operators; pass a plain tensor"
        ) from error


def apply(call: Call) -> Sequence[Tensor]:
    """The outputs of a call on tensors, by the cheapest way that autograd and tracers can follow."""
    given = call.given
    for name, x in given.items():
        refuse_tangent(name, x)
    if any(map(TORCH.is_traced, given.values())):
        outputs, problem = _traced(call), problem_of(call)
        count = len(problem.outputs)
        for name, updated in zip(problem.inputs_written, outputs[count:], strict=True):
            given[name].copy_(updated.detach())
        return outputs[:count]
    if not any(map(TORCH.needs_gradient, given.values())):
        return run_kernels(call)
    rule = Gradient.of(call)
    outputs = Eager.apply(Forward(kernel_runner(call), rule, len(rule.problem.outputs)), *call.arrays)
    return outputs if type(outputs) is tuple else (outputs,)
