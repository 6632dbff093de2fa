"""Pooling, its gradients and unpooling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from tilewright.backends.tensors import torch_dtype
from tilewright.core.views import View
from tilewright.ops.pool import POOL
from tilewright.ops.pool.backward.problem import for_training
from tilewright.ops.pool.gradient import PoolGradient, plane_positions
from tilewright.ops.pool.problem import PoolOptions, PoolProblem
from tilewright.ops.pool.unpool import UNPOOL
from tilewright.ops.pool.unpool.problem import UnpoolOptions
from tilewright.runtime.chain import Buffer
from tilewright.runtime.native.plans import Declined
from tilewright.torch.aten.site import Planner, Site, require_computable

Sizes = list[int]

_FEW_TAPS = 4  # on larger windows, our CPU maximum with indices keeps up with PyTorch's
_SHORT_ROW = 16  # on shorter rows, our CPU gradient of a 3-D average takes up to three times PyTorch's time


def _pytorch_pools_faster(problem: PoolProblem) -> bool:
    """On a CPU. Its channels-last kernels run at a copy's speed in fp32 and fp64 if no windows overlap."""
    if all(axis.out == 1 for axis in problem.axes):
        return False
    is_wide = problem.input.dtype.itemsize >= 4
    is_tiled = all(axis.window <= axis.stride for axis in problem.axes)
    runs_like_a_copy = is_wide and is_tiled and problem.input.strides[1] == 1
    if problem.adds:
        return runs_like_a_copy or problem.axes[-1].out == 1
    # PyTorch always writes indices, so ours is faster when the call needs none.
    return runs_like_a_copy and problem.indexed and not problem.adaptive and problem.taps <= _FEW_TAPS


@dataclass(frozen=True)
class Windows:
    """The windows of a call with `rank` spatial axes. Our kernels see only the last `kept` of those.

    PyTorch runs 1-D pooling as 2-D with a height of 1, and the kernels for signals are faster.
    """

    rank: int
    kept: int
    options: PoolOptions

    @classmethod
    def of(cls, rank: int, x: Buffer, options: PoolOptions, **per_axis: Sizes) -> Windows:
        require_computable(x)
        per_axis = {name: sizes * (rank // len(sizes)) for name, sizes in per_axis.items() if sizes}
        extents = x.view.shape[-rank:]
        units = {"window": 1, "output_size": 1, "padding": 0}
        kept = rank
        while (
            kept > 1
            and extents[-kept] == 1
            and all(sizes[-kept] == units.get(name, sizes[-kept]) for name, sizes in per_axis.items())
        ):
            kept -= 1
        shortened: dict[str, Any] = {name: sizes[-kept:] for name, sizes in per_axis.items()}
        return cls(rank, kept, replace(options, **shortened))

    def images(self, buffer: Buffer) -> Buffer:
        """A buffer with a batch axis, a channel axis and the kept axes."""
        shape, strides = buffer.view.shape, buffer.view.strides
        if len(shape) == self.rank + 1:
            buffer = buffer.viewed((1, *shape), (0, *strides))
        elif len(shape) != self.rank + 2:
            raise Declined("its input has further axes")
        return buffer.permuted([0, 1, *range(-self.kept, 0)])

    def problem(self, site: Site, x: Buffer) -> PoolProblem:
        problem: PoolProblem = site.chain.describe(POOL, {"x": self.images(x)}, self.options)
        if not problem.adds and any(axis.dilation > axis.size and axis.left for axis in problem.axes):
            raise Declined("a window may hold only padding, where PyTorch's index is arbitrary")
        return problem

    def forward(self, site: Site, x: Buffer) -> Sequence[Buffer]:
        problem = self.problem(site, x)
        site.leave_if_slower(site.is_on_cpu and _pytorch_pools_faster(problem))
        return site.deliver(*site.chain.add(POOL, {"x": self.images(x)}, self.options).values())

    def backward(self, site: Site, dy: Buffer, indices: Buffer | None = None) -> Sequence[Buffer]:
        """The gradient, in the memory order of PyTorch's."""
        problem = self.problem(site, Buffer(-1, site.wanted[0]))
        has_short_rows = self.kept == 3 and problem.axes[-1].size < _SHORT_ROW
        site.leave_if_slower(site.is_on_cpu and problem.adds and has_short_rows)
        rule = PoolGradient(POOL, problem, self.options)
        rule.backward_options = replace(rule.backward_options, has_winners=False)  # a caller may pass any
        saved = {} if indices is None else {"indices": self.images(indices)}
        gradients = rule.plan_backward(site.chain, {"y": self.images(dy)}, saved)
        assert gradients is not None
        return site.deliver(gradients["x"])


def _max_windows(
    rank: int,
    x: Buffer,
    window: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    *,
    indexed: bool = True,
) -> Windows:
    options = PoolOptions(op="max", ceil_mode=ceil_mode, return_indices=indexed)
    return Windows.of(rank, x, options, window=window, stride=stride, padding=padding, dilation=dilation)


def _avg_windows(
    rank: int,
    x: Buffer,
    window: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Windows:
    options = PoolOptions(op="avg", ceil_mode=ceil_mode, count_include_pad=count_include_pad, divisor=divisor)
    return Windows.of(rank, x, options, window=window, stride=stride, padding=padding)


def _adaptive_windows(op: str, rank: int, x: Buffer, output_size: Sequence[int]) -> Windows:
    return Windows.of(rank, x, PoolOptions(op=op, return_indices=op == "max"), output_size=list(output_size))


def _suggests_channels_last(shape: Sizes, strides: Sizes) -> bool:
    """PyTorch's `suggest_memory_format`: strides grow from the channels outwards, and a tie is contiguous."""
    inner_to_outer = (1, *range(len(shape) - 1, 1, -1), 0)
    grows = all(strides[outer] >= strides[inner] * shape[inner] for inner, outer in pairwise(inner_to_outer))
    return grows and 0 < strides[1] != strides[2] * shape[2]


@dataclass(frozen=True)
class PoolNode:
    """The gradient of a pooling that saved at most its taps' numbers. `arguments` are the call's, after x."""

    windows: Windows
    problem: PoolProblem
    x: View
    arguments: tuple[Any, ...]

    @property
    def wanted(self) -> View:
        """dx is laid out as PyTorch's is. It runs 1-D pooling as 2-D with a height of 1."""
        shape, strides, rank = list(self.x.shape), list(self.x.strides), self.windows.rank
        order: Sequence[int] = range(len(shape))
        if len(shape) == rank + 2:
            if rank == 1:
                shape.insert(2, 1)
                strides.insert(2, shape[-1] * strides[-1])
            if _suggests_channels_last(shape, strides):
                order = (0, *range(2, rank + 2), 1)
        return View.dense(self.x.shape, self.x.dtype, tuple(order))

    def plan(self, site: Site, dy: Buffer, taps: Buffer | None = None) -> Sequence[Buffer]:
        gradients = PoolGradient(POOL, self.problem, self.windows.options).plan_backward(
            site.chain, {"y": self.windows.images(dy)}, {} if taps is None else {"indices": taps}
        )
        assert gradients is not None
        return site.deliver(gradients["x"])

    def in_pytorch(
        self, connect: Callable[[Tensor, int], None], dy: Tensor, taps: Tensor | None = None
    ) -> Tensor:
        """The same by PyTorch's operator, which second derivatives and batched gradients can go through."""
        # The operator reads only the input's shape. Its place in the graph keeps dx differentiable in x.
        x = torch.empty_strided(
            self.x.shape, self.wanted.strides, dtype=torch_dtype(self.x.dtype), device=dy.device
        )
        connect(x, 0)
        if taps is None:
            return torch.ops.aten.avg_pool2d_backward(dy, x, *self.arguments)
        indices = plane_positions(taps, self.problem).reshape(dy.shape)
        if self.windows.rank == 3:
            return torch.ops.aten.max_pool3d_with_indices_backward(dy, x, *self.arguments, indices)
        if self.windows.rank == 2:
            return torch.ops.aten.max_pool2d_with_indices_backward(dy, x, *self.arguments, indices)
        (window,), stride, (padding,), (dilation,), ceil_mode = self.arguments
        as_rows = ([1, window], [1, *(stride or [window])], [0, padding], [1, dilation], ceil_mode)
        dy, x, indices = (each.unsqueeze(-2) for each in (dy, x, indices))
        return torch.ops.aten.max_pool2d_with_indices_backward(dy, x, *as_rows, indices).squeeze(-2)


def _max_pool(rank: int, site: Site, x: Buffer, *arguments: Any) -> Sequence[Buffer]:
    windows = _max_windows(rank, x, *arguments, indexed=False)
    if not site.records:
        return windows.forward(site, x)
    windows = replace(windows, options=for_training(windows.problem(site, x), windows.options))
    outputs = site.chain.add(POOL, {"x": windows.images(x)}, windows.options)
    site.gradient = PoolNode(windows, windows.problem(site, x), x.view, arguments)
    site.saved = [outputs["indices"]]
    return site.deliver(outputs["y"])


def _avg_pool(rank: int, site: Site, x: Buffer, *arguments: Any) -> Sequence[Buffer]:
    windows = _avg_windows(rank, x, *arguments)
    if site.records:
        site.gradient = PoolNode(windows, windows.problem(site, x), x.view, arguments)
    return windows.forward(site, x)


def _forward(windows_of: Callable[..., Windows], site: Site, x: Buffer, *arguments: Any) -> Sequence[Buffer]:
    return windows_of(x, *arguments).forward(site, x)


def _max_backward(rank: int, site: Site, dy: Buffer, x: Buffer, *arguments: Any) -> Sequence[Buffer]:
    *geometry, indices = arguments
    return _max_windows(rank, x, *geometry).backward(site, dy, indices)


def _avg_backward(rank: int, site: Site, dy: Buffer, x: Buffer, *arguments: Any) -> Sequence[Buffer]:
    return _avg_windows(rank, x, *arguments).backward(site, dy)


def _adaptive_backward(
    op: str, rank: int, site: Site, dy: Buffer, x: Buffer, *indices: Buffer
) -> Sequence[Buffer]:
    return _adaptive_windows(op, rank, x, dy.view.shape[-rank:]).backward(site, dy, *indices)


def _unpool(
    rank: int, site: Site, x: Buffer, indices: Buffer, output_size: Sizes, *_: Sizes
) -> Sequence[Buffer]:
    require_computable(x)
    site.leave_if_slower(True)
    images = Windows(rank, rank, PoolOptions(op="max")).images
    inputs = {"values": images(x), "indices": images(indices)}
    return site.deliver(site.chain.add(UNPOOL, inputs, UnpoolOptions(output_size=output_size))["y"])


def _planners(rank: int) -> dict[str, Planner]:
    return {
        f"aten::max_pool{rank}d_with_indices": partial(_forward, partial(_max_windows, rank)),
        f"aten::max_pool{rank}d_with_indices_backward": partial(_max_backward, rank),
        f"aten::avg_pool{rank}d": partial(_avg_pool, rank),
        f"aten::avg_pool{rank}d_backward": partial(_avg_backward, rank),
        f"aten::adaptive_max_pool{rank}d": partial(_forward, partial(_adaptive_windows, "max", rank)),
        f"aten::adaptive_max_pool{rank}d_backward": partial(_adaptive_backward, "max", rank),
        f"aten::_adaptive_avg_pool{rank}d": partial(_forward, partial(_adaptive_windows, "avg", rank)),
        f"aten::_adaptive_avg_pool{rank}d_backward": partial(_adaptive_backward, "avg", rank),
        f"aten::max_unpool{rank}d": partial(_unpool, rank),
    }


# PyTorch runs its other 1-D pools as 2-D ones, and an adaptive average of size 1 as a mean.
PLANNERS: dict[str, Planner] = {
    **{f"aten::max_pool{rank}d": partial(_max_pool, rank) for rank in (1, 2, 3)},
    **_planners(2),
    **_planners(3),
}
