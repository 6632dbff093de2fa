"""Patch variants for windows that overlap in depth. A lane moves its patch along that axis in a loop.

It keeps the slabs that one patch shares with the next, so it loads each slab once. An image's rows count as
slabs, so there a patch has `tile_d` rows.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from tilewright.core.device import Device
from tilewright.core.instance import knob
from tilewright.core.integers import ceil_div, even_part
from tilewright.core.program import GpuLaunch
from tilewright.ops.pool.gpu.arguments import Geometry
from tilewright.ops.pool.gpu.patch import PatchInstance, Pixels, Rows, inputs_along
from tilewright.ops.pool.gpu.reducer import GpuWindowReducer
from tilewright.ops.pool.problem import PoolProblem

MAX_UNROLLED_SLABS = 3  # more shared slabs are loaded by the loop itself, which compiles far sooner
_MAX_WINDOW = 32
_MAX_PREFETCHED_ROWS = 16  # the strips that run at once must fit the L2 cache


@dataclass(frozen=True)
class Marching(PatchInstance):
    """The base of the variants whose lanes each take up to `steps` patches along the depth."""

    steps: int = knob(4, range(1, 33))

    def geometry(self, problem: PoolProblem) -> Geometry:
        geometry = Geometry.of(problem).for_rows() if self.along_width else Geometry.of(problem)
        return geometry.with_rows_as_slabs() if geometry.rank == 2 else geometry

    def tile(self, geometry: Geometry) -> tuple[int, ...]:
        return self.tile_d, self.tile_h if len(geometry.problem.axes) == 3 else 1, self.tile_w

    def unrolled_taps(self, geometry: Geometry) -> int:
        depth, *others = geometry.axes
        slab = math.prod(map(inputs_along, others, self.tile(geometry)[1:]))
        is_unrolled = depth.window - depth.stride <= MAX_UNROLLED_SLABS
        return slab * (inputs_along(depth, self.tile_d) if is_unrolled else self.tile_d * depth.stride)

    def objections(self, problem: PoolProblem, device: Device) -> Iterable[str]:
        depth = self.geometry(problem).axes[0]
        if problem.adaptive or depth.window <= depth.stride or depth.dilation > 1:
            yield "it needs fixed 2-D or 3-D windows that overlap along an undilated first axis"
        if depth.window > _MAX_WINDOW:
            yield f"a lane would keep {depth.window} slabs, and the limit is {_MAX_WINDOW}"
        yield from super().objections(problem, device)

    def reducer(self, problem: PoolProblem, device: Device) -> GpuWindowReducer:
        return replace(super().reducer(problem, device), rank=3)

    def lane_outputs(self, geometry: Geometry) -> tuple[int, ...]:
        patches = ceil_div(geometry.axes[0].out, self.tile_d)
        steps = even_part(patches, self.steps)  # the same for every lane
        return steps * self.tile_d, *self.tile(geometry)[1:]

    def needs_prefetch(self, geometry: Geometry) -> bool:
        if len(geometry.problem.axes) == 3:
            return super().needs_prefetch(geometry)
        has_small_loads = self.along_width or self.vector == 1
        return has_small_loads and self.steps * self.tile_d <= _MAX_PREFETCHED_ROWS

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
