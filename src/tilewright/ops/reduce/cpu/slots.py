"""The CPU variant: a task keeps the running results of a stretch of outputs."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from tilewright.core.axes import UNIT, flat_numbers
from tilewright.core.device import Device
from tilewright.core.dtypes import FP64, INT32, INT64, DType
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.operands import Operands, partial_results
from tilewright.core.program import CpuLaunch, Program
from tilewright.ops.reduce.problem import RANKING_OPS, ReduceProblem

WHOLE, TO_PARTS, FROM_PARTS = range(3)  # what a launch does
_SHORT_ROW = 16  # rows up to this long are reduced side by side
_MEDIUM_ROW = 128
_NARROW = 32
BUNDLE = 64  # narrow rows that are read as one
# Splits depend on the problem alone, so results do not depend on the number of threads.
_ENOUGH_TASKS = 64
_MIN_TASK_ELEMENTS = 1 << 18


class Tasks(NamedTuple):
    """A task takes `width` outputs and `share` of their `terms` each, which it adds in blocks."""

    phase: Any
    width: Any
    terms: Any
    splits: Any
    share: Any
    block: Any
    alpha: Any
    beta: Any


def _part_types(problem: ReduceProblem) -> list[DType]:
    """The types of a partial result's fields."""
    dtype, work = problem.input.dtype, problem.accumulator
    if problem.op in RANKING_OPS and not dtype.is_float:
        work = INT32 if dtype.itemsize < 4 else INT64
    if problem.indexed:
        return [work, INT32 if problem.count <= INT32.highest - 1024 else INT64]
    if problem.op == "norm2" and problem.needs_anchor(work):
        work = FP64  # where it holds the squares, widening costs less than an anchor
    return [work, work] if problem.needs_anchor(work) else [work]


@dataclass(frozen=True)
class Slots(Instance[ReduceProblem]):
    """A task keeps up to `width` running results."""

    variant = "slots"
    backend = "cpu"
    pattern = "reduce_slots_n{width}"

    width: int = knob(1024, powers_of_two(1 << 14))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(256), cls(4096))

    def lower(self, problem: ReduceProblem, device: Device) -> Program:
        kept, reduced, count = (problem.kept or (UNIT,))[0], (problem.reduced or (UNIT,))[0], problem.count
        width, walk, along = min(self.width, kept.extent), "columns", kept
        if 1 < count <= _SHORT_ROW and (reduced.extent, reduced.source, kept.source) == (count, 1, count):
            walk, along = f"rows of {count}", reduced
        elif not problem.by_columns and reduced.extent > min(_SHORT_ROW // 2, kept.extent):
            width, walk, along = (
                max(1, min(width, _MIN_TASK_ELEMENTS // 4 // reduced.extent)),
                "rows",
                reduced,
            )
            walk = "medium_rows" if reduced.extent == count <= _MEDIUM_ROW else walk
        elif (
            kept.source == 1
            and reduced.source == kept.extent == width < _NARROW
            and reduced.extent >= 4 * BUNDLE
        ):
            walk = "narrow_columns"
        groups = problem.output.size // kept.extent * ceil_div(kept.extent, width)
        splits = max(1, min(_ENOUGH_TASKS // groups, count * width // _MIN_TASK_ELEMENTS))
        splits = 1 if walk.startswith(("rows of", "medium")) else splits
        share = ceil_div(count, splits)
        block = max(64, math.isqrt(share)) * (1 if walk == "columns" else min(64, reduced.extent))

        part_types = _part_types(problem)
        workspaces = partial_results((groups, splits, width), part_types) if splits > 1 else Operands()
        scales = np.array([problem.alpha, problem.beta], "f8" if problem.accumulator.is_float else "i8")
        constants: tuple[str | float, ...] = (
            *(problem.op, problem.prepare, problem.combine, problem.neutral),
            *(problem.input.dtype.name, problem.accumulator.name, " ".join(each.name for each in part_types)),
            problem.output.dtype.name if problem.has_values else "",
            problem.outputs["indices"].dtype.name if problem.indexed else "",
            *(walk, along.source != 1 and along.extent > 1, kept.target != 1 and kept.extent > 1),
        )

        def launch(phase: int, items: int, work: int) -> CpuLaunch:
            tasks = Tasks(phase, width, count, splits, share, block, *scales.view("i8").tolist())
            scalars = (*tasks, *flat_numbers(problem.kept), *flat_numbers(problem.reduced))
            buffers = (problem.operands | workspaces).names
            kernel = "tilewright.ops.reduce.cpu.slots_kernel:reduce_slots"
            return CpuLaunch(kernel, constants, buffers, scalars, items, work)

        if splits == 1:
            return Program((launch(WHOLE, groups, problem.input.size),))
        launches = (launch(TO_PARTS, groups * splits, problem.input.size), launch(FROM_PARTS, groups, 0))
        return Program(launches, workspaces)


VARIANTS = (Slots,)


def choose(problem: ReduceProblem, device: Device) -> Instance:
    return Slots()
