"""The gradient of a reduction. Elementwise steps are PyTorch's, and reductions are ours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from tilewright.backends.tensors import torch_dtype
from tilewright.core.op import Call
from tilewright.ops.reduce.problem import RANKING_OPS, ReduceOptions, ReduceProblem
from tilewright.runtime.autograd.functions import apply
from tilewright.runtime.autograd.gradient import Gradient, Tensors


class ReduceGradient(Gradient[ReduceProblem, ReduceOptions]):
    """A reduction's gradient. It computes the result again, since the caller's may be scaled or rounded."""

    @cached_property
    def saved(self) -> tuple[str, ...]:
        if self.problem.indexed:
            return ("indices", "x") if self.problem.op == "absmax" else ("indices",)
        return () if self.problem.op in ("sum", "avg") else ("x",)

    def blend(self, inputs: Tensors, earlier: Tensors) -> Sequence[Tensor]:
        plain = replace(self.options, beta=0, dtype=self.problem.accumulator.name)
        y, *indices = apply(Call(self.op, inputs, plain, config=self.config))
        return y + self.problem.beta * earlier["y"].to(y.dtype), *indices

    def _reduce(self, op: str, x: Tensor) -> Tensor:
        problem = self.problem
        options = ReduceOptions(op=op, axis=problem.axes, keepdims=True, propagate_nan=problem.propagate_nan)
        return apply(Call(self.op, {"x": x}, options))[0]

    def _shape(self, *, reduced: bool) -> list[int]:
        """The input's shape, with 1 along every axis but the reduced ones, or but the kept ones."""
        shape, axes = self.problem.input.shape, self.problem.axes
        return [extent if (axis in axes) == reduced else 1 for axis, extent in enumerate(shape)]

    @cached_property
    def _form(self) -> tuple[list[int], torch.dtype, torch.dtype]:
        """dy's shape with the reduced axes kept, the type to compute in, and that of the gradient."""
        problem = self.problem
        return self._shape(reduced=False), torch_dtype(problem.accumulator), torch_dtype(problem.input.dtype)

    def _other_factors(self, x: Tensor) -> Tensor:
        """The product of all before an element and all after it, which no zero can spoil."""
        axes = self.problem.axes
        last = tuple(range(x.dim() - len(axes), x.dim()))
        moved = x.movedim(axes, last)
        rows = moved.reshape(*moved.shape[: x.dim() - len(axes)], self.problem.count)

        def before(factors: Tensor) -> Tensor:
            return torch.cat([torch.ones_like(factors[..., :1]), factors[..., :-1]], -1).cumprod(-1)

        return (before(rows) * before(rows.flip(-1)).flip(-1)).reshape(moved.shape).movedim(last, axes)

    def _to_winners(self, dy: Tensor, saved: Tensors) -> Tensor:
        op = self.problem.op
        if self.problem.indexed:
            positions = torch.arange(self.problem.count, device=dy.device).view(self._shape(reduced=True))
            wins = positions == saved["indices"].reshape(dy.shape)
        else:
            x = saved["x"].detach().to(dy.dtype)
            ranked, best = x.abs() if op == "absmax" else x, self._reduce(op, x)
            wins = (ranked == best) | (ranked.isnan() & best.isnan())
            dy = dy / self._reduce("sum", wins)
        return torch.where(wins, dy * saved["x"].to(dy.dtype).sign() if op == "absmax" else dy, 0)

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

    def backward(self, gradients: Tensors, saved: Tensors) -> Tensors:
        problem, (shape, work, dtype) = self.problem, self._form
        dy = gradients["y"].reshape(shape)
        dy = dy if dy.dtype is work else dy.to(work)
        dy = dy if problem.alpha == 1 else dy * problem.alpha
        if problem.op in RANKING_OPS:
            dy = self._to_winners(dy, saved)
        elif problem.op == "avg":
            dy = dy / problem.count
        elif problem.op != "sum":
            dy = dy * self._slope(saved["x"].to(dy.dtype))
        return {"x": (dy if dy.dtype is dtype else dy.to(dtype)).expand(problem.input.shape)}
