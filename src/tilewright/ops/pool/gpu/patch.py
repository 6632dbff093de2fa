"""Variants in which each lane computes a small patch of outputs and loads each of its inputs once."""

from __future__ import annotations

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from tilewright.backends.gpu.ahead import NO_FETCHING, plan_fetching
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import GpuLaunch, Program, Static
from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.gpu.arguments import Geometry, Lanes, Rule
from tilewright.ops.pool.gpu.sweep import Sweep, plan_sweep
from tilewright.ops.pool.problem import PoolProblem

MOST_INPUTS = 256  # per lane; the loads are unrolled, and compile time grows with their number


@dataclass(frozen=True)
class RowLoads:
    """The aligned loads that fetch a row's taps. Tap i is element `elements[i]` of load `loads[i]`."""

    offsets: tuple[int, ...]
    widths: tuple[int, ...]
    loads: tuple[int, ...]
    elements: tuple[int, ...]

    @classmethod
    def covering(cls, columns: list[int], vector: int) -> RowLoads:
        """One load for each vector that holds a tap, no wider than its taps need."""
        offsets, widths, loads, elements = [], [], [], []
        for load, (_, group) in enumerate(itertools.groupby(columns, lambda column: column // vector)):
            taps = list(group)
            width = next(w for w in powers_of_two(vector) if taps[0] // w == taps[-1] // w)
            offsets.append(taps[0] // width * width)
            widths.append(width)
            loads += [load] * len(taps)
            elements += [tap % width for tap in taps]
        return cls(tuple(offsets), tuple(widths), tuple(loads), tuple(elements))


@dataclass(frozen=True)
class Patch:
    """The compile-time shape of a lane's work. With `row_loads`, vectors run along the width."""

    threads: int
    vector: int
    store_vector: int
    d: Sweep
    h: Sweep
    w: Sweep
    row_loads: RowLoads | None

    @property
    def along_width(self) -> bool:
        return self.row_loads is not None


def inputs_along(axis: Axis, outputs: int) -> int:
    """At most how many inputs serve this many neighbouring outputs."""
    return min(outputs * axis.window, (outputs - 1) * axis.stride + axis.span)


def even_group(vectors: int, most: int) -> int:
    """How many lanes share a patch, so that few or none of the last group's are idle."""
    even = [size for size in range(ceil_div(most, 2), most + 1) if vectors % size == 0]
    return max(even, default=ceil_div(vectors, ceil_div(vectors, most)))


def row_store_vector(vector: int, width: Axis) -> int:
    """The fewest outputs of a row that step over a whole number of input vectors."""
    return vector // math.gcd(vector, width.stride)


@dataclass(frozen=True)
class PatchInstance(Instance):
    vector: int = knob(1, powers_of_two(16))
    tile_d: int = knob(1, range(1, 9))
    tile_h: int = knob(1, range(1, 33))
    tile_w: int = knob(1, range(1, 17))
    warps: int = knob(4, powers_of_two(16))

    @abstractmethod
    def geometry(self, problem: PoolProblem) -> Geometry: ...

    def tile(self, geometry: Geometry) -> tuple[int, ...]:
        """The patch, flat along the axes that the problem lacks."""
        absent = 3 - geometry.rank
        return (1,) * absent + (self.tile_d, self.tile_h, self.tile_w)[absent:]

    def objections(self, problem: PoolProblem, device: Device) -> Iterable[str]:
        geometry = self.geometry(problem)
        if problem.adaptive and (self.variant == "rows" or max(self.tile(geometry)) > 1):
            yield "adaptive windows need a patch of one pixel"
        inputs = math.prod(map(inputs_along, geometry.axes, self.tile(geometry)))
        if inputs > MOST_INPUTS:
            yield f"a lane would unroll {inputs} taps, and the limit is {MOST_INPUTS}"

    def program(
        self, geometry: Geometry, device: Device, chunks: int, group: int, along_width: bool
    ) -> Program:
        tile, threads = self.tile(geometry), self.warps * device.warp_size
        d, h, w = (
            plan_sweep(a.window, a.stride, a.dilation, t) for a, t in zip(geometry.axes, tile, strict=True)
        )
        left = geometry.axes[2].left if self.vector > 1 else 0
        row_loads = RowLoads.covering([at - left for at in w.offsets], self.vector) if along_width else None
        store_vector = row_store_vector(self.vector, geometry.axes[2]) if along_width else self.vector
        planes = geometry.channels if along_width else 1
        lanes = geometry.lane_count(tile) * planes * group
        rule = Rule.of(geometry.problem, device, fixed_window=True)
        arguments = {
            **geometry.buffers(self.vector, store_vector),
            "frame": geometry.frame(fixed_window=True),
            "lanes": Lanes.of(chunks, group, *reversed(geometry.patches(tile)), planes),
            "RULE": Static(rule if along_width or self.vector == 1 else rule.in_pairs(device)),
            "PATCH": Static(Patch(threads, self.vector, store_vector, d, h, w, row_loads)),
        }
        kernel = "tilewright.ops.pool.gpu.patch_kernel:pool_patch"
        programs = ceil_div(lanes, threads) * chunks
        # Wide loads of whole pixels keep memory busy by themselves, unless windows overlap in depth.
        narrow = self.vector * geometry.problem.input.dtype.itemsize < 8 and geometry.rank < 3
        fetches = along_width or narrow or (geometry.rank == 3 and geometry.axes[0].stride == 1)
        ahead = plan_fetching(geometry.streamed_bytes(), programs, device)
        arguments["ahead"] = ahead if fetches else NO_FETCHING
        return Program((GpuLaunch(kernel, programs, self.warps, arguments, geometry.is_wide(lanes)),))


@dataclass(frozen=True)
class Pixels(PatchInstance):
    """For channels-last memory: a lane holds `vector` channels of each pixel of its patch.

    Up to `group` neighbouring lanes share a patch. The fewer they are, the more patches a program has,
    and the more of their common border comes from the L1 cache. With `vector` 1 any strides work.
    """

    variant = "pixels"
    pattern = "pool_pixels_v{vector}_t{tile_d}x{tile_h}x{tile_w}_g{group}_w{warps}"

    group: int = knob(16, powers_of_two(256))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        tiles = ((1, 1, 1), (1, 2, 2), (2, 2, 2), (1, 4, 4))
        return (cls(vector, *tile) for vector in (1, 2, 4, 8) for tile in tiles)

    def geometry(self, problem: PoolProblem) -> Geometry:
        return Geometry.of(problem)

    def objections(self, problem: PoolProblem, device: Device) -> Iterable[str]:
        yield from super().objections(problem, device)
        yield from self.geometry(problem).channel_vector_objections(self.vector)

    def lower(self, problem: PoolProblem, device: Device) -> Program:
        vectors = problem.channels // self.vector
        group = even_group(vectors, self.group)
        return self.program(
            self.geometry(problem), device, ceil_div(vectors, group), group, along_width=False
        )


@dataclass(frozen=True)
class Rows(PatchInstance):
    """For channels-first memory: a lane loads `vector` neighbouring columns at a time."""

    variant = "rows"
    pattern = "pool_rows_v{vector}_t{tile_d}x{tile_h}x{tile_w}_w{warps}"

    @classmethod
    def stock(cls) -> Iterable[Self]:
        widths = ((1, 1), (2, 1), (2, 2), (4, 2), (4, 4), (8, 4), (8, 8))
        return (cls(vector, 1, height, width) for vector, width in widths for height in (2, 4))

    def geometry(self, problem: PoolProblem) -> Geometry:
        return Geometry.of(problem, signals_as_rows=True)

    def objections(self, problem: PoolProblem, device: Device) -> Iterable[str]:
        yield from super().objections(problem, device)
        geometry = self.geometry(problem)
        width = geometry.axes[2]
        if geometry.x.w != (width.size > 1) or geometry.y.w != (width.out > 1):
            yield "the elements of a row are not neighbours in memory"
        if self.vector > (most := problem.input.vector_limit(width.size, *geometry.x[:4])):
            yield f"the input's rows are aligned for loads of {most} elements, not {self.vector}"
        stored = row_store_vector(self.vector, width)
        if stored > (most := problem.outputs[0].vector_limit(width.out)):
            yield f"the output's rows are aligned for stores of {most} elements, not {stored}"
        if self.tile_w * width.stride % self.vector:
            yield f"tile_w x stride = {self.tile_w * width.stride} is no multiple of vector = {self.vector}"

    def lower(self, problem: PoolProblem, device: Device) -> Program:
        return self.program(self.geometry(problem), device, 1, 1, along_width=True)
