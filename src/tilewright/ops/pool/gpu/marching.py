"""Patch variants for windows that overlap in depth. A lane moves its patch along that axis in a loop.

It keeps the slabs that one patch shares with the next, so it loads each slab once.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from tilewright.core.device import Device
from tilewright.core.instance import knob
from tilewright.core.integers import ceil_div
from tilewright.core.program import GpuLaunch
from tilewright.ops.pool.gpu.arguments import Geometry
from tilewright.ops.pool.gpu.patch import PatchInstance, Pixels, Rows
from tilewright.ops.pool.problem import PoolProblem


@dataclass(frozen=True)
class Marching(PatchInstance):
    """The base of the variants whose lanes each take up to `steps` patches along the depth."""

    steps: int = knob(4, range(1, 33))

    def objections(self, problem: PoolProblem, device: Device) -> Iterable[str]:
        depth = problem.axes3[0]
        if problem.adaptive or depth.window <= depth.stride or depth.dilation > 1:
            yield "it needs fixed 3-D windows that overlap in depth, with no dilation there"
        yield from super().objections(problem, device)

    def lane_outputs(self, geometry: Geometry) -> tuple[int, ...]:
        patches = ceil_div(geometry.axes[0].out, self.tile_d)
        steps = ceil_div(patches, ceil_div(patches, self.steps))  # the same for every lane
        return (steps * self.tile_d, self.tile_h, self.tile_w)

    def launch(self, geometry: Geometry, device: Device, chunks: int, group: int) -> GpuLaunch:
        launch = super().launch(geometry, device, chunks, group)
        arguments = {**launch.arguments, "depth": self.lane_outputs(geometry)[0]}
        return replace(
            launch, kernel="tilewright.ops.pool.gpu.patch_kernel:pool_marching", arguments=arguments
        )


@dataclass(frozen=True)
class MarchingPixels(Marching, Pixels):
    """The channels-last marching variant."""

    variant = "marching_pixels"
    pattern = "pool_marching_pixels_v{vector}_t{tile_d}x{tile_h}x{tile_w}_s{steps}_g{group}_w{warps}"

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(vector, 1, 2, 2) for vector in (1, 2, 4, 8))


@dataclass(frozen=True)
class MarchingRows(Marching, Rows):
    """The channels-first marching variant."""

    variant = "marching_rows"
    pattern = "pool_marching_rows_v{vector}_t{tile_d}x{tile_h}x{tile_w}_s{steps}_w{warps}"

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(vector, 1, 2, vector) for vector in (1, 2, 4, 8))
