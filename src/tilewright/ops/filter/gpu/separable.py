"""The variant for windows without gaps. It filters one or two axes in each launch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from tilewright.backends.gpu.limits import GATHERING_WARPS
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import next_power_of_two, powers_of_two
from tilewright.core.program import GpuLaunch, Program
from tilewright.ops.filter.axes import FilterAxis, filter_axes
from tilewright.ops.filter.gpu.arguments import StageLaunch
from tilewright.ops.filter.gpu.patches import patches_launch, split_line
from tilewright.ops.filter.gpu.scans import scans_launch
from tilewright.ops.filter.problem import FilterProblem, within_reach
from tilewright.ops.filter.stages import plan_stages

_MAX_PATCH = 128  # results of a lane, each in a register
MAX_UNROLLED_HALO = 112  # columns. A lane then reads at most 128, which compile in under 5 s.
_MAX_ROWS_READ = 16  # for each row of results


@dataclass(frozen=True)
class Separable(Instance[FilterProblem]):
    """A lane computes a patch of `rows` x `columns`. Windows that are too long for that take scans.

    The fastest axis shares its launch with the next one if its halo has at most `fused` elements. If it
    is filtered alone, rows share no taps, and a lane takes `line` columns instead.
    """

    variant = "separable"
    pattern = "filter_separable_t{rows}x{columns}_l{line}_f{fused}_w{warps}"
    writes_strided = True

    rows: int = knob(8, powers_of_two(32))
    columns: int = knob(4, powers_of_two(32))
    line: int = knob(8, powers_of_two(32))
    fused: int = knob(32, powers_of_two(64))
    warps: int = knob(4, GATHERING_WARPS)

    @classmethod
    def stock(cls) -> Iterable[Self]:
        patches = ((4, 4), (8, 4), (16, 4), (4, 8), (8, 8), (2, 16), (4, 16))
        return (cls(*patch, fused=fused) for patch in patches for fused in (1, 32))

    def objections(self, problem: FilterProblem, device: Device) -> Iterable[str]:
        if problem.mask is not None:
            yield "its footprint has gaps"
        if self.rows * self.columns > _MAX_PATCH:
            yield f"a patch may have {_MAX_PATCH} results at most"

    def _fits_rows(self, axis: FilterAxis) -> bool:
        return axis.halo < _MAX_ROWS_READ * self.rows

    def _groups(self, problem: FilterProblem) -> list[list[int]]:
        """The axes of each stage."""
        channels, axes = split_line(filter_axes(problem.input, problem.output, problem.windows))
        line, filtered = axes[0], [axis for axis in axes if axis.halo]
        groups = [[axis.number] for axis in filtered]
        if len(filtered) > 1 and 0 < line.halo * channels <= self.fused and self._fits_rows(filtered[1]):
            groups[:2] = [groups[0] + groups[1]]
        return groups or [[]]

    def _launch(self, launch: StageLaunch) -> GpuLaunch:
        channels, (line, *others) = split_line(launch.axes)
        if line.halo * channels > MAX_UNROLLED_HALO or not all(map(self._fits_rows, others)):
            return scans_launch(launch, self.warps)
        if not line.halo or any(axis.halo for axis in others):
            return patches_launch(launch, self.rows, self.columns, self.warps)
        # More rows only add loads, of which a long window has enough.
        rows = min(self.rows // next_power_of_two(line.window.size), _MAX_PATCH // self.line)
        return patches_launch(launch, max(1, rows), self.line, self.warps)

    def lower(self, problem: FilterProblem, device: Device) -> Program:
        problem = within_reach(problem)
        stages, workspaces = plan_stages(problem, self._groups(problem))
        buffers = problem.operands | workspaces
        launches = (self._launch(StageLaunch(problem, stage, buffers, device)) for stage in stages)
        return Program(tuple(launches), workspaces)
