"""The variant that takes the tile of Composable Kernel's reduce engine."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import powers_of_two
from tilewright.core.program import GpuLaunch, Program, Static
from tilewright.ops.reduce.gpu.arguments import vector_limit
from tilewright.ops.reduce.gpu.strategies import Split
from tilewright.ops.reduce.problem import ReduceProblem

_KERNEL = "tilewright.ops.reduce.gpu.ck_tile_kernel:reduce_ck_tile"
_SIZES = powers_of_two(4096)
_MAX_LOADS = 32  # of one lane in a step


@dataclass(frozen=True)
class ThreadMap:
    """The compile-time record of which rows each thread owns.

    A block has `warps_m` x `warps_n` warps, and a warp has `threads_m` x `threads_n` threads. A warp owns
    `warp_rows` adjacent rows at a time, and a thread `thread_rows` of those.
    """

    warps_m: int
    warps_n: int
    threads_m: int
    threads_n: int
    warp_rows: int
    thread_rows: int


@dataclass(frozen=True)
class CkReduceTile(Instance[ReduceProblem]):
    """CK's reduce tile, in which M is the kept elements and N the reduced ones.

    A program takes `tile_m` rows, and `tile_n` elements of each in a step. Long rows are shared between
    programs, as in the split variant.
    """

    variant = "tile"
    pattern = (
        "reduce_tile_{tile_m}x{tile_n}_{warp_per_block_m}x{warp_per_block_n}"
        "_{warp_tile_m}x{warp_tile_n}_{thread_tile_m}x{thread_tile_n}"
    )

    tile_m: int = knob(128, _SIZES)
    tile_n: int = knob(128, _SIZES)
    warp_per_block_m: int = knob(4, powers_of_two(32))
    warp_per_block_n: int = knob(1, powers_of_two(32))
    warp_tile_m: int = knob(32, _SIZES)
    warp_tile_n: int = knob(128, _SIZES)
    thread_tile_m: int = knob(8, _SIZES)
    thread_tile_n: int = knob(8, _SIZES)

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(4, 1024, 4, 1, 1, 512, 1, 8))

    @property
    def warps(self) -> int:
        return self.warp_per_block_m * self.warp_per_block_n

    def thread_map(self, device: Device) -> ThreadMap:
        """If a warp tile has more thread tiles than a warp has threads, each thread takes several."""
        threads_n = min(self.warp_tile_n // self.thread_tile_n, device.warp_size)
        threads_m = min(self.warp_tile_m // self.thread_tile_m, device.warp_size // threads_n)
        return ThreadMap(
            warps_m=self.warp_per_block_m,
            warps_n=self.warp_per_block_n,
            threads_m=threads_m,
            threads_n=threads_n,
            warp_rows=self.warp_tile_m,
            thread_rows=self.thread_tile_m,
        )

    def _step_shape(self, problem: ReduceProblem, device: Device) -> tuple[int, int, int]:
        """One row's step as (lanes, loads of each lane, elements of each load)."""
        lanes = self.warp_per_block_n * self.thread_map(device).threads_n
        vector = min(self.thread_tile_n, vector_limit(problem))
        return lanes, self.tile_n // (lanes * vector), vector

    def _as_split(self, problem: ReduceProblem, device: Device) -> Split:
        """The split instance that does the same work in each program, with other threads."""
        lanes, loads, vector = self._step_shape(problem, device)
        return Split(vector=vector, outputs=self.tile_m, terms=lanes, unroll=loads, warps=self.warps)

    def _tile_objection(self, device: Device) -> str | None:
        rows = self.warp_per_block_m * self.warp_tile_m
        columns = self.warp_per_block_n * self.warp_tile_n
        if self.tile_m % rows or self.tile_n % columns:
            return "warps x warp tile does not divide the tile"
        if self.warp_tile_m % self.thread_tile_m or self.warp_tile_n % self.thread_tile_n:
            return "the thread tile does not divide the warp tile"
        if self.warps * device.warp_size > 1024:
            return "the block has more than 1024 threads"
        return None

    def objections(self, problem: ReduceProblem, device: Device) -> Iterable[str]:
        if objection := self._tile_objection(device):
            yield objection
        elif problem.by_columns:
            yield "it needs a reduced axis to be the innermost in memory"
        elif problem.count % self.thread_tile_n:
            yield f"thread_tile_n = {self.thread_tile_n} does not divide the {problem.count} reduced elements"
        elif (loads := self._step_shape(problem, device)[1]) > _MAX_LOADS:
            yield f"a thread would do {loads} loads of a row in each step, and the limit is {_MAX_LOADS}"
        else:
            yield from self._as_split(problem, device).objections(problem, device)

    def lower(self, problem: ReduceProblem, device: Device) -> Program:
        program = self._as_split(problem, device).lower(problem, device)
        first, *merging = program.launches
        assert isinstance(first, GpuLaunch)
        arguments: dict[str, Any] = dict(first.arguments)
        # A thread may own many rows, so it keeps one partial result for each and not one for each element.
        arguments["TILE"] = Static(replace(arguments["TILE"].value, reduces_vectors=True))
        arguments["THREADS"] = Static(self.thread_map(device))
        return replace(program, launches=(replace(first, kernel=_KERNEL, arguments=arguments), *merging))
