"""The options of pooling's gradient, and its problem, checked against the pooling that it belongs to."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilewright.core.arguments import as_choice, as_extent
from tilewright.core.dtypes import INDEX_DTYPES, DType
from tilewright.core.errors import ArgumentError, ArgumentTypeError, show
from tilewright.core.layout import read_layout
from tilewright.core.operands import Operands
from tilewright.core.problem import Problem
from tilewright.core.views import View
from tilewright.ops.pool import problem as pooling
from tilewright.ops.pool import workload
from tilewright.ops.pool.axes import PerAxis, per_axis
from tilewright.ops.pool.problem import PoolOptions, PoolProblem, WindowOptions
from tilewright.ops.pool.reference import by_planes, positions, reference


@dataclass(frozen=True, kw_only=True)
class BackwardOptions(WindowOptions):
    """The options of a pooling's gradient. With no window, the pooling was adaptive.

    dx has dy's memory order, unless `channels_last` says which. `has_winners` promises that the indices are
    a pooling's own, and not just any taps.
    """

    input_size: PerAxis
    channels_last: bool | None = None
    has_winners: bool = False


@dataclass(frozen=True)
class BackwardProblem(Problem):
    """The gradient dx, from dy and perhaps indices. `forward` is the pooling of an array like dx."""

    forward: PoolProblem
    has_winners: bool = False

    @property
    def indices(self) -> View | None:
        return self.inputs.get("indices")

    @property
    def flops(self) -> int:
        return self.forward.flops

    @property
    def signature(self) -> dict[str, Any]:
        strides = {name: self.forward.strides_of(view) for name, view in self.inputs.items()}
        index_size = self.indices.dtype.itemsize if self.indices else 0
        return {**self.forward.signature, **strides, "index_bytes": index_size}

    def sample_inputs(self) -> dict[str, np.ndarray]:
        """The winners of random data, or else indices that name any tap, padding included, or none."""
        if self.indices is None:
            return {}
        shape, forward = self.input.shape, self.forward
        if self.has_winners:
            x = np.random.default_rng(2).integers(0, forward.taps, forward.input.shape, np.int32)
            return {"indices": reference(forward, x)[1].values}
        taps = np.random.default_rng(2).integers(-1, forward.taps, shape, tap_type(forward.taps).numpy)
        indices = np.empty(shape, self.indices.dtype.numpy)
        by_planes(
            forward, lambda n, c, block: [positions(forward, block.astype(int), n, c)], [taps], [indices]
        )
        return {"indices": indices}


def tap_type(taps: int) -> DType:
    """The smallest type that numbers this many taps."""
    return next(dtype for dtype in INDEX_DTYPES if taps - 1 <= dtype.highest)


def _check_indices(op: str, indices: View | None, dy: View) -> None:
    if op == "avg" and indices is not None:
        raise ArgumentError("an average has no indices; leave them out")
    if op != "avg" and indices is None:
        raise ArgumentError(f"the gradient of {op!r} needs indices; pass those of {op}_pool")
    if indices is not None:
        pooling.check_indices(indices, dy)


def describe(inputs: Operands, options: BackwardOptions) -> BackwardProblem:
    """Check a call's options against its inputs."""
    dy, indices = inputs["dy"], inputs.get("indices")
    input_size = options.input_size
    if not dy.dtype.is_float:
        raise ArgumentTypeError(f"dy has dtype {dy.dtype}, and a gradient needs floats; convert it")
    _check_indices(as_choice("op", options.op, pooling.POOL_OPS), indices, dy)
    layout = read_layout(options.layout, dy.shape)
    batch, channels, outs = layout.split(dy.shape, 1)
    sizes = [as_extent("input_size", size, 1) for size in per_axis("input_size", input_size, len(outs))]
    shape = layout.join(batch, channels, sizes)
    pooling.check_size(shape)
    last = layout.is_channels_last(dy) if options.channels_last is None else options.channels_last
    dx = View.dense(shape, dy.dtype, layout.memory_order(len(shape), last))
    forward_options = PoolOptions(
        **options.shared,
        return_indices=indices is not None,
        index_dtype=indices and indices.dtype,
        output_size=outs if options.window is None else None,
    )
    forward = pooling.describe(Operands(x=dx), forward_options)
    if (pooled := forward.output.shape) != dy.shape:
        raise ArgumentError(
            f"dy has shape {dy.shape}, and pooling input_size={show(input_size)} gives {pooled}; "
            "pass the arguments of the forward call"
        )
    return BackwardProblem(inputs, Operands(dx=dx), forward, options.has_winners)


def for_training(forward: PoolProblem, options: PoolOptions) -> PoolOptions:
    """A pooling's options when a gradient follows: max and min then also give their taps' numbers."""
    if forward.adds or forward.indexed:
        return options
    return replace(options, return_indices=True, index_mode="window", index_dtype=tap_type(forward.taps).name)


def backward_options(forward: PoolProblem, options: PoolOptions) -> BackwardOptions:
    """The options of a pooling's gradient. Where its divisors depend on the data, they are a sum's."""
    shared = for_training(forward, options).shared
    if forward.power or forward.counts_nans:
        shared |= {"op": "avg", "divisor": forward.divisor or 1}
    sizes = [axis.size for axis in forward.axes]
    return BackwardOptions(
        **shared, input_size=sizes, channels_last=forward.channels_last, has_winners=not forward.adds
    )


def read_workload(entry: Any) -> tuple[Operands, BackwardOptions]:
    """The gradient of the pooling that an entry describes. Without "indices", it reads taps' numbers."""
    inputs, options = workload.read_workload(entry)
    forward = pooling.describe(inputs, options)
    if forward.power:
        raise ArgumentError("a norm's gradient is more than one kernel; use max, min or avg")
    outputs = pooling.describe(inputs, for_training(forward, options)).outputs
    return Operands(dy=outputs["y"], indices=outputs.get("indices")), backward_options(forward, options)
