"""The variant for global pooling, where the window is the whole image."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tilewright.backends.gpu.limits import register_cap
from tilewright.backends.gpu.shared_memory import exchange_objections
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.operands import partial_results
from tilewright.core.program import Divider, GpuLaunch, Pointer, Program, Static
from tilewright.ops.pool.gpu.arguments import Geometry, Rule
from tilewright.ops.pool.problem import PoolProblem

_PROGRAMS_PER_CORE = 12  # with fewer programs than this, images are split among several
_MIN_STEPS = 8  # tiles that a split must have to pay for the second launch
_MAX_TILE = 1 << 15


class Planes(NamedTuple):
    """Outputs and taps, counted in vectors along the axis that has them."""

    outputs: Any
    channels: Any
    taps: Any
    tap_stride: Any
    splits: Any
    taps_per_split: Any


@dataclass(frozen=True)
class Tile:
    """`across_channels` says that memory runs across outputs; otherwise it runs along the taps."""

    outputs: int
    taps: int
    vector: int
    across_channels: bool
    partial: bool = False
    strided: bool = False


def tap_stride(geometry: Geometry) -> int | None:
    """The one stride that steps through an image's pixels in order, if there is one."""
    axes = [
        (axis.size, step) for axis, step in zip(geometry.axes, geometry.x[2:], strict=True) if axis.size > 1
    ]
    chained = all(outer[1] == inner[0] * inner[1] for outer, inner in itertools.pairwise(axes))
    return (axes[-1][1] if axes else 1) if chained else None


def vector_limit(geometry: Geometry) -> int:
    problem = geometry.problem
    if problem.channels_last:
        return geometry.channel_vector()
    return problem.input.vector_limit(problem.taps, *geometry.x[:2]) if tap_stride(geometry) == 1 else 1


@dataclass(frozen=True)
class Whole(Instance[PoolProblem]):
    """A program walks `outputs` x `taps` lanes of `vector` elements over its images.

    Few large images are split among programs. That takes a workspace and a second launch.
    """

    variant = "global"
    pattern = "pool_global_v{vector}_o{outputs}_t{taps}_w{warps}"
    writes_strided = True

    vector: int = knob(1, powers_of_two(16))
    outputs: int = knob(16, powers_of_two(1024))
    taps: int = knob(32, powers_of_two(4096))
    warps: int = knob(4, powers_of_two(16))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(1, 1, 1024), cls(4, 16, 8), cls(8, 1, 256), cls(8, 16, 8))

    def objections(self, problem: PoolProblem, device: Device) -> Iterable[str]:
        geometry = Geometry.of(problem)
        if not problem.is_global:
            yield "the window is not the whole image"
        if tap_stride(geometry) is None:
            yield "the pixels of an image are not evenly spaced in memory"
        if self.vector > (most := vector_limit(geometry)):
            yield f"the input is aligned for loads of {most} element(s), not {self.vector}"
        if (tile := self.vector * self.outputs * self.taps) > _MAX_TILE:
            yield f"the tile has {tile} elements, and the limit is {_MAX_TILE}"
        if problem.channels_last:
            types = Rule.of(problem, device, fixed_window=False).part_types
            yield from exchange_objections(self.outputs * self.taps, self.vector, types, self.warps, device)

    def lower(self, problem: PoolProblem, device: Device) -> Program:
        geometry, across = Geometry.of(problem), problem.channels_last
        channels = problem.channels // self.vector if across else problem.channels
        taps = problem.taps if across else problem.taps // self.vector
        blocks = ceil_div(problem.batch * channels, self.outputs)
        steps = ceil_div(taps, self.taps)
        splits = max(1, min(device.cores * _PROGRAMS_PER_CORE // blocks, steps // _MIN_STEPS))
        taps_per_split = ceil_div(steps, splits) * self.taps
        splits = ceil_div(taps, taps_per_split)
        stride = (tap_stride(geometry) or 0) // self.vector if across or self.vector == 1 else 1
        planes = Planes(
            problem.batch * channels, Divider.of(channels), taps, stride, Divider.of(splits), taps_per_split
        )
        rule = Rule.of(problem, device, fixed_window=False)
        buffers = geometry.buffers(self.vector, self.vector if across else 1)
        shared = {"frame": geometry.frame(fixed_window=False), "planes": planes, "RULE": Static(rule)}
        wide = geometry.is_wide(problem.input.size)
        strided = bool(problem.strided_outputs)
        tile = Tile(self.outputs, self.taps, self.vector, across, partial=splits > 1, strided=strided)
        kernel = "tilewright.ops.pool.gpu.whole_kernel:pool_global"
        registers = register_cap(self.warps, self.outputs * self.taps * self.vector)
        if splits == 1:
            arguments = {**buffers, **shared, "TILE": Static(tile)}
            return Program((GpuLaunch(kernel, blocks, self.warps, arguments, wide, registers),))

        outputs = problem.output.size
        workspaces = partial_results((splits, outputs), rule.part_types)
        partials = [Pointer.to(workspaces, name, self.vector) for name in workspaces.names]
        first = {**buffers, "y": partials[0], "indices": partials[-1], **shared, "TILE": Static(tile)}
        second = {
            "values": Pointer.to(workspaces, workspaces.names[0]),
            "taps": Pointer.to(workspaces, workspaces.names[-1]),
            **{name: geometry.buffers(1, 1)[name] for name in ("y", "indices")},
            "out_strides": geometry.buffers(1, 1)["out_strides"] if strided else Static(None),
            **shared,
            "planes": planes._replace(outputs=outputs, channels=Divider.of(problem.channels)),
            "TILE": Static(_MERGE_TILE),
        }
        launches = (
            GpuLaunch(kernel, blocks * splits, self.warps, first, wide, registers),
            GpuLaunch(f"{kernel}_merge", math.ceil(outputs / _MERGE_TILE.outputs), 4, second, wide),
        )
        return Program(launches, workspaces)


_MERGE_TILE = Tile(outputs=8, taps=128, vector=1, across_channels=True)
