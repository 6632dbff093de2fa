"""Variants in which each lane computes a small patch of outputs and loads each of its inputs once."""

from __future__ import annotations

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from tilewright.backends.gpu.limits import register_cap
from tilewright.backends.gpu.prefetch import NO_PREFETCH, plan_prefetch
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, even_part, powers_of_two
from tilewright.core.problem import Problem
from tilewright.core.program import GpuLaunch, Program, Static
from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.gpu.arguments import Geometry, LaneDividers
from tilewright.ops.pool.gpu.merge_plan import MergePlan, plan_merges
from tilewright.ops.pool.gpu.reducer import GpuWindowReducer
from tilewright.ops.pool.problem import PoolProblem
from tilewright.ops.pool.strides import Strides

MAX_INPUTS = 256  # per lane; the loads are unrolled, and compile time grows with their number
_SMALL_OUTPUTS_PER_CORE = 2048
_MAX_REPEAT = 16  # finding an adaptive window costs several times what pooling a small one does


@dataclass(frozen=True)
class RowLoads:
    """The aligned loads that fetch a row's taps.

    Load j takes `widths[j]` elements from `offsets[j]` on. Tap i is element `elements[i]` of load `loads[i]`.
    """

    offsets: tuple[int, ...]
    widths: tuple[int, ...]
    loads: tuple[int, ...]
    elements: tuple[int, ...]

    @classmethod
    def covering(cls, columns: list[int], vector: int) -> RowLoads:
        """One load for each vector that holds a tap, no wider than its taps need."""
        offsets = []
        widths = []
        found = {}
        for load, (_, group) in enumerate(itertools.groupby(sorted(columns), lambda at: at // vector)):
            taps = list(group)
            width = next(w for w in powers_of_two(vector) if taps[0] // w == taps[-1] // w)
            offsets.append((taps[0] // width) * width)
            widths.append(width)
            found |= {tap: (load, tap % width) for tap in taps}
        loads, elements = zip(*(found[column] for column in columns), strict=True)
        return cls(tuple(offsets), tuple(widths), loads, elements)


@dataclass(frozen=True)
class PatchShape:
    """The compile-time shape of a lane's work. With `row_loads`, vectors run along the width.

    If the reducer is then paired, a register holds an output from each half of a row, and `w` plans one half.
    """

    threads: int
    vector: int
    store_vector: int
    width: int
    d: MergePlan
    h: MergePlan
    w: MergePlan
    row_loads: RowLoads | None

    @property
    def along_width(self) -> bool:
        return self.row_loads is not None


def is_small(problem: Problem, device: Device) -> bool:
    """Whether the result has so few elements that patches would leave multiprocessors idle."""
    return problem.output.size < _SMALL_OUTPUTS_PER_CORE * device.cores


def inputs_along(axis: Axis, outputs: int) -> int:
    """At most how many inputs serve this many neighbouring outputs."""
    return min(outputs * axis.window, (outputs - 1) * axis.stride + axis.span)


def doubled(tile: list[int], axis: int) -> list[int]:
    return [2 * extent if at == axis else extent for at, extent in enumerate(tile)]


def spatial_order(rank: int) -> list[int]:
    """The axes along which a patch of pixels may grow, with the preferred one first."""
    return [[2], [1, 2], [1, 2, 0]][rank - 1]


def is_power_of_two(number: int) -> bool:
    return number.bit_count() == 1


def even_group(vectors: int, max_group: int) -> int:
    """How many lanes share a patch, so that few or none of the last group's are idle."""
    even = [size for size in range(ceil_div(max_group, 2), max_group + 1) if vectors % size == 0]
    return max(even, default=even_part(vectors, max_group))


def is_dense_row(strides: Strides, columns: int) -> bool:
    return columns <= 1 or strides.w == 1


def row_store_vector(vector: int, width: Axis) -> int:
    """The fewest outputs of a row that step over a whole number of input vectors."""
    return vector // math.gcd(vector, width.stride)


@dataclass(frozen=True)
class PatchInstance(Instance[PoolProblem]):
    """The base of the variants whose lanes each compute `tile_d` x `tile_h` x `tile_w` outputs."""

    writes_strided = True
    along_width: ClassVar[bool]

    vector: int = knob(1, powers_of_two(16))
    tile_d: int = knob(1, range(1, 9))
    tile_h: int = knob(1, range(1, 33))
    tile_w: int = knob(1, range(1, 17))
    warps: int = knob(4, powers_of_two(16))

    @abstractmethod
    def geometry(self, problem: PoolProblem) -> Geometry: ...

    def tile(self, geometry: Geometry) -> tuple[int, ...]:
        """The patch's extents, which are 1 along the axes that the problem lacks."""
        absent = 3 - geometry.rank
        return (1,) * absent + (self.tile_d, self.tile_h, self.tile_w)[absent:]

    def unrolled_taps(self, geometry: Geometry) -> int:
        return math.prod(map(inputs_along, geometry.axes, self.tile(geometry)))

    def objections(self, problem: PoolProblem, device: Device) -> Iterable[str]:
        geometry = self.geometry(problem)
        if problem.adaptive and (self.along_width or max(self.tile(geometry)) > 1):
            yield "adaptive windows need a patch of one pixel"
        if (inputs := self.unrolled_taps(geometry)) > MAX_INPUTS:
            yield f"a lane would unroll {inputs} taps, and the limit is {MAX_INPUTS}"

    def reducer(self, problem: PoolProblem, device: Device) -> GpuWindowReducer:
        reducer = GpuWindowReducer.of(problem, device, fixed_window=True)
        neighbours = self.tile_w if self.along_width else self.vector
        return reducer.in_pairs(device) if neighbours % 2 == 0 else reducer

    def shape(self, geometry: Geometry, reducer: GpuWindowReducer, device: Device) -> PatchShape:
        tile_d, tile_h, tile_w = self.tile(geometry)
        width = geometry.axes[2]
        planned_w = tile_w // 2 if self.along_width and reducer.paired else tile_w
        d, h, w = (
            plan_merges(axis.window, axis.stride, axis.dilation, outputs)
            for axis, outputs in zip(geometry.axes, (tile_d, tile_h, planned_w), strict=True)
        )
        threads = self.warps * device.warp_size
        if not self.along_width:
            return PatchShape(threads, self.vector, self.vector, tile_w, d, h, w, None)
        # Vector loads must stay aligned, so their offsets include the left padding.
        left = width.left if self.vector > 1 else 0
        columns = [
            at + half * width.stride - left for at in w.offsets for half in range(0, tile_w, planned_w)
        ]
        row_loads = RowLoads.covering(columns, self.vector)
        return PatchShape(
            threads, self.vector, row_store_vector(self.vector, width), tile_w, d, h, w, row_loads
        )

    def lane_outputs(self, geometry: Geometry) -> tuple[int, ...]:
        """The outputs of one lane along each axis."""
        return self.tile(geometry)

    def needs_prefetch(self, geometry: Geometry) -> bool:
        """Large loads of whole pixels keep memory busy by themselves, unless windows overlap in depth."""
        if self.along_width:
            return True
        if geometry.rank == 3:
            return geometry.axes[0].stride == 1
        return self.vector * geometry.problem.input.dtype.itemsize < 8

    def launch(self, geometry: Geometry, device: Device, chunks: int, group: int) -> GpuLaunch:
        """The launch in which `chunks` programs and `group` lanes share the channels of a pixel."""
        reducer = self.reducer(geometry.problem, device)
        shape = self.shape(geometry, reducer, device)
        outputs = self.lane_outputs(geometry)
        planes = geometry.channels if self.along_width else 1
        lanes = geometry.patch_count(outputs) * planes * group
        programs = ceil_div(lanes, shape.threads) * chunks
        arguments = {
            **geometry.buffers(self.vector, shape.store_vector),
            "params": geometry.params(fixed_window=True),
            "dividers": LaneDividers.of(chunks, group, *reversed(geometry.patch_counts(outputs)), planes),
            "REDUCER": Static(reducer),
            "PATCH": Static(shape),
            "prefetch": NO_PREFETCH,
        }
        if self.needs_prefetch(geometry):
            arguments["prefetch"] = plan_prefetch(
                geometry.problem.input, geometry.read_order(), programs, device
            )
        # Without a cap, the assembler saves registers by pairing a row's taps again at each use.
        registers = register_cap(self.warps, 0) if self.along_width and reducer.paired else None
        kernel = "tilewright.ops.pool.gpu.patch_kernel:pool_patch"
        return GpuLaunch(
            kernel, programs, self.warps, arguments, geometry.has_64bit_offsets(lanes), registers
        )


@dataclass(frozen=True)
class Pixels(PatchInstance):
    """The channels-last variant. A lane holds `vector` channels of each pixel of its patch.

    Up to `group` neighbouring lanes share a patch. The fewer they are, the more patches a program has,
    and the more of their common border comes from the L1 cache. With `vector` 1 any strides work.
    """

    variant = "pixels"
    pattern = "pool_pixels_v{vector}_t{tile_d}x{tile_h}x{tile_w}_g{group}_w{warps}"
    along_width = False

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
        geometry, chunks = self.geometry(problem), ceil_div(vectors, group)
        if not problem.adaptive:
            return Program((self.launch(geometry, device, chunks, group),))
        spare_lanes = problem.output.size // (self.vector * _SMALL_OUTPUTS_PER_CORE * device.cores)
        chunks = ceil_div(chunks, max(1, min(_MAX_REPEAT, spare_lanes)))
        launch = self.launch(geometry, device, chunks, group)
        arguments = {**launch.arguments, "repeat": ceil_div(vectors, chunks * group)}
        kernel = "tilewright.ops.pool.gpu.patch_kernel:pool_adaptive"
        return Program((replace(launch, kernel=kernel, arguments=arguments),))


@dataclass(frozen=True)
class Rows(PatchInstance):
    """The channels-first variant. A lane loads `vector` neighbouring columns at a time.

    At stride 1 it also takes channels-last; see `Geometry.with_pixels_as_columns`.
    """

    variant = "rows"
    pattern = "pool_rows_v{vector}_t{tile_d}x{tile_h}x{tile_w}_w{warps}"
    along_width = True

    @classmethod
    def stock(cls) -> Iterable[Self]:
        widths = ((1, 1), (2, 1), (2, 2), (4, 2), (4, 4), (8, 4), (8, 8))
        return (cls(vector, 1, height, width) for vector, width in widths for height in (2, 4))

    def geometry(self, problem: PoolProblem) -> Geometry:
        return Geometry.of(problem).for_rows()

    def objections(self, problem: PoolProblem, device: Device) -> Iterable[str]:
        yield from super().objections(problem, device)
        geometry = self.geometry(problem)
        width = geometry.axes[2]
        if not (
            is_dense_row(geometry.x, width.size) and all(is_dense_row(y, width.out) for y in geometry.outputs)
        ):
            yield "the elements of a row are not neighbours in memory"
        if self.vector > (limit := problem.input.vector_limit(width.size, *geometry.x[:4])):
            yield f"the input's rows are aligned for loads of {limit} elements, not {self.vector}"
        stored = row_store_vector(self.vector, width)
        row_strides = (stride for strides in geometry.outputs for stride in strides[:4])
        if stored > (limit := geometry.max_store_vector(width.out, *row_strides)):
            yield f"the output's rows are aligned for stores of {limit} elements, not {stored}"
        if (self.tile_w * width.stride) % self.vector:
            yield f"tile_w x stride = {self.tile_w * width.stride} is no multiple of vector = {self.vector}"

    def lower(self, problem: PoolProblem, device: Device) -> Program:
        return Program((self.launch(self.geometry(problem), device, 1, 1),))
