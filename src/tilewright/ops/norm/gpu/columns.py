"""The variant whose vectors lie along the columns of `fold_columns`. It runs every problem."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tilewright.backends.gpu.limits import GATHERING_WARPS, register_cap, relayout_pays
from tilewright.backends.gpu.shared_memory import shared_objections
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, next_power_of_two, powers_of_two
from tilewright.core.program import Divider, GpuLaunch, Program
from tilewright.ops.norm.folding import fold_columns
from tilewright.ops.norm.gpu.arguments import ColumnMap, NormLaunches, widest_vector
from tilewright.ops.norm.gpu.partials import PartialsShape, count_splits, finish_launch, split_workspaces
from tilewright.ops.norm.problem import NormProblem


class ColumnTiles(NamedTuple):
    """A batch's rows, a row's vectors, and the dividers that turn a program's number into its tile."""

    rows: Any
    row_vectors: Any
    across: Any
    down: Any


@dataclass(frozen=True)
class ColumnsInstance(Instance[NormProblem]):
    """Three launches: sums down the columns, their merge, and the elementwise pass. Inference needs only one.

    A tile is up to `lanes` vectors wide. A thread has `unroll` loads of each input in flight. The sums are
    split into about `resident` programs for each multiprocessor.
    """

    variant = "columns"
    pattern = "norm_columns_l{lanes}_u{unroll}_r{resident}_w{warps}"

    lanes: int = knob(8, powers_of_two(64))
    unroll: int = knob(4, powers_of_two(8))
    resident: int = knob(4, (1, 2, 3, 4, 6, 8, 16))
    warps: int = knob(4, GATHERING_WARPS)

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(8, 8, 3, 4), cls(8, 4, 2, 8), cls(32, 4, 2, 8), cls(32, 4, 4, 4), cls(16, 2, 4, 4))

    def objections(self, problem: NormProblem, device: Device) -> Iterable[str]:
        vector = widest_vector(problem, fold_columns(problem).columns)
        return shared_objections(self.warps * device.warp_size * vector * problem.work_type.itemsize, device)

    def _apply_registers(self, problem: NormProblem, vector: int) -> int:
        """What a thread of the elementwise pass needs. A cap there leaves room for more programs."""
        inputs = 2 if problem.is_backward else 1
        coefficients = (3 * inputs * vector * problem.work_type.itemsize) // 4
        loads = 6 * inputs * self.unroll  # four registers of data and two of address each
        return ceil_div(32 + coefficients + loads, 8) * 8

    def lower(self, problem: NormProblem, device: Device) -> Program:
        folding = fold_columns(problem)
        vector = widest_vector(problem, folding.columns)
        row_vectors = folding.columns // vector
        lanes = min(self.lanes, next_power_of_two(row_vectors))
        rows = (self.warps * device.warp_size) // lanes
        across = ceil_div(row_vectors, lanes)
        steps = max(1, ceil_div(folding.rows, rows * self.unroll))
        splits = count_splits(folding.batches * across, steps, self.resident, device)
        launches = NormLaunches(problem, device, vector, split_workspaces(problem, folding, splits))

        def tiled(kernel: str, down: int, registers: int, **own: Any) -> GpuLaunch:
            return launches.of(
                f"columns_kernel:{kernel}",
                folding.batches * down * across,
                self.warps,
                registers,
                tiles=ColumnTiles(folding.rows, row_vectors, Divider.of(across), Divider.of(down)),
                column_map=ColumnMap.of(folding),
                **own,
                ROWS=rows,
                COLUMNS=lanes * vector,
                VECTOR=vector,
                UNROLL=self.unroll,
                COLUMN_IS_CHANNEL=folding.channel_columns == 1,
            )

        max_registers = register_cap(self.warps, self.warps * device.warp_size * vector * self.unroll)
        order = [tiled("apply_columns", steps, min(max_registers, self._apply_registers(problem, vector)))]
        if problem.needs_sums:
            relayout = relayout_pays(lanes * vector, rows, self.warps, problem.work_type.itemsize)
            sums = tiled(
                "sum_columns",
                splits,
                max_registers,
                partials=PartialsShape.of(folding, splits),
                RELAYOUT=relayout,
            )
            order = [sums, finish_launch(launches, folding, splits), *order]
        return Program(tuple(launch for launch in order if launch.programs > 0), launches.workspaces)
