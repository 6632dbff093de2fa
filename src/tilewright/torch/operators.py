"""Run a call so that autograd and tracers see it.

Eager calls take an autograd function straight to the kernels. Only traced ones go through the operators
in `torch.ops.tilewright`, because their dispatcher costs tens of microseconds.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from tilewright.backends.tensors import TORCH, refuse_tangent, torch_dtype
from tilewright.core.errors import ArgumentTypeError, TilewrightError
from tilewright.core.op import Op
from tilewright.ops import OPS
from tilewright.runtime.dispatch import remember, shortcut
from tilewright.runtime.plan import Runner
from tilewright.torch.calls import Call, Gradient

_SCHEMA = "(Tensor x, Tensor? indices, str options, SymInt[] symbols) -> Tensor[]"
_fingerprint, _is_transforming = TORCH.fingerprint, torch._C._are_functorch_transforms_active


def _remember(ctx: Any, rule: Gradient, x: Tensor, indices: Tensor | None, outputs: Sequence[Tensor]) -> None:
    ctx.rule = rule
    ctx.save_for_backward(*rule.keep(x, indices, outputs))


def _gradient(ctx: Any, dy: Tensor | None) -> Tensor | None:
    return None if dy is None else ctx.rule.backward(dy, *ctx.saved_tensors)


# Reading and writing the options' JSON would take longer than the rest of a launch.
_decoded = lru_cache(1024)(Call.decoded)


def _define(op: Op) -> Any:
    def run(x: Tensor, indices: Tensor | None, options: str, symbols: list[int]) -> list[Tensor]:
        return list(_decoded(op, options, tuple(symbols)).launch(x, indices))

    def shapes(x: Tensor, indices: Tensor | None, options: str, symbols: list[int]) -> list[Tensor]:
        views = Call.decoded(op, options, symbols).problem(x, indices).outputs
        return [x.new_empty_strided(y.shape, y.strides, dtype=torch_dtype(y.dtype)) for y in views]

    def setup_context(ctx: Any, inputs: Any, output: list[Tensor]) -> None:
        x, indices, options, symbols = inputs
        _remember(ctx, Gradient.of(Call.decoded(op, options, symbols), x, indices), x, indices, output)
        ctx.symbols_gradient = None if symbols else []  # PyTorch takes an empty list for one of tensors

    def backward(ctx: Any, gradients: list[Tensor]) -> tuple[Any, ...]:
        return _gradient(ctx, gradients[0]), None, None, ctx.symbols_gradient

    def one_by_one(info: Any, axes: Any, *arguments: Any) -> tuple[list[Tensor], list[int]]:
        def sample(number: int) -> list[Tensor | None]:
            pairs = zip(arguments[:2], axes, strict=False)
            return [tensor if axis is None else tensor.select(axis, number) for tensor, axis in pairs]

        results = [operator(*sample(number), *arguments[2:]) for number in range(info.batch_size)]
        return [torch.stack(each) for each in zip(*results, strict=True)], [0] * len(results[0])

    # The result's memory order follows the input's, so a compiler must keep the strides that it traced.
    operator = torch.library.custom_op(
        f"tilewright::{op.name}", run, mutates_args=(), schema=_SCHEMA, tags=(torch.Tag.needs_exact_strides,)
    )
    operator.register_fake(shapes)
    operator.register_autograd(backward, setup_context=setup_context)
    operator.register_vmap(one_by_one)
    return operator


_OPERATORS = {op: _define(op) for op in OPS.values()}


class Eager(torch.autograd.Function):
    """`launch` gives the outputs, of which the caller gets `count`. The others serve only the gradient."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, indices: Tensor | None, launch: Runner, rule: Gradient, count: int
    ) -> Any:
        outputs = launch(x, None, indices)
        outputs = outputs if type(outputs) is tuple else (outputs,)
        _remember(ctx, rule, x, indices, outputs)
        if count > 1:
            ctx.set_materialize_grads(False)
        return outputs[0] if count == 1 else outputs

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, *_: Any) -> tuple[Any, ...]:
        return _gradient(ctx, dy), None, None, None, None


class Pooled(torch.autograd.Function):
    """`Eager` for pooling, with the fewest steps: they can be what limits a model of many small layers."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, launch: Runner, rule: Any) -> Tensor:
        ctx.rule, y = rule, launch(x, None, None)
        if type(y) is tuple:
            y, taps = y
            ctx.save_for_backward(taps)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
        rule, saved = ctx.rule, ctx.saved_tensors
        taps = saved[0] if saved else None
        if type(dy) is Tensor and not _is_transforming():
            key = rule, _fingerprint(dy), saved and _fingerprint(taps)
            if runner := shortcut(key):
                return runner(dy, None, taps), None, None
            if runner := rule.plain_backward(dy, taps):
                remember(key, runner)
        return rule.backward(dy, *saved), None, None


class _Transformable(torch.autograd.Function):
    """The form that torch.func needs. It is several times slower to call."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, indices: Tensor | None, rule: Gradient) -> tuple[Tensor, ...]:
        return tuple(_OPERATORS[rule.call.op](x, indices, *rule.call.encoded))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: tuple[Tensor, ...]) -> None:
        x, indices, rule = inputs
        _remember(ctx, rule, x, indices, output)

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, *_: Any) -> tuple[Any, ...]:
        return _gradient(ctx, dy), None, None


def apply(call: Call, x: Tensor, indices: Tensor | None = None) -> Sequence[Tensor]:
    """The call's outputs, by the cheapest way that loses no gradient and hides from no tracer."""
    refuse_tangent("x", x)
    if TORCH.is_traced(x) or (indices is not None and TORCH.is_traced(indices)):
        if _is_transforming():
            return _Transformable.apply(x, indices, Gradient.of(call, x, indices))
        try:
            return _OPERATORS[call.op](x, indices, *call.encoded)
        except (NotImplementedError, TypeError) as error:
            if type(x) is Tensor or isinstance(error, TilewrightError):
                raise
            raise ArgumentTypeError(
                f"x is a {type(x).__name__}, which does not run Tilewright's operators; pass a plain tensor"
            ) from error
    if TORCH.needs_gradient(x):
        rule = Gradient.of(call, x, indices)
        outputs = Eager.apply(
            x, indices, lambda x, _, at: call.launch(x, at), rule, len(rule.problem.outputs)
        )
        return outputs if type(outputs) is tuple else (outputs,)
    return call.launch(x, indices)
