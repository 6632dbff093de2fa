"""The variant for a footprint with gaps."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from tilewright.core.device import Device
from tilewright.core.dtypes import INT32
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.operands import Operands
from tilewright.core.program import Divider, GpuLaunch, Pointer, Program
from tilewright.core.views import View
from tilewright.ops.filter.axes import UNIT_AXIS, FilterAxis
from tilewright.ops.filter.boxes import boxes_of
from tilewright.ops.filter.gpu.arguments import GpuAxis, StageLaunch
from tilewright.ops.filter.problem import FilterProblem
from tilewright.ops.filter.stages import plan_stages

_NUMBERS_PER_LAUNCH = 64  # the table reaches the GPU as kernel arguments, so no copy from the host is needed


def _runs(problem: FilterProblem, axes: list[FilterAxis], down: int, rows: int) -> Iterator[list[int]]:
    """The footprint's runs down one axis, as a first tap and a length. That is 1, or at least `rows`."""
    order = [axis.number for axis in axes if axis.halo]
    footprint = problem.footprint.transpose(
        *order, *(at for at in range(len(problem.sizes)) if at not in order)
    )
    lines = np.moveaxis(footprint.reshape([axis.window.size for axis in axes]), down, -1)
    for index in np.ndindex(lines.shape[:-1]):
        for (start,), (length,) in boxes_of(lines[index]):
            pieces = [(start, length)] if length >= rows else [(start + at, 1) for at in range(length)]
            yield from ([*index[:down], first, *index[down:], taps] for first, taps in pieces)


@dataclass(frozen=True)
class Footprint(Instance[FilterProblem]):
    """A lane computes `rows` results, one below the other. It loops over a table of the footprint's runs."""

    variant = "footprint"
    pattern = "filter_footprint_r{rows}_w{warps}"
    writes_strided = True

    rows: int = knob(4, powers_of_two(16))
    warps: int = knob(4, powers_of_two(16))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return map(cls, (1, 2, 4, 8))

    def objections(self, problem: FilterProblem, device: Device) -> Iterable[str]:
        if problem.mask is None:
            yield "it takes only a footprint with gaps"

    def lower(self, problem: FilterProblem, device: Device) -> Program:
        (stage,), _ = plan_stages(problem, [range(len(problem.sizes))])
        launch = StageLaunch(problem, stage, problem.operands, device)
        axes = [*launch.axes]
        # Lanes lie along the first axis, so runs go down the longest window of the others.
        if not any(axis.halo for axis in axes[1:]):
            axes.append(UNIT_AXIS)
        down = max(range(1, len(axes)), key=lambda at: (axes[at].halo, at))
        rows = self.rows if axes[down].halo else 1
        runs = list(_runs(problem, axes, down, rows))

        numbers = [number for run in runs for number in run]
        numbers += [0] * (-len(numbers) % _NUMBERS_PER_LAUNCH)
        workspaces = Operands(table=View.dense((len(numbers),), INT32))
        table = Pointer.to(workspaces, "table")
        writes = [
            GpuLaunch(
                "tilewright.ops.filter.gpu.footprint_kernel:write_table",
                1,
                1,
                {
                    "table": table,
                    "start": start,
                    "numbers": tuple(numbers[start : start + _NUMBERS_PER_LAUNCH]),
                },
            )
            for start in range(0, len(numbers), _NUMBERS_PER_LAUNCH)
        ]
        counts = [ceil_div(axis.extent, rows if at == down else 1) for at, axis in enumerate(axes)]
        lanes = self.warps * device.warp_size
        main = launch.of(
            "footprint_kernel:filter_footprint",
            ceil_div(math.prod(counts), lanes),
            self.warps,
            1,
            table=table,
            runs=len(runs),
            axes=tuple(map(GpuAxis.of, axes)),
            counts=tuple(map(Divider.of, counts)),
            DOWN=down,
            ROWS=rows,
            LANES=lanes,
        )
        return Program((*writes, main), workspaces)
