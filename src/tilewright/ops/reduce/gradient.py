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
from tilewright.ops.reduce.definitions import RANKING_OPS, TRUTH_OPS, VARIANCE_OPS, accumulator_type
from tilewright.ops.reduce.problem import ReduceOptions, ReduceProblem
from tilewright.runtime.autograd.functions import apply
from tilewright.runtime.autograd.gradient import Gradient, Tensors


def _over_norm(values: Tensor, norm: Tensor) -> Tensor:
    """values / norm, and 0 where the norm is 0."""
    return torch.where(norm == 0, 0, values / torch.where(norm == 0, 1, norm))


class ReduceGradient(Gradient[ReduceProblem, ReduceOptions]):
    """A reduction's gradient. It computes the result again, since the caller's may be scaled or rounded."""

    @cached_property
    def saved(self) -> tuple[str, ...]:
        problem = self.problem
        has_constant_slope = problem.indexed or set(problem.ops) <= {"sum", "avg", *TRUTH_OPS}
        reads_x = problem.skips_nan or problem.op == "absmax" or not has_constant_slope
        names = ("indices",) if problem.indexed else ()
        return (*names, "x") if reads_x else names

    def blend(self, inputs: Tensors, earlier: Tensors) -> Sequence[Tensor]:
        plain = replace(self.options, beta=0, dtype=self.problem.accumulator.name)
        y, *indices = apply(Call(self.op, inputs, plain, config=self.config))
        return y + self.problem.beta * earlier["y"].to(y.dtype), *indices

    def _reduce(self, op: str, x: Tensor, correction: float = 0) -> Tensor:
        problem = self.problem
        options = ReduceOptions(
            op=op,
            axis=problem.axes,
            keepdims=True,
            propagate_nan=problem.propagate_nan,
            correction=correction,
        )
        return apply(Call(self.op, {"x": x}, options))[0]

    def _shape(self, *, reduced: bool) -> list[int]:
        """The input's shape, with 1 along every axis but the reduced ones, or but the kept ones."""
        shape, axes = self.problem.input.shape, self.problem.axes
        return [extent if (axis in axes) == reduced else 1 for axis, extent in enumerate(shape)]

    @cached_property
    def _form(self) -> tuple[list[int], torch.dtype, torch.dtype]:
        """dy's shape with the reduced axes kept, the type to compute in, and that of the gradient."""
        problem = self.problem
        source = problem.input.dtype
        work = accumulator_type("sum", source, self.problem.outputs[self.differentiable[0]].dtype)
        return self._shape(reduced=False), torch_dtype(work), torch_dtype(source)

    @cached_property
    def _ops(self) -> dict[str, str]:
        """The op of each output that has values."""
        return dict(zip(self.problem.outputs.names, self.problem.ops, strict=False))

    def _skipping(self, x: Tensor, values: Tensor, neutral: float = 0) -> Tensor:
        """The values, with `neutral` wherever x has a NaN that is skipped."""
        return torch.where(x.isnan(), neutral, values) if self.problem.skips_nan else values

    def _count(self, saved: Tensors, work: torch.dtype) -> Tensor | int:
        """The number of terms of each output. Where all are skipped it is 1, which avoids dividing by 0."""
        if not self.problem.skips_nan:
            return self.problem.count
        return self._reduce("sum", ~saved["x"].isnan()).clamp(min=1).to(work)

    def _other_factors(self, x: Tensor) -> Tensor:
        """The product of all before an element and all after it, which no zero can spoil."""
        axes = self.problem.axes
        last = tuple(range(x.dim() - len(axes), x.dim()))
        moved = x.movedim(axes, last)
        rows = moved.reshape(*moved.shape[: x.dim() - len(axes)], self.problem.count)

        def before(factors: Tensor) -> Tensor:
            return torch.cat([torch.ones_like(factors[..., :1]), factors[..., :-1]], -1).cumprod(-1)

        return (before(rows) * before(rows.flip(-1)).flip(-1)).reshape(moved.shape).movedim(last, axes)

    def _to_winners(self, op: str, dy: Tensor, saved: Tensors) -> Tensor:
        if self.problem.indexed:
            positions = torch.arange(self.problem.count, device=dy.device).view(self._shape(reduced=True))
            wins = positions == saved["indices"].reshape(dy.shape)
        else:
            x = saved["x"].detach().to(dy.dtype)
            ranked, best = x.abs() if op == "absmax" else x, self._reduce(op, x)
            wins = (ranked == best) | (ranked.isnan() & best.isnan())
            dy = dy / self._reduce("sum", wins)
        return torch.where(wins, dy * saved["x"].to(dy.dtype).sign() if op == "absmax" else dy, 0)

    def _variance_slope(self, op: str, x: Tensor, saved: Tensors) -> Tensor:
        correction = self.problem.correction
        deviations = self._skipping(x, x - self._reduce("avg", x))
        # The mean is rounded, which matters far from zero. The deviations' own mean is that error.
        count = self._count(saved, x.dtype)
        deviations = self._skipping(x, deviations - self._reduce("sum", deviations) / count)
        freedom = x.new_zeros(()) + count - correction
        slope = deviations / torch.where(freedom > 0, freedom, math.nan)
        if op == "var":
            return 2 * slope
        return _over_norm(slope, self._skipping(x, self._reduce("std", x, correction)))

    def _slope(self, op: str, saved: Tensors, work: torch.dtype) -> Tensor:
        """The derivative of an op's result by each element."""
        x = saved["x"].to(work)
        if op in VARIANCE_OPS:
            return self._variance_slope(op, x, saved)
        match op:
            case "prod":
                return self._other_factors(self._skipping(x, x, 1))
            case "norm1":
                return self._skipping(x, x).sign()
            case "sum_square":
                return 2 * self._skipping(x, x)
            case "norm2":
                return _over_norm(self._skipping(x, x), self._reduce("norm2", x))
        total = self._reduce("logsumexp", x)
        shift = torch.where(total == -math.inf, 0, total)  # -inf - -inf would be NaN
        return (self._skipping(x, x, -math.inf) - shift).exp()

    def _backward_of(self, op: str, dy: Tensor, saved: Tensors) -> Tensor:
        """One op's share of the gradient, in any shape that broadcasts to the input's."""
        if op == "sum":
            return dy
        if op == "avg":
            return dy / self._count(saved, dy.dtype)
        if op in RANKING_OPS:
            return self._to_winners(op, dy, saved)
        if op in TRUTH_OPS:
            return torch.zeros_like(dy)
        slope = self._slope(op, saved, dy.dtype)
        if len(self.problem.ops) > 1:  # a result that was not used has dy = 0, and must not add NaNs
            slope = torch.where((dy == 0) & ~slope.isfinite(), 0, slope)
        return dy * slope

    def backward(self, gradients: Tensors, saved: Tensors) -> Tensors:
        problem, (shape, work, dtype) = self.problem, self._form
        shares = []
        for name, dy in gradients.items():
            dy = dy.reshape(shape)
            dy = dy if dy.dtype is work else dy.to(work)
            dy = dy if problem.alpha == 1 else dy * problem.alpha
            shares.append(self._backward_of(self._ops[name], dy, saved))
        dx = sum(shares[1:], shares[0])
        if problem.skips_nan:
            dx = self._skipping(saved["x"], dx)
        return {"x": (dx if dx.dtype is dtype else dx.to(dtype)).expand(problem.input.shape)}
