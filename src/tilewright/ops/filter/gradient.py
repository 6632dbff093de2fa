"""The gradients of the filters. They run the filter's own kernels, between a few PyTorch operators."""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from tilewright.backends.tensors import torch_dtype
from tilewright.core.dtypes import INT64
from tilewright.core.errors import UnsupportedError
from tilewright.core.op import Call
from tilewright.ops.filter.axes import FilterAxis
from tilewright.ops.filter.problem import FilterOptions, FilterProblem
from tilewright.runtime.autograd.functions import apply
from tilewright.runtime.autograd.gradient import Gradient, Tensors

_POSITIONS = 1 << 32  # a candidate is an int64, with its rank in the high half and its position in the low


def _add_at(target: Tensor, positions: Tensor, values: Tensor) -> Tensor:
    """Add values along the first axis, with the operator that is deterministic on this device."""
    if target.is_cuda:
        return target.index_put((positions,), values, accumulate=True)
    return target.index_add(0, positions, values)


def _fold_borders(extended: Tensor, axis: FilterAxis) -> Tensor:
    """Cut the borders off the first axis, and add each of their elements to the one that it copies."""
    left, extent = axis.window.left, axis.extent
    inside = extended[left : left + extent]
    if axis.window.mode == "constant":
        return inside
    places = torch.arange(axis.halo, device=extended.device) - left
    places = torch.where(places < 0, places, places + extent)
    if axis.period:
        phase = places % axis.period
        copied = torch.where(phase < extent, phase, axis.fold - phase)
    else:
        copied = places.clamp(0, extent - 1)
    return _add_at(inside, copied, torch.cat([extended[:left], extended[left + extent :]]))


def _ranks(x: Tensor) -> Tensor:
    """Integers of 32 bits that sort as the flat floats do, with NaNs on top."""
    bits = (x + 0.0).view(torch.int64 if x.dtype == torch.float64 else torch.int32)  # -0.0 becomes 0.0
    highest = torch.iinfo(bits.dtype).max
    keys = torch.where(x != x, highest, torch.where(bits < 0, bits ^ highest, bits))
    return torch.searchsorted(keys.sort().values, keys) if x.dtype == torch.float64 else keys.long()


class FilterGradient(Gradient[FilterProblem, FilterOptions]):
    @property
    def saved(self) -> tuple[str, ...]:
        return () if self.problem.op == "mean" else ("x",)

    def backward(self, gradients: Tensors, saved: Tensors) -> Tensors:
        dy, dtype = gradients["y"], torch_dtype(self.problem.input.dtype)
        work = torch.float64 if torch.float64 in (dy.dtype, dtype) else torch.float32
        if dy.numel() == 0 or dy.ndim == 0:
            return {"x": dy.to(dtype)}
        if self.problem.op == "mean":
            return {"x": self._of_mean(dy.to(work)).to(dtype)}
        return {"x": self._of_extreme(dy.to(work), saved["x"].detach().to(work)).to(dtype)}

    def _filter(self, x: Tensor, options: FilterOptions) -> Tensor:
        return apply(Call(self.op, {"x": x}, options))[0]

    def _of_mean(self, dy: Tensor) -> Tensor:
        """The flipped filter gives the gradient of the array with its borders, which are then folded in."""
        windows = self.problem.windows
        widths = [width for window in reversed(windows) for width in (window.left, window.right)]
        flipped = replace(self.options, flipped=not self.options.flipped, mode="constant", cval=0, dtype=None)
        dx = self._filter(pad(dy, widths), flipped)
        for number, window in enumerate(windows):
            if window.size > 1:
                axis = FilterAxis(number, dy.shape[number], 1, 1, window)
                dx = _fold_borders(dx.movedim(number, 0), axis).movedim(0, number)
        return dx

    def _of_extreme(self, dy: Tensor, x: Tensor) -> Tensor:
        """Each window's gradient goes to its winner. Of equal elements, the first in row-major order wins."""
        count = math.prod(x.shape)
        if count > _POSITIONS // 2:
            raise UnsupportedError(f"the input has {count:,} elements; this gradient takes at most 2^31")
        flat, positions = x.flatten(), torch.arange(count, device=x.device)
        candidates = _ranks(flat if self.problem.op == "max" else -flat) * _POSITIONS
        candidates = (candidates + (_POSITIONS - 1 - positions)).view(x.shape)
        best = self._filter(candidates, replace(self.options, op="max", cval=INT64.lowest, dtype=None))
        winners = _POSITIONS - 1 - best.flatten() % _POSITIONS
        dy = dy.flatten()
        if self.problem.reads_cval:
            # A window that `cval` wins has no gradient.
            is_inside = winners < count
            winners = winners * is_inside
            values, result = flat[winners], self._filter(x, replace(self.options, dtype=None)).flatten()
            dy = torch.where(is_inside & ((values == result) | (values != values)), dy, 0)
        return _add_at(torch.zeros_like(dy), winners, dy).view(x.shape)
