"""The launch of a stage with a long window along one axis. See `scans_kernel`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from tilewright.core.integers import ceil_div, next_power_of_two
from tilewright.core.program import Divider, GpuLaunch
from tilewright.ops.filter.gpu.arguments import Batch, GpuAxis, StageLaunch

_THREAD_ELEMENTS = 8
_MIN_SIDE_BY_SIDE = 16  # segments whose neighbours lie next to them in memory


class Segments(NamedTuple):
    """The `count` of segments. As dividers: how many lie `beside` each other, and `along` the axis."""

    count: Any
    beside: Any
    along: Any


def scans_launch(launch: StageLaunch, warps: int) -> GpuLaunch:
    axes = launch.axes
    (at,) = (at for at, axis in enumerate(axes) if axis.halo)
    axis, beside = axes[at], math.prod(each.extent for each in axes[:at])
    tile = _THREAD_ELEMENTS * warps * launch.device.warp_size
    longest = tile // min(next_power_of_two(beside), _MIN_SIDE_BY_SIDE)
    length = min(longest, next_power_of_two(axis.halo + 1) // 2, next_power_of_two(axis.extent))
    along = ceil_div(axis.extent, length)
    count = launch.problem.output.size // axis.extent * along
    lanes = min(tile // length, next_power_of_two(count))
    return launch.of(
        "scans_kernel:filter_scans",
        ceil_div(count, lanes),
        warps,
        1,
        axis=GpuAxis.of(axis),
        batch=Batch.of(each for each in axes if each is not axis),
        segments=Segments(count, Divider.of(beside), Divider.of(along)),
        prefetch=launch.prefetch(axes, ceil_div(count, lanes)),
        LENGTH=length,
        LANES=lanes,
        DIM=1 if beside == 1 else 0,
    )
