"""The CPU variant of the filters, and its heuristic."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tilewright.backends.cpu.host import CACHE_LINE_BYTES
from tilewright.core.device import Device
from tilewright.core.dtypes import FP64, INT64, UINT16, DType
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, even_part, powers_of_two
from tilewright.core.operands import Operands
from tilewright.core.program import CpuLaunch, Program
from tilewright.ops.filter.arithmetic import float_quotient_type
from tilewright.ops.filter.axes import FilterAxis, filter_axes, starts_with_channels
from tilewright.ops.filter.cpu.steps import Read, Step, plan_steps
from tilewright.ops.filter.growth import MAX_READS
from tilewright.ops.filter.problem import FilterProblem, within_reach
from tilewright.ops.filter.stages import Stage, filtered_axes, plan_stages

LINE_PADDING_BYTES = 256  # a step runs past the end of its line, by up to four of the widest registers
_MIN_LINE = 12  # gathering a longer axis is faster than lines this short
_MAX_CHANNELS = 64  # more fill a line by themselves
_TASKS_PER_THREAD = 4
_MIN_TASK_ELEMENTS = 1 << 15
_MAX_FUSED_GROWTH = 1.3  # of the work, by the halos of all axes but the worst


class RingTasks(NamedTuple):
    """A launch's run-time arguments. Then come a `TiledAxis` for each axis and a `Ring` for each step.

    A line is part of the first axis, with the `channels` of each of its pixels. A task has `lines` of them.
    """

    axes: Any
    steps: Any
    channels: Any
    lines: Any
    ring_elements: Any
    next_line: Any  # the distance in the input to the line that is read next
    cval: Any
    taps: Any


class TiledAxis(NamedTuple):
    """A `FilterAxis`, of which a task writes `tile` positions."""

    extent: Any
    tile: Any
    size: Any
    left: Any
    source: Any
    target: Any
    period: Any
    fold: Any
    is_constant: Any

    @classmethod
    def of(cls, axis: FilterAxis, tile: int) -> TiledAxis:
        size, left, mode = axis.window
        return cls(
            axis.extent,
            tile,
            size,
            left,
            axis.source,
            axis.target,
            axis.period,
            axis.fold,
            mode == "constant",
        )


class Ring(NamedTuple):
    """The buffer with a step's latest lines, in elements of scratch memory. `MAX_READS` reads follow it.

    Its lines are `extra` elements longer than the result's, for later steps that read to the right.
    """

    start: Any
    size: Any
    pitch: Any
    extra: Any
    kind: Any


def _split_line(axes: list[FilterAxis]) -> tuple[int, list[FilterAxis]]:
    """The channels of a line's pixels, and the axes with the line's own in front."""
    if starts_with_channels(axes, _MAX_CHANNELS):
        return axes[0].extent, axes[1:]
    line = next((axis for axis in axes if axis.extent >= _MIN_LINE), max(axes, key=lambda axis: axis.extent))
    return 1, [line, *(axis for axis in axes if axis is not line)]


def _pitches(axes: Sequence[FilterAxis], tiles: Sequence[int]) -> list[int]:
    """The lines that a move along each axis passes. A task visits its lines with the fastest axis first."""
    pitches = [0, 1]
    for axis, tile in zip(axes[1:], tiles[1:], strict=True):
        pitches.append(pitches[-1] * (tile + axis.halo))
    return pitches[:-1]


def _task_count(axes: Sequence[FilterAxis], tiles: Sequence[int]) -> int:
    return math.prod(ceil_div(axis.extent, tile) for axis, tile in zip(axes, tiles, strict=True))


def _lay_out(steps: Sequence[Step], length: int, itemsize: int) -> list[Ring]:
    """A ring for each step, for results of `length` elements."""
    extras, depths = [0] * len(steps), [1] * len(steps)
    for number in reversed(range(len(steps))):
        for read in steps[number].reads:
            extras[read.step] = max(extras[read.step], extras[number] + read.shift)
            depths[read.step] = max(depths[read.step], read.delay + 1)
    rings, start = [], 0
    for step, extra, depth in zip(steps, extras, depths, strict=True):
        # An odd number of cache lines spreads a column over every set of the cache.
        cache_lines = ceil_div((length + extra) * itemsize + LINE_PADDING_BYTES, CACHE_LINE_BYTES) | 1
        pitch = cache_lines * CACHE_LINE_BYTES // itemsize
        rings.append(Ring(start, depth * pitch, pitch, extra, step.kind))
        start += depth * pitch
    return rings


def _quotient_type(problem: FilterProblem, stage: Stage) -> DType:
    """The type in which a mean's sum is divided. Rounding a float quotient to an integer must be exact."""
    source, target, work = problem.input.dtype, problem.output.dtype, stage.work
    if stage.epilogue in ("extreme", "sum") or work.is_float or (work is UINT16 and not target.is_float):
        return work
    is_exact = max(-source.lowest, source.highest) * problem.taps < 1 << FP64.mantissa_bits
    return float_quotient_type(problem) if is_exact or target.is_float else INT64


@dataclass(frozen=True)
class Rings(Instance[FilterProblem]):
    """The variant in which a task streams its lines through the filter's steps, each with a ring buffer.

    A line has about `line_bytes`, and a task's rings about `ring_kib`, unless the window needs more. The
    axes are "fused" into one pass over the array, or are "apart", each in a pass of its own.
    """

    variant = "rings"
    backend = "cpu"
    pattern = "filter_rings_l{line_bytes}_r{ring_kib}_{axes}"
    writes_strided = True

    line_bytes: int = knob(8192, powers_of_two(1 << 20))
    ring_kib: int = knob(1024, powers_of_two(1 << 16))
    axes: str = knob("fused", ("fused", "apart"))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(2048, 256), cls(32768, 4096), cls(axes="apart"))

    def objections(self, problem: FilterProblem, device: Device) -> Iterable[str]:
        if self.axes == "apart" and problem.mask is not None:
            yield "the axes of a footprint with gaps cannot be filtered apart"

    def _tiles(self, axes: Sequence[FilterAxis], pixel_bytes: int, tasks: int) -> list[int]:
        """The tile along each axis. Each split recomputes a halo, so the cheapest axis is split first."""
        line, *outer = axes
        longest = max(self.line_bytes // pixel_bytes, 8 * line.halo, 1)
        tiles = [even_part(line.extent, longest), *(axis.extent for axis in outer)]

        def halve(places: Iterable[int], halos: int) -> bool:
            """Halve the tile that has the least halo for its size, among those that stay `halos` long."""
            possible = [at for at in places if tiles[at] >= max(2, 2 * halos * axes[at].halo)]
            if possible:
                # A line's set-up counts as a halo, or short lines would seem free.
                at = min(
                    reversed(possible),
                    key=lambda at: (axes[at].halo + 256 * (at == 0) / pixel_bytes) / tiles[at],
                )
                tiles[at] = ceil_div(axes[at].extent, 2 * ceil_div(axes[at].extent, tiles[at]))
            return bool(possible)

        def ring_bytes() -> int:
            lines = sum(axis.halo * pitch for axis, pitch in zip(axes, _pitches(axes, tiles), strict=True))
            return lines * tiles[0] * pixel_bytes

        slowest = max((at for at, axis in enumerate(axes) if axis.halo), default=0)
        while ring_bytes() > self.ring_kib << 10 and halve(range(slowest), 4):
            pass
        while (count := _task_count(axes, tiles)) < tasks and halve(
            range(len(axes)), 4 if 2 * count >= tasks else 1
        ):
            pass
        return tiles

    def _launch(self, problem: FilterProblem, stage: Stage, buffers: Operands, device: Device) -> CpuLaunch:
        x, y, work = buffers[stage.source], buffers[stage.target], stage.work
        channels, axes = _split_line(filter_axes(x, y, stage.windows))
        wanted = (
            min(_TASKS_PER_THREAD * device.cores, y.size // _MIN_TASK_ELEMENTS) if device.cores > 1 else 1
        )
        tiles = self._tiles(axes, channels * work.itemsize, wanted)

        pitches = [(0, 0)] * len(x.shape)
        for axis, lines in zip(axes, _pitches(axes, tiles), strict=True):
            if axis.halo:
                pitches[axis.number] = (lines, 0 if lines else channels)
        steps = plan_steps(problem, stage, pitches)
        rings = _lay_out(steps, tiles[0] * channels, work.itemsize)

        outer = list(zip(axes[1:], tiles[1:], strict=True))
        moving = next((axis for axis, tile in outer if tile + axis.halo > 1), None)
        tasks = RingTasks(
            axes=len(axes),
            steps=len(steps),
            channels=channels,
            lines=math.prod(tile + axis.halo for axis, tile in outer),
            ring_elements=rings[-1].start + rings[-1].size,
            next_line=moving.source if moving else tiles[0] * axes[0].source,
            cval=stage.cval_bits,
            taps=problem.taps,
        )
        tables: list[Sequence[int]] = [tasks, *map(TiledAxis.of, axes, tiles)]
        for ring, step in zip(rings, steps, strict=True):
            tables += [ring, *step.reads, *[Read(0, 0, 0)] * (MAX_READS - len(step.reads))]
        types = (x.dtype.name, work.name, _quotient_type(problem, stage).name, y.dtype.name)
        is_strided = (axes[0].source != channels, axes[0].target != channels)
        return CpuLaunch(
            "tilewright.ops.filter.cpu.rings_kernel:filter_rings",
            (problem.op, *types, stage.takes_high_half, stage.epilogue, *is_strided),
            (stage.source, stage.target),
            tuple(itertools.chain(*tables)),
            _task_count(axes, tiles),
            y.size * (1 + len(steps)) * work.itemsize // 4,
        )

    def lower(self, problem: FilterProblem, device: Device) -> Program:
        problem = within_reach(problem)
        axes = filtered_axes(problem)
        groups = [[axis] for axis in axes] if self.axes == "apart" and axes else [axes]
        stages, workspaces = plan_stages(problem, groups)
        buffers = problem.operands | workspaces
        return Program(tuple(self._launch(problem, stage, buffers, device) for stage in stages), workspaces)


VARIANTS = (Rings,)


def choose(problem: FilterProblem, device: Device) -> Instance:
    """Fused axes multiply each other's halos, and the rings then hold whole planes."""
    pairs = zip(within_reach(problem).sizes, problem.input.shape, strict=True)
    growths = [1 + (size - 1) / max(extent, 1) for size, extent in pairs]
    is_wasteful = math.prod(growths) > _MAX_FUSED_GROWTH * max(growths, default=1)
    return Rings(axes="apart" if is_wasteful and problem.mask is None else "fused")
