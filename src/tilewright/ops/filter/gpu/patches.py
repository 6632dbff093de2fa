"""The launch of a stage with short windows along one or two axes. See `patches_kernel`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilewright.core.integers import ceil_div, next_power_of_two
from tilewright.core.program import Divider, GpuLaunch
from tilewright.core.views import VECTOR_BYTES
from tilewright.ops.filter.axes import UNIT_AXIS, FilterAxis, starts_with_channels
from tilewright.ops.filter.gpu.arguments import Batch, GpuAxis, StageLaunch

_MAX_CHANNELS = 4
_RIM_PATCH = 4  # rows and columns at most. The rim is small, and its code should be too.


@dataclass(frozen=True, repr=False)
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
    height: int
    loops: bool
    across: int
    lanes: int
    is_rim: bool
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
    """The programs of the interior or of the rim, as dividers."""

    across: Any
    down: Any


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


def patches_launch(launch: StageLaunch, rows: int, columns: int, warps: int) -> GpuLaunch:
    channels, (line, *others) = split_line(launch.axes)
    down = next((axis for axis in others if axis.halo), others[0] if others else UNIT_AXIS)
    batch = [axis for axis in others if axis is not down]
    x, y = launch.buffers[launch.stage.source], launch.buffers[launch.stage.target]
    vector = math.gcd(
        columns,
        VECTOR_BYTES // max(x.dtype.itemsize, y.dtype.itemsize),
        x.vector_limit(*(axis.source for axis in others)),
        y.vector_limit(*(axis.target for axis in others)),
    )
    width, lanes = line.extent * channels, warps * launch.device.warp_size
    first = ceil_div(line.window.left * channels, columns)
    end = (width - ceil_div(line.window.right * channels, vector) * vector) // columns
    if end <= first or not line.source == line.target == channels:
        first = end = 0
        vector = 1

    def part(count: int, rows: int, wide: int, is_rim: bool) -> tuple[Patch | None, PatchGrid, int]:
        """The patch, the grid and the programs for `count` columns. Warps stack, so as to share rows."""
        rows, needed = min(rows, next_power_of_two(down.extent)), ceil_div(count, wide)
        across = min(next_power_of_two(needed), launch.device.warp_size if down.halo else lanes)
        across = max(across, lanes // next_power_of_two(ceil_div(down.extent, rows)))
        taps = (
            channels,
            line.window.size,
            line.window.left,
            min(rows, down.window.size),
            down.window.size > rows,
        )
        patch = Patch(rows, wide, 1 if is_rim else vector, *taps, across, lanes, is_rim, columns, vector)
        grid = ceil_div(needed, across), ceil_div(down.extent, rows * lanes // across)
        programs = math.prod([*grid, *(axis.extent for axis in batch)])
        return patch if count else None, PatchGrid(*(Divider.of(max(1, each)) for each in grid)), programs

    rim_columns = width - (end - first) * columns
    rim, rim_grid, rim_programs = part(rim_columns, min(rows, _RIM_PATCH), min(columns, _RIM_PATCH), True)
    inner, inner_grid, inner_programs = part(end * columns, rows, columns, False)
    return launch.of(
        "patches_kernel:filter_patches",
        rim_programs + inner_programs,
        warps,
        vector,
        geometry=PatchGeometry(
            GpuAxis.of(line), GpuAxis.of(down, vector), Batch.of(batch, vector), first, end
        ),
        rim_programs=rim_programs,
        rim_grid=rim_grid,
        inner_grid=inner_grid,
        RIM=rim,
        INNER=inner,
    )
