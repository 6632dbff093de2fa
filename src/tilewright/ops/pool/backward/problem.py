"""A request for pooling's gradient, checked against the pooling that it belongs to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.core.arguments import as_choice, as_extent
from tilewright.core.dtypes import INDEX_DTYPES, DType
from tilewright.core.errors import ArgumentError, ArgumentTypeError, show
from tilewright.core.op import Problem, arguments_for, options_of
from tilewright.core.views import View
from tilewright.ops.pool import problem as pooling
from tilewright.ops.pool import workload
from tilewright.ops.pool.axes import per_axis
from tilewright.ops.pool.layout import is_channels_last, memory_order, read_layout, spatial_axes
from tilewright.ops.pool.problem import PoolProblem
from tilewright.ops.pool.reference import by_planes, positions

_GEOMETRY = ("window", "stride", "padding", "dilation", "ceil_mode", "count_include_pad", "divisor")


@dataclass(frozen=True)
class BackwardProblem(Problem):
    """The input is dy and the output dx. `forward` is the pooling of an array like dx."""

    forward: PoolProblem

    @property
    def flops(self) -> int:
        return self.forward.flops

    @property
    def signature(self) -> dict[str, Any]:
        read = {"dy": self.input, "indices": self.index_input}
        steps = {
            name: self.forward.ncdhw(
                [step * (n > 1) for step, n in zip(view.strides, view.shape, strict=True)]
            )
            for name, view in read.items()
            if view
        }
        index_size = self.index_input.dtype.itemsize if self.index_input else 0
        return {**self.forward.signature, **steps, "index_bytes": index_size}

    def sample_indices(self) -> list[np.ndarray]:
        """Any tap, padded ones and none included."""
        if self.index_input is None:
            return []
        shape, forward = self.input.shape, self.forward
        taps = np.random.default_rng(2).integers(-1, forward.taps, shape, tap_type(forward.taps).numpy)
        indices = np.empty(shape, self.index_input.dtype.numpy)
        by_planes(
            forward, lambda n, c, block: [positions(forward, block.astype(int), n, c)], [taps], [indices]
        )
        return [indices]


def tap_type(taps: int) -> DType:
    """The narrowest type that numbers this many taps."""
    return next(dtype for dtype in INDEX_DTYPES if taps - 1 <= dtype.highest)


def _check_indices(op: str, indices: View | None, dy: View) -> None:
    if op == "avg" and indices is not None:
        raise ArgumentError("an average has no indices; leave them out")
    if op != "avg" and indices is None:
        raise ArgumentError(f"the gradient of {op!r} needs indices; pass those of {op}_pool")
    if indices is not None:
        pooling.check_indices(indices, dy)


def describe(
    dy: View,
    indices: View | None,
    op: Any,
    layout: Any = "channels_first",
    index_mode: Any = "plane",
    input_size: Any = None,
    window: Any = None,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
    count_include_pad: Any = True,
    divisor: Any = None,
    channels_last: bool | None = None,
) -> BackwardProblem:
    """With no window, the pooling was adaptive. dx has dy's memory order, unless `channels_last` says."""
    if not dy.dtype.is_float:
        raise ArgumentTypeError(f"dy has dtype {dy.dtype}, and a gradient needs floats; convert it")
    _check_indices(as_choice("op", op, pooling.OPS), indices, dy)
    channel_axis, shape = read_layout(layout, dy.shape), list(dy.shape)
    spatial = spatial_axes(len(shape), channel_axis)
    for axis, size in zip(spatial, per_axis("input_size", input_size, len(spatial)), strict=True):
        shape[axis] = as_extent("input_size", size, 1)
    pooling.check_size(shape)
    last = is_channels_last(dy, channel_axis) if channels_last is None else channels_last
    dx = View.dense(shape, dy.dtype, memory_order(len(shape), channel_axis, last))
    forward = pooling.describe(
        dx,
        *(op, layout, index_mode, indices and indices.dtype, window, stride, padding, dilation, ceil_mode),
        return_indices=indices is not None,
        count_include_pad=count_include_pad,
        divisor=divisor,
        output_size=[dy.shape[axis] for axis in spatial] if window is None else None,
    )
    if (pooled := forward.outputs[0].shape) != dy.shape:
        raise ArgumentError(
            f"dy has shape {dy.shape}, and pooling input_size={show(input_size)} gives {pooled}; "
            "pass the arguments of the forward call"
        )
    return BackwardProblem(dy, (dx,), forward, index_input=indices)


def training_options(options: dict[str, Any], forward: PoolProblem) -> dict[str, Any]:
    """A pooling call's options when a gradient follows: max and min then also give their taps' numbers."""
    if forward.adds or forward.indexed:
        return options
    numbers = {"return_indices": True, "index_mode": "window", "index_dtype": tap_type(forward.taps).name}
    return options | numbers


def backward_options(options: dict[str, Any], forward: PoolProblem) -> dict[str, Any]:
    """The options of the gradient of a call with these training options. A norm's is that of a sum."""
    found = {name: options[name] for name in ("op", "layout", "index_mode", *_GEOMETRY)}
    sizes = [axis.size for axis in forward.axes]
    found |= {"indices": None, "input_size": sizes, "channels_last": forward.channels_last}
    return found | ({"op": "avg", "divisor": 1} if forward.power else {})


def training_arguments(x: View, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    forward, options = pooling.describe(x, *arguments), options_of(pooling.describe, arguments)
    if forward.power:
        raise ArgumentError("a norm's gradient is more than one kernel; use max, min or avg")
    return arguments_for(pooling.describe, **training_options(options, forward))


def read_workload(entry: Any) -> tuple[View, tuple[Any, ...]]:
    """The entry is that of the pooling. Without "indices", the gradient reads taps' numbers."""
    x, arguments = workload.read_workload(entry)
    options = options_of(pooling.describe, training_arguments(x, arguments))
    forward = pooling.describe(x, **options)
    dy, *indices = forward.outputs
    given = backward_options(options, forward) | {"indices": indices[0] if indices else None}
    return dy, arguments_for(describe, **given)
