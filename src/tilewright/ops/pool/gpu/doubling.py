"""The variant for large windows, whose cost grows with the logarithm of the window's width."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Self

from tilewright.backends.gpu.limits import GATHERING_WARPS
from tilewright.backends.gpu.prefetch import plan_prefetch
from tilewright.backends.gpu.shared_memory import shared_objections
from tilewright.core.device import Device
from tilewright.core.dtypes import DTYPES
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, next_power_of_two, powers_of_two
from tilewright.core.program import GpuLaunch, Program, Static
from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.gpu.arguments import Geometry, LaneDividers
from tilewright.ops.pool.gpu.merge_plan import MergePlan, plan_merges
from tilewright.ops.pool.gpu.reducer import GpuWindowReducer
from tilewright.ops.pool.problem import PoolProblem

_MAX_LANE_ELEMENTS = 1 << 15  # a program's outputs, which all live in registers
_PACKET_BYTES = 16  # as in the kernel's `_packet_rows`
_STEP_COST = 2  # a write to shared memory and its barriers, in reads


@dataclass(frozen=True, order=True)
class DoublingStep:
    """One step that widens the segment of columns that a lane has reduced.

    The lane merges the segment that it held after `own` steps with the latest segments of the lanes that
    are `shifts` taps to its right.
    """

    own: int
    shifts: tuple[int, ...]


@dataclass(frozen=True)
class StripShape:
    """The compile-time shape of a program's work.

    Windows start at the first `output_columns` of its `columns`. `steps` grow each lane's one column into a
    whole window.
    """

    columns: int
    group: int
    vector: int
    output_columns: int
    by_plane: bool
    h: MergePlan
    steps: tuple[DoublingStep, ...]


@cache
def plan_steps(window: int, may_overlap: bool, max_reads: int = 4) -> tuple[DoublingStep, ...]:
    """The cheapest steps that grow a segment from 1 tap to `window`. For a sum, no two may overlap."""

    def moves(lengths: tuple[int, ...]) -> Iterator[tuple[DoublingStep, int]]:
        latest = lengths[-1]
        for (own, head), reads in itertools.product(enumerate(lengths), range(1, max_reads + 1)):
            length = head + reads * latest
            # Only the last step overlaps, and then by less than a segment.
            if length <= window or (may_overlap and length - latest < window):
                length = min(length, window)
                yield (
                    DoublingStep(own, tuple(min(head + at * latest, length - latest) for at in range(reads))),
                    length,
                )

    # Dijkstra's search, over the lengths of segments.
    queue: list[tuple[int, tuple[int, ...], tuple[DoublingStep, ...]]] = [(0, (1,), ())]
    seen = set()
    while True:
        cost, lengths, steps = heapq.heappop(queue)
        if lengths[-1] >= window:
            return steps
        if lengths[-1] not in seen:
            seen.add(lengths[-1])
            for step, length in moves(lengths):
                heapq.heappush(
                    queue, (cost + _STEP_COST + len(step.shifts), (*lengths, length), (*steps, step))
                )


def row_pitch(width: Axis) -> int:
    """The lanes of one row. Its right padding is the next row's left padding, so only one costs lanes."""
    last_start = width.covered - width.span
    return max(width.covered - width.left, min(width.left + width.size, width.covered), last_start + 1)


@dataclass(frozen=True)
class Doubling(Instance[PoolProblem]):
    """The variant in which a lane reduces one column for `tile_h` outputs, and lanes then merge columns.

    A program has `columns` x `group` lanes of `vector` channels each. Rows are laid end to end across
    the lanes, so narrow images fill them too.
    """

    variant = "doubling"
    pattern = "pool_doubling_v{vector}_t{tile_h}_c{columns}_g{group}_w{warps}"
    writes_strided = True

    vector: int = knob(1, powers_of_two(8))
    tile_h: int = knob(8, range(1, 33))
    columns: int = knob(256, powers_of_two(8192))
    group: int = knob(1, powers_of_two(32))
    warps: int = knob(8, GATHERING_WARPS)

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(1, 1, 1024), cls(1, 4, 64, 4), cls(4, 4, 64, 4), cls(8, 4, 128, 2))

    def geometry(self, problem: PoolProblem) -> Geometry:
        geometry = Geometry.of(problem)
        return geometry.with_signals_as_rows() if self.vector == self.group == 1 else geometry

    def reducer(self, problem: PoolProblem, device: Device) -> GpuWindowReducer:
        """A key's place is its tap's number, counted from the program's first row and column."""
        reducer = GpuWindowReducer.of(problem, device, fixed_window=True)
        _, height, width = self.geometry(problem).axes
        places = problem.taps + self.tile_h * height.stride * width.window + self.columns
        return reducer.with_keys(places) if height.dilation == width.dilation == 1 else reducer

    def shared_bytes(self, problem: PoolProblem, device: Device) -> int:
        """The shared memory of a step, which exchanges a packet of each lane's rows, a field at a time."""
        if problem.axes[-1].window == 1:
            return 0
        row = self.vector * DTYPES[self.reducer(problem, device).codec.work].itemsize
        rows = self.tile_h if self.geometry(problem).rank > 1 else 1
        packet = max(1, min(_PACKET_BYTES // row, next_power_of_two(rows + 1) // 2))
        return self.columns * self.group * packet * row

    def objections(self, problem: PoolProblem, device: Device) -> Iterable[str]:
        if problem.adaptive:
            yield "the windows are adaptive"
        if (span := problem.axes[-1].span) > self.columns:
            yield f"the window spans {span} columns, and a program has only {self.columns}"
        if (held := self.columns * self.group * self.vector * self.tile_h) > _MAX_LANE_ELEMENTS:
            yield f"a program would hold {held} elements, and the limit is {_MAX_LANE_ELEMENTS}"
        yield from self.geometry(problem).channel_vector_objections(self.vector)
        yield from shared_objections(self.shared_bytes(problem, device), device)

    def lower(self, problem: PoolProblem, device: Device) -> Program:
        geometry = self.geometry(problem)
        depth, height, width = geometry.axes
        tile_h = self.tile_h if geometry.rank > 1 else 1
        by_plane = self.vector == self.group == 1
        planes = geometry.channels if by_plane else 1
        chunks = 1 if by_plane else ceil_div(geometry.channels, self.vector * self.group)
        strips = ceil_div(height.out, tile_h)
        pitch = row_pitch(width)
        output_columns = self.columns - width.span + 1
        # The last row's lanes end with its last output.
        lanes = (geometry.batch * planes * depth.out * strips - 1) * pitch + width.covered - width.span + 1
        reducer = self.reducer(problem, device)
        # Merging a value and its tap takes so many registers that a step can afford only one read.
        max_reads = 1 if problem.indexed and not reducer.keyed else 4
        steps = plan_steps(width.window, not problem.adds, max_reads)
        h = plan_merges(height.window, height.stride, height.dilation, tile_h, long_segments=True)
        arguments = {
            **geometry.buffers(self.vector, self.vector),
            "params": geometry.params(fixed_window=True),
            "dividers": LaneDividers.of(chunks, self.group, pitch, strips, depth.out, planes),
            "REDUCER": Static(reducer),
            "STRIP": Static(
                StripShape(self.columns, self.group, self.vector, output_columns, by_plane, h, steps)
            ),
        }
        kernel = "tilewright.ops.pool.gpu.doubling_kernel:pool_doubling"
        programs = ceil_div(lanes, output_columns) * chunks
        arguments["prefetch"] = plan_prefetch(problem.input, geometry.read_order(), programs, device)
        return Program(
            (GpuLaunch(kernel, programs, self.warps, arguments, geometry.has_64bit_offsets(lanes)),)
        )
