"""The gradient of a transpose, which is the inverse transpose."""

from __future__ import annotations

from tilewright.core.op import Call
from tilewright.ops.transpose.problem import TransposeOptions, TransposeProblem
from tilewright.runtime.autograd.functions import apply
from tilewright.runtime.autograd.gradient import Gradient, Tensors


class TransposeGradient(Gradient[TransposeProblem, TransposeOptions]):
    def backward(self, gradients: Tensors, saved: Tensors) -> Tensors:
        perm = self.problem.perm
        inverse = TransposeOptions(perm=[perm.index(axis) for axis in range(len(perm))])
        (dx,) = apply(Call(self.op, {"x": gradients["y"]}, inverse))
        return {"x": dx}
