"""What an op tells autograd: which tensors to save, and how to compute its inputs' gradients."""

from __future__ import annotations

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

from torch import Tensor

from tilewright.backends.tensors import torch_dtype, view_of
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError
from tilewright.core.instance import Config
from tilewright.core.op import Call, Op, OptionsT
from tilewright.core.operands import Operands
from tilewright.core.problem import P
from tilewright.core.views import View
from tilewright.runtime.chain import Buffer, Chain

Tensors = Mapping[str, Tensor]
Buffers = Mapping[str, Buffer]
Item = TypeVar("Item")


def problem_of(call: Call) -> Any:
    """The problem of a call on tensors. They need no memory, and their sizes may be symbols."""
    return call.op.describe(Operands({name: view_of(x) for name, x in call.given.items()}), call.options)


class Gradient(ABC, Generic[P, OptionsT]):
    """The gradient of one call. It holds no tensors, so one object serves every call of the same kind."""

    def __init__(self, op: Op[P, OptionsT], problem: P, options: OptionsT, config: Config = None) -> None:
        self.op, self.problem, self.options, self.config = op, problem, options, config

    @staticmethod
    def of(call: Call) -> Gradient:
        if call.op.gradient is None:
            raise ArgumentError(
                f"an input requires grad, and {call.op.name} has no gradient; detach the input"
            )
        return pkgutil.resolve_name(call.op.gradient)(call.op, problem_of(call), call.options, call.config)

    @property
    def saved(self) -> tuple[str, ...]:
        """The names of the operands that `backward` needs. They may be outputs that `for_training` adds."""
        return ()

    @abstractmethod
    def backward(self, gradients: Tensors, saved: Tensors) -> Tensors:
        """The gradient of each differentiable input, from that of each differentiable output, by name.

        It is made of differentiable steps, so that gradients of gradients work.
        """

    def plan_backward(self, chain: Chain, gradients: Buffers, saved: Buffers) -> Buffers | None:
        """Add `backward` to a chain as bare kernels, which cost the host less. None if it is more."""
        return None

    def chain_for(self, views: Sequence[View], device: Device) -> tuple[Chain, list[Buffer | None]] | None:
        """The chain from the outputs' gradients and the saved tensors, with its result for each input."""
        chain, buffers = Chain(device, len(views)), [Buffer(*each) for each in enumerate(views)]
        found = self.plan_backward(chain, *self.named(buffers))
        return None if found is None else (chain, [found.get(name) for name in self.op.inputs])

    def named(self, items: Sequence[Item]) -> tuple[dict[str, Item], dict[str, Item]]:
        """Split a list of the outputs' gradients and the saved tensors, and name its items."""
        count = len(self.differentiable)
        gradients = dict(zip(self.differentiable, items[:count], strict=True))
        return gradients, dict(zip(self.saved, items[count:], strict=True))

    def blend(self, inputs: Tensors, earlier: Tensors) -> Sequence[Tensor]:
        """The outputs of a call that reads their `earlier` contents, as the new tensors that tracers need."""
        raise ArgumentError(f"{self.op.name} reads its out, which cannot be traced")

    @cached_property
    def saved_places(self) -> tuple[int, ...] | None:
        """Where the saved tensors are among the op's inputs and the call's outputs. None if one is absent."""
        names = (*self.op.inputs, *self.problem.outputs.names)
        return tuple(map(names.index, self.saved)) if set(self.saved) <= set(names) else None

    @cached_property
    def differentiable(self) -> tuple[str, ...]:
        """The names of the outputs that have gradients."""
        return tuple(name for name, y in self.problem.outputs.items() if y.dtype.kind not in ("int", "bool"))

    def by_name(self, gradients: Sequence[Tensor | None]) -> Tensors:
        """The outputs' gradients, with zeros for an output that was not used. Empty if none was."""
        outputs = self.problem.outputs
        given = dict(zip(outputs.names, gradients, strict=False))  # training's extra outputs may be left out
        named = [(name, given.get(name)) for name in self.differentiable]
        like = next((dy for _, dy in named if dy is not None), None)
        if like is None:
            return {}
        return {
            name: like.new_zeros(outputs[name].shape, dtype=torch_dtype(outputs[name].dtype))
            if dy is None
            else dy
            for name, dy in named
        }

    def of_inputs(
        self, gradients: Sequence[Tensor | None], saved: Sequence[Tensor]
    ) -> tuple[Tensor | None, ...]:
        """`backward` in autograd's form: by position, with None for a gradient that is absent."""
        named = self.by_name(gradients)
        found = self.backward(named, dict(zip(self.saved, saved, strict=True))) if named else {}
        return tuple(found.get(name) for name in self.op.inputs)
