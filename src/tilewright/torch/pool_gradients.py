"""The gradients of pooling, of its gradient, and of unpooling."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from tilewright.backends.tensors import TORCH
from tilewright.core.dtypes import FP32, FP64
from tilewright.core.integers import ceil_div
from tilewright.ops.pool import POOL
from tilewright.ops.pool.backward import POOL_BACKWARD
from tilewright.ops.pool.backward.problem import BackwardProblem, backward_options, training_options
from tilewright.ops.pool.layout import memory_order, spatial_axes
from tilewright.ops.pool.problem import PoolProblem
from tilewright.ops.pool.unpool import UNPOOL
from tilewright.ops.pool.unpool.problem import UnpoolProblem
from tilewright.ops.transpose import TRANSPOSE
from tilewright.runtime.dispatch import kernel_runner
from tilewright.runtime.plan import Runner
from tilewright.torch.calls import Call, Gradient
from tilewright.torch.operators import apply


def _take(source: Tensor, positions: Tensor, channel_axis: int, flat: bool) -> Tensor:
    """The elements at these plane or flat positions, and 0 for a position that is out of range."""

    def as_rows(tensor: Tensor) -> Tensor:
        return tensor.flatten() if flat else tensor.movedim(channel_axis, 1).flatten(2)

    rows, named = as_rows(source), as_rows(positions).long()
    if rows.shape[-1] == 0:
        return source.new_zeros(positions.shape)
    valid = (named >= 0) & (named < rows.shape[-1])
    taken = torch.where(valid, rows.gather(-1, named * valid), 0)
    if flat:
        return taken.view(positions.shape)
    return taken.view(positions.movedim(channel_axis, 1).shape).movedim(1, channel_axis)


def _plane_positions(taps: Tensor, forward: PoolProblem) -> Tensor:
    rest = taps.movedim(forward.channel_axis, 1).long()
    position, step, valid = torch.zeros_like(rest), 1, rest >= 0
    for later, axis in enumerate(reversed(forward.axes)):
        outputs = torch.arange(axis.out, device=taps.device).view(axis.out, *[1] * later)
        start = outputs * axis.size // axis.out if forward.adaptive else outputs * axis.stride - axis.left
        position = position + (start + rest % axis.window * axis.dilation) * step
        rest, step = rest // axis.window, step * axis.size
    return torch.where(valid, position, -1).movedim(1, forward.channel_axis)


def _windows_of_elements(problem: PoolProblem, *pooled: Tensor) -> Iterator[tuple[Tensor, Sequence[Tensor]]]:
    """Step through the windows around each input element, from the last to the first.

    A step gives whether the window holds the element, and what the pooled tensors have for that window.
    """
    rank, device = len(problem.input.shape), pooled[0].device
    dims = spatial_axes(rank, problem.channel_axis)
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


class Pooling(Gradient, op=POOL):
    problem: PoolProblem

    @cached_property
    def _training(self) -> Call:
        return Call(POOL, training_options(self.call.options, self.problem))

    @cached_property
    def _backward(self) -> Call:
        return Call(POOL_BACKWARD, backward_options(self._training.options, self.problem))

    @cached_property
    def _order(self) -> list[int]:
        return memory_order(
            len(self.problem.input.shape), self.problem.channel_axis, self.problem.channels_last
        )

    @cached_property
    def _reordering(self) -> tuple[Call, list[int]]:
        """The transpose into the input's memory order, and the permutation that restores the axes."""
        return Call(TRANSPOSE, {"perm": self._order}), sorted(self._order, key=self._order.__getitem__)

    def keep(self, x: Tensor, indices: Tensor | None, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if self.problem.adds:
            return (x,) if self.problem.power else ()
        return (outputs if self.problem.indexed else apply(self._training, x.detach()))[1:]

    def _loads_vectors(self, dy: Tensor) -> bool:
        return dy.stride(self._order[-1]) == 1 or dy.shape[self._order[-1]] <= 1

    def plain_backward(self, dy: Tensor, taps: Tensor | None) -> Runner | None:
        """The gradient's kernels, if neither autograd nor a tracer must see them."""
        if TORCH.is_traced(dy) or TORCH.needs_gradient(dy):
            return None
        if self._loads_vectors(dy):
            return kernel_runner(POOL_BACKWARD, dy, self._backward.encoded[0], taps)
        transpose, axes = self._reordering
        reorder = kernel_runner(TRANSPOSE, dy, transpose.encoded[0], None)
        return lambda dy, out, taps: self._backward.launch(reorder(dy, None, None).permute(axes), taps)[0]

    def _spread(self, dy: Tensor, taps: Tensor | None = None) -> Tensor:
        if not self._loads_vectors(dy):
            transpose, axes = self._reordering
            dy = apply(transpose, dy)[0].permute(axes)
        return apply(self._backward, dy, taps)[0]

    def backward(self, dy: Tensor, *kept: Tensor) -> Tensor:
        return self._of_norm(dy, *kept) if self.problem.power else self._spread(dy, *kept)

    def _of_norm(self, dy: Tensor, kept: Tensor) -> Tensor:
        """Each window gives an element dy x sign(x) x (|x| / norm)^(p - 1)."""
        problem, p = self.problem, self.problem.power
        works = [work for work in (FP32, FP64) if p <= 2 or work.holds_powers_of(problem.input.dtype, p - 1)]
        x = kept.to(torch.float64 if problem.needs_fp64 or works == [FP64] else torch.float32)
        (norm,) = apply(Call(POOL, self.call.options), x)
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


class PoolingBackward(Gradient, op=POOL_BACKWARD):
    problem: BackwardProblem

    def backward(self, dy: Tensor, *kept: Tensor) -> Tensor:
        forward = self.problem.forward
        if kept:
            positions = _plane_positions(kept[0], forward) if forward.index_mode == "window" else kept[0]
            return _take(dy, positions, forward.channel_axis, forward.index_mode == "flat")
        own = ("indices", "input_size", "channels_last")
        options = {name: value for name, value in self.call.options.items() if name not in own}
        if options["window"] is None:
            options["output_size"] = [axis.out for axis in forward.axes]
        return apply(Call(POOL, options), dy)[0]


class Unpooling(Gradient, op=UNPOOL):
    problem: UnpoolProblem

    def backward(self, dy: Tensor, *kept: Tensor) -> Tensor:
        (indices,), where = kept, (self.problem.channel_axis, self.problem.flat)
        taken = _take(dy, indices, *where)
        if self.call.options["gradient_to_duplicates"]:
            return taken
        numbers = torch.arange(indices.numel(), device=dy.device).view(indices.shape)
        (winners,) = apply(self.call, numbers, indices)
        return torch.where(_take(winners, indices, *where) == numbers, taken, 0)
