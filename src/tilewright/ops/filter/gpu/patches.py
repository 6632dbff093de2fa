"""The launch of a stage with short windows along one or two axes. See `patches_kernel`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tilewright.core.integers import ceil_div, next_power_of_two
from tilewright.core.program import Divider, GpuLaunch
from tilewright.core.views import VECTOR_BYTES
from tilewright.ops.filter.axes import UNIT_AXIS, FilterAxis, starts_with_channels
from tilewright.ops.filter.gpu.arguments import Batch, GpuAxis, StageLaunch

_MAX_CHANNELS = 4
_RIM_PATCH = 4  # rows and columns at most. The rim is small, and its code should be too.


@dataclass(frozen=True, repr=False, kw_only=True)
class Patch:
    """A lane's results, which are `rows` x `columns`, and how it gets them.

    A window has `width` taps, `channels` apart, of which `left` precede its element. Of its rows, `height`
    are unrolled, and the lane `loops` over any others. A program has `across` lanes side by side. In the rim,
    taps may lie past a row's ends. Strides count `stride_unit` elements, and the interior's bounds count
    `unit`, which shows Triton their alignment.
    """

    rows: int
    columns: int
    vector: int
    channels: int
    width: int
    left: int
    height: int = 1
    loops: bool = False
    across: int = 1
    lanes: int
    is_rim: bool = False
    unit: int
    stride_unit: int

    def __repr__(self) -> str:
        return "patch_" + "_".join(map(str, vars(self).values()))

    @property
    def span(self) -> int:
        """The columns that a lane reads."""
        return self.columns + (self.width - 1) * self.channels

    @property
    def skipped(self) -> int:
        """The elements of the first vector that lie before the first tap."""
        return -self.left * self.channels % self.vector

    @property
    def loads(self) -> int:
        return ceil_div(self.skipped + self.span, self.vector)


class PatchGrid(NamedTuple):
    """The programs of an image's `rim`. As dividers: those of a whole `image`, and those side by side."""

    rim: Any
    image: Any
    rim_across: Any
    inner_across: Any


class PatchGeometry(NamedTuple):
    """The axes, and the interior: the columns from `first` up to `end`, whose taps all lie in the row."""

    line: GpuAxis
    down: GpuAxis
    batch: Batch
    first: Any
    end: Any


def split_line(axes: list[FilterAxis]) -> tuple[int, list[FilterAxis]]:
    """The interleaved channels of a row's pixels, and the other axes, with the row's own in front."""
    return (axes[0].extent, axes[1:]) if starts_with_channels(axes, _MAX_CHANNELS) else (1, axes)


def _widest_vector(launch: StageLaunch, columns: int, others: list[FilterAxis]) -> int:
    """The most elements that are aligned in every row of both arrays."""
    x, y = launch.buffers[launch.stage.source], launch.buffers[launch.stage.target]
    return math.gcd(
        columns,
        VECTOR_BYTES // max(x.dtype.itemsize, y.dtype.itemsize),
        x.vector_limit(*(axis.source for axis in others)),
        y.vector_limit(*(axis.target for axis in others)),
    )


def _interior(line: FilterAxis, channels: int, columns: int, vector: int) -> range:
    """The patches of a row whose loads all lie in it. There are none unless both rows are dense."""
    first = ceil_div(line.window.left * channels, columns)
    reach = ceil_div(line.window.right * channels, vector) * vector
    end = (line.extent * channels - reach) // columns
    return range(first, end) if first < end and line.source == line.target == channels else range(0)


def _fitted(patch: Patch, count: int, down: FilterAxis, warp_size: int) -> tuple[Patch, tuple[int, int]]:
    """The patch that suits `count` columns, and the programs across and down. Warps stack, to share rows."""
    rows = min(patch.rows, next_power_of_two(down.extent))
    needed = ceil_div(count, patch.columns)
    across = min(next_power_of_two(needed), warp_size if down.halo else patch.lanes)
    across = max(across, patch.lanes // next_power_of_two(ceil_div(down.extent, rows)))
    size = down.window.size
    patch = replace(patch, rows=rows, height=min(rows, size), loops=size > rows, across=across)
    return patch, (ceil_div(needed, across), ceil_div(down.extent, rows * patch.lanes // across))


def patches_launch(launch: StageLaunch, rows: int, columns: int, warps: int) -> GpuLaunch:
    channels, (line, *others) = split_line(launch.axes)
    down = next((axis for axis in others if axis.halo), others[0] if others else UNIT_AXIS)
    batch = [axis for axis in others if axis is not down]
    vector = _widest_vector(launch, columns, others)
    interior = _interior(line, channels, columns, vector)
    if not interior:
        vector = 1
    warp_size = launch.device.warp_size
    inner = Patch(
        rows=rows,
        columns=columns,
        vector=vector,
        channels=channels,
        width=line.window.size,
        left=line.window.left,
        lanes=warps * warp_size,
        unit=columns,
        stride_unit=vector,
    )
    rim = replace(inner, rows=min(rows, _RIM_PATCH), columns=min(columns, _RIM_PATCH), vector=1, is_rim=True)
    rim_columns = line.extent * channels - len(interior) * columns
    rim, rim_grid = _fitted(rim, rim_columns, down, warp_size)
    inner, inner_grid = _fitted(inner, interior.stop * columns, down, warp_size)
    image_programs = math.prod(rim_grid) + math.prod(inner_grid)
    programs = image_programs * math.prod(axis.extent for axis in batch)
    dividers = (Divider.of(max(1, each)) for each in (image_programs, rim_grid[0], inner_grid[0]))
    row_axes = [axis for axis in launch.axes if axis not in others]
    return launch.of(
        "patches_kernel:filter_patches",
        programs,
        warps,
        vector,
        geometry=PatchGeometry(
            GpuAxis.of(line), GpuAxis.of(down, vector), Batch.of(batch, vector), interior.start, interior.stop
        ),
        programs=PatchGrid(math.prod(rim_grid), *dividers),
        prefetch=launch.prefetch([*row_axes, down, *batch], programs),
        RIM=rim if rim_columns else None,
        INNER=inner if interior else None,
    )
