"""An unpooling's options, and the checked problem."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.core.arguments import as_choice, as_extent, as_int, as_shape, is_sequence
from tilewright.core.axes import Run, merge_runs
from tilewright.core.dtypes import INT64, as_dtype, require_computable
from tilewright.core.errors import ArgumentError, show
from tilewright.core.files import check_keys
from tilewright.core.layout import Layout, read_layout
from tilewright.core.op import Options
from tilewright.core.operands import Operands
from tilewright.core.problem import Problem
from tilewright.core.views import View
from tilewright.ops.pool.axes import PerAxis
from tilewright.ops.pool.problem import check_indices, check_size

_MAX_AXES = 62  # with the batch and the channels, NumPy's limit


@dataclass(frozen=True, kw_only=True)
class UnpoolOptions(Options):
    """The options of an unpooling, which `tw.max_unpool` explains.

    With `gradient_to_duplicates`, autograd also gives overwritten values a gradient, as PyTorch does.
    """

    output_size: PerAxis
    layout: str = "channels_first"
    index_mode: str = "plane"
    gradient_to_duplicates: bool = False


@dataclass(frozen=True)
class UnpoolProblem(Problem):
    """An unpooling of values into y, at their indices.

    A group is what an index counts in: a plane, or with flat indices the whole array. A place is an element
    of a group of y.
    """

    layout: Layout
    flat: bool

    @property
    def channel_axis(self) -> int:
        """The channels' position in a shape that has both a batch axis and a channel axis."""
        return -1 if self.layout.channels_at_end else 1

    @property
    def indices(self) -> View:
        return self.inputs["indices"]

    @property
    def views(self) -> tuple[View, View, View]:
        """The values, the result and the indices, in the order that the kernels and stored tunings have."""
        return self.input, self.output, self.indices

    def _inner_axes(self, view: View) -> list[int]:
        rank = len(view.shape)
        return list(range(rank)) if self.flat else self.layout.spatial(range(rank))

    def groups(self, view: View) -> list[Run]:
        """The axes that number the groups: the channel and the batch axis, or with flat indices unit ones."""
        if self.flat:
            return [Run(1, 0), Run(1, 0)]
        batch, channel, _ = self.layout.split([*map(Run, view.shape, view.strides)], Run(1, 0))
        return [channel, batch]

    def members(self, view: View) -> tuple[Run, ...]:
        """The axes within a group, in row-major order, fastest first."""
        return merge_runs(Run(view.shape[at], view.strides[at]) for at in reversed(self._inner_axes(view)))

    @property
    def group_values(self) -> int:
        """The number of values in a group."""
        return math.prod(self.input.shape[axis] for axis in self._inner_axes(self.input))

    @property
    def group_places(self) -> int:
        """The number of places in a group."""
        return math.prod(self.output.shape[axis] for axis in self._inner_axes(self.output))

    @property
    def signature(self) -> dict[str, Any]:
        sizes = [view.dtype.itemsize for view in self.views]
        return {
            "item_sizes": sizes,
            "axes": [[self.groups(view), self.members(view)] for view in self.views],
        }

    @property
    def fill(self) -> str:
        return "bits"

    def sample_inputs(self) -> dict[str, np.ndarray]:
        """Indices with duplicates, and with -1."""
        view = self.indices
        end = min(self.group_places, int(view.dtype.highest))
        return {"indices": np.random.default_rng(2).integers(-1, end, view.shape, view.dtype.numpy)}


def describe(inputs: Operands, options: UnpoolOptions) -> UnpoolProblem:
    """Check a call's options against its inputs."""
    values, indices = inputs["values"], inputs.get("indices")
    output_size: Any = options.output_size
    require_computable(values.dtype)
    if indices is None:
        raise ArgumentError("indices=None says nothing of where the values go; pass those of max_pool")
    check_indices(indices, values)
    layout = read_layout(options.layout, values.shape, any_rank=True)
    batch, channels, pooled = layout.split(values.shape, 1)
    entries = output_size if is_sequence(output_size) else [output_size] * len(pooled)
    if not 1 <= len(entries) <= _MAX_AXES:
        raise ArgumentError(
            f"output_size={show(output_size)} is no spatial shape; pass 1 to {_MAX_AXES} sizes"
        )
    sizes = [as_extent("output_size", size, 0) for size in entries]
    shape = layout.join(batch, channels, sizes)
    check_size(shape)
    order = layout.memory_order(len(shape), layout.is_channels_last(values))
    flat = as_choice("index_mode", options.index_mode, ("plane", "flat")) == "flat"
    outputs = Operands(y=View.dense(shape, values.dtype, order))
    return UnpoolProblem(inputs, outputs, layout, flat)


def read_workload(entry: Any) -> tuple[Operands, UnpoolOptions]:
    check_keys(entry, ("dtype", "batch", "channels", "spatial", "output_size"), ("layout", "index_mode"))
    batch, channels = as_int("batch", entry["batch"], 1), as_int("channels", entry["channels"], 1)
    spatial = as_shape("spatial", entry["spatial"])
    layout = as_choice("layout", entry.get("layout", "channels_first"), ("channels_first", "channels_last"))
    shape = (batch, *spatial, channels) if layout == "channels_last" else (batch, channels, *spatial)
    inputs = Operands(
        values=View.dense(shape, as_dtype("dtype", entry["dtype"])), indices=View.dense(shape, INT64)
    )
    return inputs, UnpoolOptions(
        output_size=entry["output_size"], layout=layout, index_mode=entry.get("index_mode", "plane")
    )
