"""The operators in `torch.ops.tilewright`, one for each op, which tracers record.

Eager calls do not go through them, because their dispatcher costs tens of microseconds. Exported programs
name them and hold their options as JSON, so both are part of the stored format.
"""

from __future__ import annotations

import json
import numbers
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tilewright.backends.tensors import torch_dtype
from tilewright.core.dtypes import as_dtype
from tilewright.core.op import Call, Op
from tilewright.runtime.autograd.gradient import Gradient, problem_of
from tilewright.runtime.cache import Runner, find, find_or_make, key_of
from tilewright.runtime.outputs import as_arrays
from tilewright.runtime.plan import make_plan
from tilewright.runtime.runner import make_runner


def _encode(call: Call) -> tuple[str, list[Any]]:
    """The options and the config as JSON, and the tracer's symbols that it refers to."""
    symbols: list[Any] = []

    def plain(value: Any) -> Any:
        if isinstance(value, torch.SymInt):
            symbols.append(value)
            return {"symbol": len(symbols) - 1}
        if isinstance(value, np.ndarray | np.generic | range):
            return np.asarray(value).tolist()
        if isinstance(value, numbers.Real | torch.SymFloat):
            return float(value)
        return operator.index(value) if hasattr(type(value), "__index__") else as_dtype("dtype", value).name

    return json.dumps({**vars(call.options), "config": call.config}, default=plain), symbols


def _decode(op: Op, tensors: Sequence[Tensor | None], text: str, symbols: Sequence[Any]) -> Call:
    fields = json.loads(
        text, object_hook=lambda found: symbols[found["symbol"]] if "symbol" in found else found
    )
    config = fields.pop("config")
    fields = {name: value for name, value in fields.items() if name not in op.inputs}  # older files list them
    return Call(op, dict(zip(op.inputs, tensors, strict=False)), op.options_type(**fields), config=config)


def _tensor_parameters(op: Op) -> list[str]:
    """The names in the schema. Stored programs call the first x, and pass a second for every op."""
    first, *others = op.inputs
    return [first if "x" in others else "x", *(others or ["indices"])]


def kernel_runner(call: Call) -> Runner:
    """The cached runner of a call's kernels."""
    key = call.op, call.arrays, (vars(call.options), call.config), None
    return find(key_of(*key)) or find_or_make(*key, lambda: make_runner(make_plan(call), call))


def run_kernels(call: Call) -> tuple[Tensor, ...]:
    """The outputs of a call on real tensors, past autograd and tracers."""
    return tuple(as_arrays(kernel_runner(call)(call.arrays, None)))


def _functional_runner(call: Call) -> Runner:
    """A runner that changes no input. It updates copies instead, and returns them after the outputs."""
    written = [call.op.inputs.index(name) for name in problem_of(call).inputs_written]
    if not written:
        return kernel_runner(call)
    call = with_tensors(call, [None] * len(call.op.inputs))

    def run(inputs: tuple[Any, ...], out: None) -> tuple[Tensor, ...]:
        tensors = list(inputs)
        for at in written:
            tensors[at] = inputs[at].clone(memory_format=torch.contiguous_format)
        return *run_kernels(with_tensors(call, tensors)), *(tensors[at] for at in written)

    return run


def saved_tensors(rule: Gradient, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor]) -> list[Tensor]:
    """What the rule's `backward` needs."""
    operands = (*inputs, *outputs)
    if (places := rule.saved_places) is not None:
        return [*map(operands.__getitem__, places)]
    # A forced instance or a stored program ran without the outputs that training adds.
    assert rule.op.for_training is not None
    detached = {name: x.detach() for name, x in zip(rule.op.inputs, inputs, strict=True) if x is not None}
    training = Call(rule.op, detached, rule.op.for_training(rule.problem, rule.options))
    named = dict(zip(problem_of(training).outputs.names, call_operator(training), strict=False))
    named |= zip((*rule.op.inputs, *rule.problem.outputs.names), operands, strict=False)
    return [named[name] for name in rule.saved]


@cache
def operator_of(op: Op) -> Any:
    """The op's operator. The first use defines it."""
    first, *others = parameters = _tensor_parameters(op)
    tensors = ", ".join([f"Tensor {first}", *(f"Tensor? {name}" for name in others)])
    count, unused = len(op.inputs), (None,) * (len(parameters) - len(op.inputs))

    def run(*arguments: Any) -> list[Tensor]:
        inputs, options = arguments[:count], arguments[-2:]
        key = run, inputs, options, None  # reading the JSON would take longer than the launch
        runner = find(key_of(*key)) or find_or_make(
            *key, lambda: _functional_runner(_decode(op, inputs, *options))
        )
        return list(as_arrays(runner(inputs, None)))

    def shapes(*arguments: Any) -> list[Tensor]:
        problem = problem_of(_decode(op, arguments[:count], *arguments[-2:]))
        views = [*problem.outputs, *(problem.inputs[name] for name in problem.inputs_written)]
        return [arguments[0].new_empty_strided(y.shape, y.strides, dtype=torch_dtype(y.dtype)) for y in views]

    def setup_context(ctx: Any, inputs: Any, output: list[Tensor]) -> None:
        ctx.rule = Gradient.of(_decode(op, inputs[:count], *inputs[-2:]))
        ctx.save_for_backward(*saved_tensors(ctx.rule, inputs[:count], output))
        ctx.symbols_gradient = None if inputs[-1] else []  # PyTorch takes an empty list for one of tensors

    def backward(ctx: Any, gradients: list[Tensor]) -> tuple[Any, ...]:
        return *ctx.rule.of_inputs(gradients, ctx.saved_tensors), *unused, None, ctx.symbols_gradient

    def one_by_one(info: Any, axes: Any, *arguments: Any) -> tuple[list[Tensor], list[int]]:
        def sample(number: int) -> list[Tensor | None]:
            pairs = zip(arguments[:-2], axes, strict=False)
            return [tensor if axis is None else tensor.select(axis, number) for tensor, axis in pairs]

        results = [defined(*sample(number), *arguments[-2:]) for number in range(info.batch_size)]
        return [torch.stack(each) for each in zip(*results, strict=True)], [0] * len(results[0])

    defined = torch.library.custom_op(
        f"tilewright::{op.name}",
        run,
        mutates_args=(),
        schema=f"({tensors}, str options, SymInt[] symbols) -> Tensor[]",
        tags=(torch.Tag.needs_exact_strides,),  # the result's memory order follows the input's
    )
    defined.register_fake(shapes)
    defined.register_autograd(backward, setup_context=setup_context)
    defined.register_vmap(one_by_one)
    return defined


def call_operator(call: Call) -> list[Tensor]:
    unused = (None,) * (len(_tensor_parameters(call.op)) - len(call.op.inputs))
    return operator_of(call.op)(*call.arrays, *unused, *_encode(call))


def with_tensors(call: Call, tensors: Sequence[Tensor | None]) -> Call:
    return replace(call, inputs=dict(zip(call.op.inputs, tensors, strict=True)), out=None)
