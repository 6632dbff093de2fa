"""The gradients of pooling, of its gradient, and of unpooling."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from tilewright.backends.tensors import torch_dtype
from tilewright.core.dtypes import FP32, FP64
from tilewright.core.integers import ceil_div
from tilewright.core.layout import Layout
from tilewright.core.op import Call
from tilewright.ops.pool import POOL
from tilewright.ops.pool.backward import POOL_BACKWARD
from tilewright.ops.pool.backward.problem import BackwardOptions, BackwardProblem, backward_options
from tilewright.ops.pool.problem import PoolOptions, PoolProblem
from tilewright.ops.pool.unpool.problem import UnpoolOptions, UnpoolProblem
from tilewright.ops.transpose import TRANSPOSE
from tilewright.runtime.autograd.functions import apply
from tilewright.runtime.autograd.gradient import Buffers, Gradient, Tensors
from tilewright.runtime.chain import Chain


def _as_planes(tensor: Tensor, layout: Layout) -> Tensor:
    """A view whose axes are the batch, the channels and then the spatial ones."""
    return layout.expanded(tensor).movedim(-1 if layout.channels_at_end else 1, 1)


def _from_planes(planes: Tensor, layout: Layout) -> Tensor:
    return layout.squeezed(planes.movedim(1, -1 if layout.channels_at_end else 1))


def _take(source: Tensor, positions: Tensor, layout: Layout, flat: bool) -> Tensor:
    """The elements at these plane or flat positions, and 0 for a position that is out of range."""

    def as_rows(tensor: Tensor) -> Tensor:
        return tensor.flatten() if flat else _as_planes(tensor, layout).flatten(2)

    rows, named = as_rows(source), as_rows(positions).long()
    if rows.shape[-1] == 0:
        return source.new_zeros(positions.shape)
    valid = (named >= 0) & (named < rows.shape[-1])
    taken = torch.where(valid, rows.gather(-1, named * valid), 0)
    if flat:
        return taken.view(positions.shape)
    return _from_planes(taken.view(_as_planes(positions, layout).shape), layout)


def plane_positions(taps: Tensor, forward: PoolProblem) -> Tensor:
    rest = _as_planes(taps, forward.layout).long()
    position, step, valid = torch.zeros_like(rest), 1, rest >= 0
    for later, axis in enumerate(reversed(forward.axes)):
        outputs = torch.arange(axis.out, device=taps.device).view(axis.out, *[1] * later)
        start = outputs * axis.size // axis.out if forward.adaptive else outputs * axis.stride - axis.left
        position = position + (start + rest % axis.window * axis.dilation) * step
        rest, step = rest // axis.window, step * axis.size
    return _from_planes(torch.where(valid, position, -1), forward.layout)


def _windows_of_elements(problem: PoolProblem, *pooled: Tensor) -> Iterator[tuple[Tensor, Sequence[Tensor]]]:
    """Step through the windows around each input element, from the last to the first.

    A step gives whether the window holds the element, and what the pooled tensors have for that window.
    """
    rank, device = len(problem.input.shape), pooled[0].device
    dims = problem.layout.spatial(range(rank))
    for steps in itertools.product(*(range(ceil_div(axis.span, axis.stride)) for axis in problem.axes)):
        holds, taken = torch.ones((), dtype=torch.bool, device=device), pooled
        for dim, axis, step in zip(dims, problem.axes, steps, strict=True):
            at = torch.arange(axis.size, device=device) + axis.left
            window = at // axis.stride - step
            offset = at - window * axis.stride
            is_tap = (
                (window >= 0) & (window < axis.out) & (offset < axis.span) & (offset % axis.dilation == 0)
            )
            holds = holds & is_tap.view(-1, *[1] * (rank - dim - 1))
            taken = tuple(each.index_select(dim, window.clamp(0, axis.out - 1)) for each in taken)
        yield holds, taken


def _counted_taps(problem: PoolProblem, device: torch.device) -> Tensor:
    """The count in each plain window's divisor, shaped to broadcast over the result."""
    rank = len(problem.input.shape)
    counts = torch.ones((), dtype=torch.int64, device=device)
    for dim, axis in zip(problem.layout.spatial(range(rank)), problem.axes, strict=True):
        starts = torch.arange(axis.out, device=device) * axis.stride - axis.left
        first, end = (
            (-((starts - edge) // axis.dilation)).clamp(0, axis.window)
            for edge in problem.counted_range(axis)
        )
        counts = counts * (end - first).view(-1, *[1] * (rank - dim - 1))
    return counts


class PoolGradient(Gradient[PoolProblem, PoolOptions]):
    @cached_property
    def saved(self) -> tuple[str, ...]:
        if self.problem.adds:
            return ("x",) if self.problem.power or self.problem.counts_nans else ()
        return ("indices",)

    @cached_property
    def backward_options(self) -> BackwardOptions:
        return backward_options(self.problem, self.options)

    @cached_property
    def _order(self) -> list[int]:
        """The input's axes in memory order."""
        return self.problem.layout.memory_order(len(self.problem.input.shape), self.problem.channels_last)

    @cached_property
    def _inverse_order(self) -> list[int]:
        return sorted(self._order, key=self._order.__getitem__)

    def _needs_reordering(self, shape: Sequence[int], strides: Sequence[int]) -> bool:
        """Whether dy must be put into the input's memory order, for the kernels to load vectors of it."""
        return strides[self._order[-1]] != 1 and shape[self._order[-1]] > 1

    def _spread(self, dy: Tensor, indices: Tensor | None = None) -> Tensor:
        if self._needs_reordering(dy.shape, dy.stride()):
            (dy,) = apply(Call(TRANSPOSE, {"x": dy}, TRANSPOSE.options_type(perm=self._order)))
            dy = dy.permute(self._inverse_order)
        return apply(Call(POOL_BACKWARD, {"dy": dy, "indices": indices}, self.backward_options))[0]

    def plan_backward(self, chain: Chain, gradients: Buffers, saved: Buffers) -> Buffers | None:
        if self.problem.power or self.problem.counts_nans or self.problem.converts:
            return None
        dy = gradients["y"]
        if self._needs_reordering(dy.view.shape, dy.view.strides):
            reordered = chain.add(TRANSPOSE, {"x": dy}, TRANSPOSE.options_type(perm=self._order))
            dy = reordered["y"].permuted(self._inverse_order)
        return {"x": chain.add(POOL_BACKWARD, {"dy": dy, **saved}, self.backward_options)["dx"]}

    def backward(self, gradients: Tensors, saved: Tensors) -> Tensors:
        problem, dy = self.problem, gradients["y"]
        if problem.power:
            return {"x": self._of_norm(dy, saved["x"])}
        if not (problem.counts_nans or problem.converts):
            return {"x": self._spread(dy, saved.get("indices"))}
        dy = dy.to(torch.float64 if problem.needs_fp64 else torch.float32)
        dx = self._of_nan_average(dy, saved["x"]) if problem.counts_nans else self._spread(dy)
        return {"x": dx.to(torch_dtype(problem.input.dtype))}

    def _of_nan_average(self, dy: Tensor, x: Tensor) -> Tensor:
        """A window shares its gradient among the counted taps that are not NaN."""
        is_nan = x.isnan()
        if self.problem.divisor is None:
            counting = replace(self.options, dtype="int32", divisor=1)
            (nans,) = apply(Call(POOL, {"x": is_nan}, counting))
            dy = dy / (_counted_taps(self.problem, dy.device) - nans).clamp(min=1)
        return torch.where(is_nan, 0, self._spread(dy))

    def _of_norm(self, dy: Tensor, kept: Tensor) -> Tensor:
        """Each window gives an element dy x sign(x) x (|x| / norm)^(p - 1)."""
        problem, p = self.problem, self.problem.power
        works = [work for work in (FP32, FP64) if p <= 2 or work.holds_powers_of(problem.input.dtype, p - 1)]
        x = kept.to(torch.float64 if problem.needs_fp64 or works == [FP64] else torch.float32)
        (norm,) = apply(Call(POOL, {"x": x}, self.options))
        # Zeros are replaced before each power, or a second derivative would meet 0 x inf.
        is_zero = norm < torch.finfo(x.dtype).tiny
        norm, dy = torch.where(is_zero, 1, norm), torch.where(is_zero, 0, dy.to(x.dtype))
        magnitude = torch.where(x == 0, 1, x.abs())
        if works:  # the powers of x and of the norm are each in range, so one kernel adds over the windows
            slope = x if p == 2 else x.sign() * magnitude ** (p - 1)
            return (slope * self._spread(dy * norm ** (1 - p))).to(kept.dtype)
        dx = torch.zeros_like(x)
        for holds, (norms, dys) in _windows_of_elements(problem, norm, dy):
            ratio = torch.where(holds, magnitude / norms, 1).clamp(max=1)
            dx = dx + torch.where(holds, dys * ratio ** (p - 1), 0)
        return (x.sign() * dx).to(kept.dtype)


class BackwardGradient(Gradient[BackwardProblem, BackwardOptions]):
    """The gradient of pooling's gradient, which is pooling with the same winners."""

    @property
    def saved(self) -> tuple[str, ...]:
        return ("indices",) if self.problem.indices else ()

    def backward(self, gradients: Tensors, saved: Tensors) -> Tensors:
        forward, ddx = self.problem.forward, gradients["dx"]
        if (indices := saved.get("indices")) is not None:
            positions = plane_positions(indices, forward) if forward.index_mode == "window" else indices
            return {"dy": _take(ddx, positions, forward.layout, forward.index_mode == "flat")}
        output_size = [axis.out for axis in forward.axes] if self.options.window is None else None
        return {
            "dy": apply(Call(POOL, {"x": ddx}, PoolOptions(**self.options.shared, output_size=output_size)))[
                0
            ]
        }


class UnpoolGradient(Gradient[UnpoolProblem, UnpoolOptions]):
    @property
    def saved(self) -> tuple[str, ...]:
        return ("indices",)

    def backward(self, gradients: Tensors, saved: Tensors) -> Tensors:
        indices, where = saved["indices"], (self.problem.layout, self.problem.flat)
        taken = _take(gradients["y"], indices, *where)
        if self.options.gradient_to_duplicates:
            return {"values": taken}
        numbers = torch.arange(indices.numel(), device=taken.device).view(indices.shape)
        (winners,) = apply(Call(self.op, {"values": numbers, "indices": indices}, self.options))
        return {"values": torch.where(_take(winners, indices, *where) == numbers, taken, 0)}
