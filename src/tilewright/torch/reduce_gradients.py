"""The gradients of reductions and transposes. Elementwise steps are PyTorch's; reductions are ours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from tilewright.backends.tensors import torch_dtype
from tilewright.ops.reduce import REDUCE
from tilewright.ops.reduce.problem import RANKING_OPS, ReduceProblem
from tilewright.ops.transpose import TRANSPOSE
from tilewright.ops.transpose.problem import TransposeProblem
from tilewright.torch.calls import Call, Gradient
from tilewright.torch.operators import apply


class Transposing(Gradient, op=TRANSPOSE):
    problem: TransposeProblem

    @cached_property
    def _inverse(self) -> Call:
        perm = self.problem.perm
        return Call(TRANSPOSE, {"perm": [perm.index(axis) for axis in range(len(perm))]})

    def backward(self, dy: Tensor, *kept: Tensor) -> Tensor:
        return apply(self._inverse, dy)[0]


class Reducing(Gradient, op=REDUCE):
    """A result is computed again where it is needed: the caller's may be scaled, rounded or overwritten."""

    problem: ReduceProblem

    def keep(self, x: Tensor, indices: Tensor | None, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if self.problem.indexed:
            return (outputs[-1], x) if self.problem.op == "absmax" else outputs[-1:]
        return () if self.problem.op in ("sum", "avg") else (x,)

    def _reduce(self, op: str, x: Tensor) -> Tensor:
        options = {"op": op, "axis": self.problem.axes, "keepdims": True}
        return apply(Call(REDUCE, options | {"propagate_nan": self.problem.propagate_nan}), x)[0]

    def _shape(self, *, reduced: bool) -> list[int]:
        """The input's shape, with 1 along every axis but the reduced ones, or but the kept ones."""
        shape, axes = self.problem.input.shape, self.problem.axes
        return [extent if (axis in axes) == reduced else 1 for axis, extent in enumerate(shape)]

    def _other_factors(self, x: Tensor) -> Tensor:
        """The product of all before an element and all after it, which no zero can spoil."""
        axes = self.problem.axes
        last = tuple(range(x.dim() - len(axes), x.dim()))
        moved = x.movedim(axes, last)
        rows = moved.reshape(*moved.shape[: x.dim() - len(axes)], self.problem.count)

        def before(factors: Tensor) -> Tensor:
            return torch.cat([torch.ones_like(factors[..., :1]), factors[..., :-1]], -1).cumprod(-1)

        return (before(rows) * before(rows.flip(-1)).flip(-1)).reshape(moved.shape).movedim(last, axes)

    def _to_winners(self, dy: Tensor, kept: Sequence[Tensor]) -> Tensor:
        op = self.problem.op
        if self.problem.indexed:
            positions = torch.arange(self.problem.count, device=dy.device).view(self._shape(reduced=True))
            wins = positions == kept[0].reshape(dy.shape)
        else:
            x = kept[0].detach().to(dy.dtype)
            ranked, best = x.abs() if op == "absmax" else x, self._reduce(op, x)
            wins = (ranked == best) | (ranked.isnan() & best.isnan())
            dy = dy / self._reduce("sum", wins)
        return torch.where(wins, dy * kept[-1].to(dy.dtype).sign() if op == "absmax" else dy, 0)

    def _slope(self, x: Tensor) -> Tensor:
        match self.problem.op:
            case "prod":
                return self._other_factors(x)
            case "norm1":
                return x.sign()
            case "sum_square":
                return 2 * x
            case "norm2":
                norm = self._reduce("norm2", x)
                return torch.where(norm == 0, 0, x / torch.where(norm == 0, 1, norm))
        total = self._reduce("logsumexp", x)
        return (x - torch.where(total == -math.inf, 0, total)).exp()  # -inf - -inf would be NaN

    def backward(self, dy: Tensor, *kept: Tensor) -> Tensor:
        problem, dtype = self.problem, torch_dtype(self.problem.input.dtype)
        dy = dy.reshape(self._shape(reduced=False)).to(torch_dtype(problem.accumulator))
        dy = dy if problem.alpha == 1 else dy * problem.alpha
        if problem.op in RANKING_OPS:
            dy = self._to_winners(dy, kept)
        elif problem.op == "avg":
            dy = dy / problem.count
        elif problem.op != "sum":
            dy = dy * self._slope(kept[0].to(dy.dtype))
        return dy.to(dtype).expand(problem.input.shape)
