"""Variants in which a lane owns a patch of dx, some strides long, and loads each of its windows once."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Self

from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import GpuLaunch, Program, Static
from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.backward.gpu.arguments import GradientArrays
from tilewright.ops.pool.backward.problem import BackwardProblem
from tilewright.ops.pool.gpu.arguments import LaneDividers
from tilewright.ops.pool.gpu.patch import RowLoads, even_group, is_dense_row, row_store_vector

# Limits on a lane's loads, stores and additions, which are all unrolled.
_MAX_WINDOWS = 160
_MAX_ELEMENTS = 128
_MAX_TERMS = 2048
_MAX_PADDING = 1024


@dataclass(frozen=True, repr=False)
class AxisCover:
    """The windows that touch a patch along one axis. `offsets` count from the patch's own first window.

    The patch is `step` strides long, which is `elements` elements.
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
def plan_cover(window: int, stride: int, dilation: int, left: int, step: int) -> AxisCover:
    """The cover of a patch that is `step` strides long."""
    elements = range(step * stride)
    # Where a window would start, if the element were its tap.
    starts = {
        (element, element + left - tap * dilation): tap for element in elements for tap in range(window)
    }
    taps = {
        (element, start // stride): tap for (element, start), tap in starts.items() if start % stride == 0
    }
    offsets = tuple(sorted({offset for _, offset in taps}))
    table = tuple(taps.get((element, offset), -1) for element in elements for offset in offsets)
    return AxisCover(
        f"k{window}s{stride}d{dilation}p{left}t{step}", window, step, len(elements), offsets, table
    )


def windows_along(axis: Axis, step: int) -> int:
    """At most how many windows touch a patch of this many strides."""
    first = ceil_div(axis.left - axis.span + 1, axis.stride)
    last = (axis.left + step * axis.stride - 1) // axis.stride
    return min(last - first + 1, step * axis.window)


@dataclass(frozen=True)
class WindowTaps:
    """A window's taps within a patch: tap `numbers[i]` is element `elements[i]`, in row-major order."""

    elements: tuple[int, ...]
    numbers: tuple[int, ...]


@dataclass(frozen=True)
class GradientPatchShape:
    """The compile-time shape of a lane's work. With `row_loads`, vectors run along the width."""

    threads: int
    load_vector: int
    vector: int
    d: AxisCover
    h: AxisCover
    w: AxisCover
    row_loads: RowLoads | None

    @property
    def along_width(self) -> bool:
        return self.row_loads is not None

    def taps_of(self, a: int, b: int, i: int) -> WindowTaps:
        """The taps of window (a, b, i) of the three covers. The last is repeated to make an even count."""
        d, h, w = self.d, self.h, self.w
        found = [
            ((z * h.elements + r) * w.elements + q, (tap_d * h.window + tap_h) * w.window + tap_w)
            for z, tap_d in d.held_by(a)
            for r, tap_h in h.held_by(b)
            for q, tap_w in w.held_by(i)
        ]
        if len(found) % 2:
            found.append(found[-1])
        return WindowTaps(*zip(*found, strict=True))


@dataclass(frozen=True)
class GradientPatchInstance(Instance[BackwardProblem]):
    """The base of the variants whose lanes each own `tile_d` x `tile_h` x `tile_w` strides of dx."""

    along_width: ClassVar[bool]

    vector: int = knob(1, powers_of_two(16))
    tile_d: int = knob(1, range(1, 9))
    tile_h: int = knob(1, range(1, 33))
    tile_w: int = knob(1, range(1, 17))
    warps: int = knob(4, powers_of_two(16))

    def arrays(self, problem: BackwardProblem) -> GradientArrays:
        return GradientArrays.of(problem, for_rows=self.along_width)

    def tile(self, arrays: GradientArrays) -> list[tuple[Axis, int]]:
        """Each axis with the patch's length in strides, which is 1 along those that the problem lacks."""
        absent = 3 - arrays.geometry.rank
        steps = (1,) * absent + (self.tile_d, self.tile_h, self.tile_w)[absent:]
        return list(zip(arrays.geometry.axes, steps, strict=True))

    def objections(self, problem: BackwardProblem, device: Device) -> Iterable[str]:
        if problem.forward.adaptive:
            yield "the windows are adaptive"
        tile = self.tile(self.arrays(problem))
        for what, count, limit in (
            ("windows", math.prod(windows_along(*each) for each in tile), _MAX_WINDOWS),
            ("elements", math.prod(axis.stride * step for axis, step in tile), _MAX_ELEMENTS),
            ("additions", math.prod(axis.window * step for axis, step in tile), _MAX_TERMS),
            ("columns or rows of padding", max(axis.left for axis, _ in tile), _MAX_PADDING),
        ):
            if count > limit:
                yield f"a lane would unroll {count} {what}, and the limit is {limit}"
        yield from self.vector_objections(problem)

    @abstractmethod
    def vector_objections(self, problem: BackwardProblem) -> Iterable[str]: ...

    @abstractmethod
    def _loads(self, arrays: GradientArrays) -> tuple[int, int, int]:
        """The elements in a load, and how many programs and how many lanes share a patch's channels."""

    def launch(self, problem: BackwardProblem, device: Device, strips: int | None = None) -> GpuLaunch:
        """With `strips`, that many lanes share the height, however many patches it has."""
        arrays = self.arrays(problem)
        load_vector, chunks, group = self._loads(arrays)
        tile = self.tile(arrays)
        threads = self.warps * device.warp_size
        geometry = arrays.geometry
        d, h, w = (plan_cover(a.window, a.stride, a.dilation, a.left, step) for a, step in tile)
        patches = [ceil_div(axis.size, axis.stride * step) for axis, step in tile]
        patches[1] = strips or patches[1]
        row_loads = RowLoads.covering(list(w.offsets), load_vector) if self.along_width else None
        planes = geometry.channels if self.along_width else 1
        lanes = geometry.batch * math.prod(patches) * planes * group
        arguments = {
            **arrays.buffers(load_vector, self.vector),
            "params": geometry.params(fixed_window=True),
            "dividers": LaneDividers.of(chunks, group, *reversed(patches), planes),
            "REDUCER": arrays.reducer(device),
            "PATCH": Static(GradientPatchShape(threads, load_vector, self.vector, d, h, w, row_loads)),
        }
        kernel = "tilewright.ops.pool.backward.gpu.patch_kernel:pool_backward_patch"
        programs = ceil_div(lanes, threads) * chunks
        return GpuLaunch(kernel, programs, self.warps, arguments, arrays.has_64bit_offsets(lanes))

    def lower(self, problem: BackwardProblem, device: Device) -> Program:
        return Program((self.launch(problem, device),))


@dataclass(frozen=True)
class GradientPixels(GradientPatchInstance):
    """The channels-last variant. A lane holds `vector` channels. Up to `group` lanes share a patch."""

    variant = "pixels"
    pattern = "pool_backward_pixels_v{vector}_t{tile_d}x{tile_h}x{tile_w}_g{group}_w{warps}"
    along_width = False

    group: int = knob(16, powers_of_two(256))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        tiles = ((1, 1, 1), (1, 2, 2), (2, 2, 2), (1, 4, 4))
        return (cls(vector, *tile) for vector in (1, 2, 4, 8) for tile in tiles)

    def vector_objections(self, problem: BackwardProblem) -> Iterable[str]:
        return self.arrays(problem).channel_vector_objections(self.vector)

    def _loads(self, arrays: GradientArrays) -> tuple[int, int, int]:
        vectors = arrays.geometry.channels // self.vector
        group = even_group(vectors, self.group)
        return self.vector, ceil_div(vectors, group), group


@dataclass(frozen=True)
class GradientRows(GradientPatchInstance):
    """The channels-first variant. A lane stores `vector` neighbouring columns at a time."""

    variant = "rows"
    pattern = "pool_backward_rows_v{vector}_t{tile_d}x{tile_h}x{tile_w}_w{warps}"
    along_width = True

    @classmethod
    def stock(cls) -> Iterable[Self]:
        widths = ((1, 1), (2, 1), (2, 2), (4, 2), (4, 4), (8, 4), (8, 8))
        return (cls(vector, 1, height, width) for vector, width in widths for height in (1, 4))

    def vector_objections(self, problem: BackwardProblem) -> Iterable[str]:
        arrays = self.arrays(problem)
        width = arrays.geometry.axes[2]
        reads_rows = all(is_dense_row(strides, width.out) for _, strides in arrays.inputs)
        if not (reads_rows and is_dense_row(arrays.geometry.x, width.size)):
            yield "the elements of a row are not neighbours in memory"
        if self.vector > (limit := problem.output.vector_limit(width.size)):
            yield f"the result's rows are aligned for stores of {limit} elements, not {self.vector}"
        if (self.tile_w * width.stride) % self.vector:
            yield f"tile_w x stride = {self.tile_w * width.stride} is no multiple of vector = {self.vector}"

    def _loads(self, arrays: GradientArrays) -> tuple[int, int, int]:
        width = arrays.geometry.axes[2]
        wanted = row_store_vector(self.vector, width)
        loaded = min(view.vector_limit(wanted, width.out, *strides[:4]) for view, strides in arrays.inputs)
        return loaded, 1, 1
