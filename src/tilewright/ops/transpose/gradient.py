"""The gradient of a transpose, which is the inverse transpose."""

from __future__ import annotations

from functools import cached_property

from tilewright.core.op import Call
from tilewright.ops.transpose.problem import TransposeOptions, TransposeProblem
from tilewright.runtime.autograd.functions import apply
from tilewright.runtime.autograd.gradient import Buffers, Gradient, Tensors
from tilewright.runtime.chain import Chain


class TransposeGradient(Gradient[TransposeProblem, TransposeOptions]):
    @cached_property
    def _inverse(self) -> TransposeOptions:
        perm = self.problem.perm
        return TransposeOptions(perm=[perm.index(axis) for axis in range(len(perm))])

    def backward(self, gradients: Tensors, saved: Tensors) -> Tensors:
        return {"x": apply(Call(self.op, {"x": gradients["y"]}, self._inverse))[0]}

    def plan_backward(self, chain: Chain, gradients: Buffers, saved: Buffers) -> Buffers:
        return {"x": chain.add(self.op, {"x": gradients["y"]}, self._inverse)["y"]}
