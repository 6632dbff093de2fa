"""The CPU variant: a row of running results, into which stretches of the input are merged."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tilewright.core.axes import UNIT, flat_numbers
from tilewright.core.device import Device
from tilewright.core.dtypes import INT32, INT64, DType
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import CpuLaunch, Program
from tilewright.core.views import View
from tilewright.ops.reduce.problem import RANKING_OPS, ReduceProblem

WHOLE, TO_PARTS, FROM_PARTS = range(3)  # what a launch does
_SHORT_ROW = 32  # shorter rows are reduced side by side, like columns
_ROW_SLOTS = 128
# Splits depend on the problem alone, so results do not depend on the number of threads.
_ENOUGH_TASKS = 64
_LEAST_TASK_ELEMENTS = 1 << 18


def _part_types(problem: ReduceProblem) -> tuple[DType, DType]:
    """The types of a running result, and of its position or its sum of exponentials."""
    dtype, work = problem.input.dtype, problem.accumulator
    if problem.op in RANKING_OPS and not dtype.is_float:
        work = INT32 if dtype.itemsize < 4 else INT64
    return work, work if problem.op == "logsumexp" else INT32 if problem.count <= INT32.highest else INT64


@dataclass(frozen=True)
class Slots(Instance):
    """A task keeps up to `width` running results: one for each column, or several for one row."""

    variant = "slots"
    backend = "cpu"
    pattern = "reduce_slots_n{width}"

    width: int = knob(1024, powers_of_two(1 << 14))

    def lower(self, problem: ReduceProblem, device: Device) -> Program:
        kept, reduced = (problem.kept or (UNIT,))[0], (problem.reduced or (UNIT,))[0]
        outputs = problem.outputs[0].size
        by_columns = problem.by_columns or reduced.extent < min(_SHORT_ROW, kept.extent)
        if by_columns:
            width, steps = min(self.width, kept.extent), problem.count
            groups = outputs // kept.extent * ceil_div(kept.extent, width)
        else:
            width, groups = min(self.width, _ROW_SLOTS, reduced.extent), outputs
            steps = problem.count // reduced.extent * ceil_div(reduced.extent, width)
        splits = max(1, min(_ENOUGH_TASKS // groups, steps * width // _LEAST_TASK_ELEMENTS))
        steps_per_split = ceil_div(steps, splits)
        block = max(64, math.isqrt(steps_per_split))

        part_types = _part_types(problem)
        scales = np.array([problem.alpha, problem.beta], "f8" if problem.accumulator.is_float else "i8")
        sizes = (by_columns, width, steps, splits, steps_per_split, block, problem.count, outputs)
        numbers = (
            *sizes,
            *scales.view("i8").tolist(),
            *flat_numbers(problem.kept),
            *flat_numbers(problem.reduced),
        )
        traits: tuple[str | float, ...] = (
            problem.op,
            problem.prepare,
            problem.combine,
            problem.neutral,
            *(dtype.name for dtype in (problem.input.dtype, *part_types, problem.accumulator)),
            problem.outputs[0].dtype.name if problem.has_values else "",
            problem.outputs[-1].dtype.name if problem.indexed else "",
        )
        last = len(problem.outputs)

        def launch(phase: int, items: int, work: int) -> CpuLaunch:
            buffers = (0, 1, last, *((1, 1) if phase == WHOLE else (last + 1, last + 2)))
            return CpuLaunch(
                "tilewright.ops.reduce.cpu.slots_kernel:build",
                traits,
                buffers,
                (phase, *numbers),
                items,
                work,
            )

        if splits == 1:
            return Program((launch(WHOLE, groups, problem.input.size),))
        launches = (
            launch(TO_PARTS, groups * splits, problem.input.size),
            launch(FROM_PARTS, groups, outputs * splits),
        )
        return Program(launches, tuple(View.dense((groups, splits, width), dtype) for dtype in part_types))
