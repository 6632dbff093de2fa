"""PyTorch's max, average and adaptive pooling, and its unpooling, with the same signatures and results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function_unary

from tilewright.api import pool
from tilewright.api.transpose import transpose
from tilewright.backends.tensors import TORCH
from tilewright.core.arguments import is_plain
from tilewright.core.errors import ArgumentError, ArgumentTypeError, show
from tilewright.core.op import Call
from tilewright.ops.pool.unpool import UNPOOL
from tilewright.ops.pool.unpool.problem import UnpoolOptions
from tilewright.runtime.cache import find, find_or_make, key_of
from tilewright.runtime.dispatch import Probe, operation, runner_for

Function = Callable[..., Any]


def _overrides(input: Any) -> bool:
    """Whether a tensor subclass or a torch.fx proxy wants to see the call."""
    return type(input) is not Tensor and has_torch_function_unary(input)


def _batched(input: Any, rank: int, *, autocasts: bool) -> Tensor:
    """With `autocasts`, PyTorch's op computes in fp32 under the CPU's autocast."""
    if not isinstance(input, Tensor):
        raise ArgumentTypeError(f"input is a {type(input).__name__}; pass a tensor")
    if autocasts and input.is_cpu and torch.is_autocast_enabled("cpu"):
        input = input.float() if input.dtype in (torch.float16, torch.bfloat16) else input
    if input.dim() == rank + 2:
        return input
    if input.dim() != rank + 1:
        raise ArgumentError(
            f"input has shape {tuple(input.shape)}; pass one of {rank + 1} or {rank + 2} axes"
        )
    return input.unsqueeze(0)


def _is_channels_last(input: Tensor) -> bool:
    steps = [input.stride(axis) for axis in (0, *range(2, input.dim()), 1) if input.shape[axis] > 1]
    return all(steps[at] >= steps[at + 1] for at in range(len(steps) - 1))


def _as_pytorch(result: Any, input: Tensor, rank: int, *, keeps_order: bool) -> Any:
    """Laid out as PyTorch's result is, so that a `view` of it works as before."""
    if isinstance(result, tuple):
        return tuple([_as_pytorch(each, input, rank, keeps_order=keeps_order) for each in result])
    batched = input.dim() == rank + 2
    keeps_order = keeps_order and (batched or rank == 3)  # only 3-D pooling keeps a single image's
    if not (result.is_contiguous() or (keeps_order and _is_channels_last(input if batched else input[None]))):
        result = transpose(result, tuple(range(result.dim())))
    return result if batched else result.squeeze(0)


def _each(value: Any) -> Any:
    """PyTorch takes a list of one for every axis, and an empty stride for the window."""
    if isinstance(value, tuple | list) and len(value) < 2:
        return value[0] if value else None
    return value


def _per_axis(value: Any, rank: int) -> list[Any]:
    return list(value) if isinstance(_each(value), tuple | list) else [_each(value)] * rank


def _named(name: str, function: Function) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`torch.nn.functional.{name}` on Tilewright's kernels."
    return function


@dataclass(frozen=True, eq=False)
class _Pooling:
    """`ours` takes a batched input and PyTorch's arguments. The last two fields say what PyTorch does."""

    rank: int
    ours: Function
    keeps_order: Function
    autocasts: Function

    def run(self, public: Function, input: Any, arguments: tuple[Any, ...]) -> Any:
        is_eager = type(input) is Tensor and not is_dynamo_compiling()
        if is_eager and (runner := find(key_of(self, (input,), arguments))):
            return runner((input,), None)
        if _overrides(input):
            return handle_torch_function(public, (input,), input, *arguments)
        x = _batched(input, self.rank, autocasts=self.rank == 3 and self.autocasts(*arguments))
        pooled = self.ours(x, *arguments)
        result = _as_pytorch(pooled, input, self.rank, keeps_order=self.keeps_order(x, *arguments))
        if is_eager and x is input and result is pooled and is_plain(arguments) and not TORCH.is_traced(x):
            # The steps around the kernels changed nothing, so later calls can skip them.
            find_or_make(self, (x,), arguments, None, lambda: runner_for(self.ours(Probe(x), *arguments)))
        return result


def _max_pool(rank: int, suffix: str = "") -> Function:
    def ours(x: Any, window: Any, stride: Any, padding: Any, dilation: Any, ceil: bool, indexed: bool) -> Any:
        geometry = (_each(window), _each(stride), _each(padding), _each(dilation))
        return pool.max_pool(x, *geometry, ceil_mode=ceil, return_indices=indexed)

    def keeps_order(x: Tensor, *arguments: Any) -> bool:
        return rank > 1 or arguments[-1] or x.requires_grad or not x.is_cpu

    run = _Pooling(rank, ours, keeps_order, lambda *arguments: not arguments[-1]).run

    def max_pool(
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        indexed = True if suffix else return_indices
        return run(max_pool, input, (kernel_size, stride, padding, dilation, ceil_mode, indexed))

    return _named(f"max_pool{rank}d{suffix}", max_pool)


def _usual(rank: int, ours: Function) -> Function:
    return _Pooling(rank, ours, lambda *_: rank < 3, lambda *_: True).run


def _avg_pool(rank: int) -> Function:
    def ours(x: Any, window: Any, stride: Any, padding: Any, ceil: bool, padded: bool, divisor: Any) -> Any:
        geometry = (_each(window), _each(stride), _each(padding))
        return pool.avg_pool(x, *geometry, ceil_mode=ceil, count_include_pad=padded, divisor=divisor)

    run = _usual(rank, ours)

    def avg_pool(
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Any:
        return run(
            avg_pool, input, (kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)
        )

    return _named(f"avg_pool{rank}d", avg_pool)


def _adaptive_max_pool(rank: int, suffix: str = "") -> Function:
    run = _usual(rank, lambda x, size, indexed: pool.adaptive_max_pool(x, size, return_indices=indexed))

    def adaptive_max_pool(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        return run(adaptive_max_pool, input, (output_size, True if suffix else return_indices))

    return _named(f"adaptive_max_pool{rank}d{suffix}", adaptive_max_pool)


def _adaptive_avg_pool(rank: int) -> Function:
    run = _usual(rank, pool.adaptive_avg_pool)

    def adaptive_avg_pool(input: Tensor, output_size: Any) -> Any:
        return run(adaptive_avg_pool, input, (output_size,))

    return _named(f"adaptive_avg_pool{rank}d", adaptive_avg_pool)


def _unpooled_size(pooled: Any, kernel_size: Any, stride: Any, padding: Any, output_size: Any) -> list[Any]:
    rank, step = len(pooled), kernel_size if _each(stride) is None else stride
    windows, strides, pads = _per_axis(kernel_size, rank), _per_axis(step, rank), _per_axis(padding, rank)
    if not len(windows) == len(strides) == len(pads) == rank:
        raise ArgumentError(f"kernel_size, stride and padding each take an int or {rank} of them")
    usual = [(pooled[at] - 1) * strides[at] + windows[at] - 2 * pads[at] for at in range(rank)]
    if output_size is None:
        return usual
    sizes = list(output_size[2:] if len(output_size) == rank + 2 else output_size)
    if len(sizes) != rank or any(abs(sizes[at] - usual[at]) >= strides[at] for at in range(rank)):
        raise ArgumentError(
            f"output_size={show(output_size)} does not fit; pass one within a stride of {usual}"
        )
    return sizes


@operation(UNPOOL)
def _unpool(values: Tensor, indices: Tensor, output_size: list[Any]) -> Call:
    options = UnpoolOptions(output_size=output_size, gradient_to_duplicates=True)
    return Call(UNPOOL, {"values": values, "indices": indices}, options)


def _max_unpool(rank: int) -> Function:
    def max_unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        output_size: Any = None,
    ) -> Any:
        if _overrides(input):
            arguments = (input, indices, kernel_size, stride, padding, output_size)
            return handle_torch_function(max_unpool, (input,), *arguments)
        x, positions = _batched(input, rank, autocasts=True), _batched(indices, rank, autocasts=False)
        sizes = _unpooled_size(x.shape[2:], kernel_size, stride, padding, output_size)
        result = _unpool(x, positions, sizes)
        return _as_pytorch(result, input, rank, keeps_order=rank == 2 and input.is_cpu)

    return _named(f"max_unpool{rank}d", max_unpool)


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, (1, 2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, (1, 2, 3))
max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))
max_pool1d_with_indices, max_pool2d_with_indices, max_pool3d_with_indices = (
    _max_pool(rank, "_with_indices") for rank in (1, 2, 3)
)
adaptive_max_pool1d_with_indices, adaptive_max_pool2d_with_indices, adaptive_max_pool3d_with_indices = (
    _adaptive_max_pool(rank, "_with_indices") for rank in (1, 2, 3)
)
