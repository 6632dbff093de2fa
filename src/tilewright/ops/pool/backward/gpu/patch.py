"""Variants in which a lane owns a patch of dx, some strides long, and loads each of its windows once."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Self

from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import GpuLaunch, Program, Static
from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.backward.gpu.arguments import Sides
from tilewright.ops.pool.backward.problem import BackwardProblem
from tilewright.ops.pool.gpu.arguments import Lanes
from tilewright.ops.pool.gpu.patch import RowLoads, even_group, row_store_vector

# A lane's loads, stores and additions are all unrolled.
_MAX_WINDOWS, _MAX_ELEMENTS, _MAX_TERMS, _MAX_PADDING = 160, 128, 2048, 1024


@dataclass(frozen=True, repr=False)
class Cover:
    """The windows that touch a patch along one axis. `offsets` count from the patch's own first window.

    taps[element * len(offsets) + window] is which of that window's taps the element is, or -1.
    """

    label: str
    window: int
    step: int
    elements: int
    offsets: tuple[int, ...]
    taps: tuple[int, ...]

    def __repr__(self) -> str:
        return self.label

    def held_by(self, window: int) -> list[tuple[int, int]]:
        """The (element, tap) pairs of one window."""
        return [(at, tap) for at, tap in enumerate(self.taps[window :: len(self.offsets)]) if tap >= 0]


@cache
def plan_cover(window: int, stride: int, dilation: int, left: int, step: int) -> Cover:
    elements = range(step * stride)
    gaps = {(element, element + left - tap * dilation): tap for element in elements for tap in range(window)}
    taps = {(element, gap // stride): tap for (element, gap), tap in gaps.items() if gap % stride == 0}
    offsets = tuple(sorted({offset for _, offset in taps}))
    table = tuple(taps.get((element, offset), -1) for element in elements for offset in offsets)
    return Cover(f"k{window}s{stride}d{dilation}p{left}t{step}", window, step, len(elements), offsets, table)


def windows_along(axis: Axis, step: int) -> int:
    """At most how many windows touch a patch of this many strides."""
    first, last = ceil_div(axis.left - axis.span + 1, axis.stride), axis.left + step * axis.stride - 1
    return min(last // axis.stride - first + 1, step * axis.window)


@dataclass(frozen=True)
class Taps:
    """A window's taps within a patch: tap `numbers[i]` is element `elements[i]`, in row-major order."""

    elements: tuple[int, ...]
    numbers: tuple[int, ...]


@dataclass(frozen=True)
class Patch:
    """The compile-time shape of a lane's work. With `row_loads`, vectors run along the width."""

    threads: int
    load_vector: int
    vector: int
    d: Cover
    h: Cover
    w: Cover
    row_loads: RowLoads | None

    @property
    def along_width(self) -> bool:
        return self.row_loads is not None

    def taps_of(self, a: int, b: int, i: int) -> Taps:
        """Those of the window with this place in each cover. The last is repeated to make an even count."""
        d, h, w = self.d, self.h, self.w
        found = [
            ((z * h.elements + r) * w.elements + q, (tap_d * h.window + tap_h) * w.window + tap_w)
            for z, tap_d in d.held_by(a)
            for r, tap_h in h.held_by(b)
            for q, tap_w in w.held_by(i)
        ]
        return Taps(*zip(*found, *found[-1:] * (len(found) % 2), strict=True))


@dataclass(frozen=True)
class PatchInstance(Instance[BackwardProblem]):
    along_width: ClassVar[bool]

    vector: int = knob(1, powers_of_two(16))
    tile_d: int = knob(1, range(1, 9))
    tile_h: int = knob(1, range(1, 33))
    tile_w: int = knob(1, range(1, 17))
    warps: int = knob(4, powers_of_two(16))

    def sides(self, problem: BackwardProblem) -> Sides:
        return Sides.of(problem, signals_as_rows=self.along_width)

    def tile(self, sides: Sides) -> list[tuple[Axis, int]]:
        """Each axis with the patch's length in strides, which is 1 along those that the problem lacks."""
        absent = 3 - sides.geometry.rank
        steps = (1,) * absent + (self.tile_d, self.tile_h, self.tile_w)[absent:]
        return list(zip(sides.geometry.axes, steps, strict=True))

    def objections(self, problem: BackwardProblem, device: Device) -> Iterable[str]:
        if problem.forward.adaptive:
            yield "the windows are adaptive"
        tile = self.tile(self.sides(problem))
        for what, count, most in (
            ("windows", math.prod(windows_along(*each) for each in tile), _MAX_WINDOWS),
            ("elements", math.prod(axis.stride * step for axis, step in tile), _MAX_ELEMENTS),
            ("additions", math.prod(axis.window * step for axis, step in tile), _MAX_TERMS),
            ("columns or rows of padding", max(axis.left for axis, _ in tile), _MAX_PADDING),
        ):
            if count > most:
                yield f"a lane would unroll {count} {what}, and the limit is {most}"

    def program(self, sides: Sides, device: Device, load_vector: int, chunks: int, group: int) -> Program:
        tile, threads, geometry = self.tile(sides), self.warps * device.warp_size, sides.geometry
        d, h, w = (plan_cover(a.window, a.stride, a.dilation, a.left, step) for a, step in tile)
        patches = [ceil_div(axis.size, axis.stride * step) for axis, step in tile]
        row_loads = RowLoads.covering(list(w.offsets), load_vector) if self.along_width else None
        planes = geometry.channels if self.along_width else 1
        lanes = geometry.batch * math.prod(patches) * planes * group
        arguments = {
            **sides.buffers(load_vector, self.vector),
            "frame": geometry.frame(fixed_window=True),
            "lanes": Lanes.of(chunks, group, *reversed(patches), planes),
            "RULE": sides.rule(device),
            "PATCH": Static(Patch(threads, load_vector, self.vector, d, h, w, row_loads)),
        }
        kernel = "tilewright.ops.pool.backward.gpu.patch_kernel:pool_backward_patch"
        programs = ceil_div(lanes, threads) * chunks
        return Program((GpuLaunch(kernel, programs, self.warps, arguments, sides.is_wide(lanes)),))


@dataclass(frozen=True)
class Pixels(PatchInstance):
    """For channels-last memory: a lane holds `vector` channels. Up to `group` lanes share a patch."""

    variant = "pixels"
    pattern = "pool_backward_pixels_v{vector}_t{tile_d}x{tile_h}x{tile_w}_g{group}_w{warps}"
    along_width = False

    group: int = knob(16, powers_of_two(256))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        tiles = ((1, 1, 1), (1, 2, 2), (2, 2, 2), (1, 4, 4))
        return (cls(vector, *tile) for vector in (1, 2, 4, 8) for tile in tiles)

    def objections(self, problem: BackwardProblem, device: Device) -> Iterable[str]:
        yield from super().objections(problem, device)
        yield from self.sides(problem).channel_vector_objections(self.vector)

    def lower(self, problem: BackwardProblem, device: Device) -> Program:
        vectors = problem.forward.channels // self.vector
        group = even_group(vectors, self.group)
        return self.program(self.sides(problem), device, self.vector, ceil_div(vectors, group), group)


@dataclass(frozen=True)
class Rows(PatchInstance):
    """For channels-first memory: a lane stores `vector` neighbouring columns at a time."""

    variant = "rows"
    pattern = "pool_backward_rows_v{vector}_t{tile_d}x{tile_h}x{tile_w}_w{warps}"
    along_width = True

    @classmethod
    def stock(cls) -> Iterable[Self]:
        widths = ((1, 1), (2, 1), (2, 2), (4, 2), (4, 4), (8, 4), (8, 8))
        return (cls(vector, 1, height, width) for vector, width in widths for height in (1, 4))

    def objections(self, problem: BackwardProblem, device: Device) -> Iterable[str]:
        yield from super().objections(problem, device)
        sides = self.sides(problem)
        width, dx_steps = sides.geometry.axes[2], sides.geometry.x
        if dx_steps.w != (width.size > 1) or any(steps.w != (width.out > 1) for _, steps in sides.read):
            yield "the elements of a row are not neighbours in memory"
        if self.vector > (most := problem.output.vector_limit(width.size)):
            yield f"the result's rows are aligned for stores of {most} elements, not {self.vector}"
        if self.tile_w * width.stride % self.vector:
            yield f"tile_w x stride = {self.tile_w * width.stride} is no multiple of vector = {self.vector}"

    def lower(self, problem: BackwardProblem, device: Device) -> Program:
        sides = self.sides(problem)
        width = sides.geometry.axes[2]
        wanted = row_store_vector(self.vector, width)
        loaded = min(view.vector_limit(wanted, width.out, *steps[:4]) for view, steps in sides.read)
        return self.program(sides, device, loaded, 1, 1)
