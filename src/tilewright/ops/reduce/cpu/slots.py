"""The CPU variant of reductions, and its heuristic."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from tilewright.backends.cpu.walks import WalkingInstance
from tilewright.core.axes import UNIT, Run, flat_numbers
from tilewright.core.device import Device
from tilewright.core.dtypes import DType
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.operands import Operands, partial_results
from tilewright.core.program import CpuLaunch, Program
from tilewright.ops.reduce.cpu.reduction import CpuReduction
from tilewright.ops.reduce.problem import ReduceProblem

# The orders in which a task can read its terms. Each is a method of the kernel, which describes it.
WALKS = ("columns", "narrow_columns", "rows", "medium_rows", "short_rows", "stacked_rows")
# What a launch does: the whole reduction, or the first or the second half of a split one.
WHOLE, TO_PARTS, FROM_PARTS = range(3)
BUNDLE_ROWS = 64  # `narrow_columns` reads this many rows as one

_SHUFFLING_WALKS = ("short_rows", "stacked_rows")  # these are compiled for one length of row
_MAX_SHORT_ROW = 16
_MAX_ODD_SHORT_ROW = 11  # an odd row cannot be halved, so its shuffles grow with the square of its length
_MAX_MEDIUM_ROW = 128
_MAX_NARROW_COLUMNS = 31
_MIN_STACKED_OUTPUTS = 4  # fewer leave most of a vector empty
# Splits depend on the problem alone, so results do not depend on the number of threads.
_ENOUGH_TASKS = 64
_MIN_TASK_ELEMENTS = 1 << 18


class SlotTasks(NamedTuple):
    """The run-time arguments that say how a launch is cut into tasks."""

    phase: Any
    width: Any  # the outputs of a task
    terms: Any  # of each output
    splits: Any  # the tasks that share an output's terms
    terms_per_split: Any
    block: Any  # the terms that are added up before they join the total
    alpha: Any  # alpha and beta are int64, or the bits of an fp64
    beta: Any


def _fastest_runs(problem: ReduceProblem) -> tuple[Run, Run]:
    """The fastest kept run and the fastest reduced one."""
    return (problem.kept or (UNIT,))[0], (problem.reduced or (UNIT,))[0]


def _part_types(problem: ReduceProblem) -> list[DType]:
    return CpuReduction.parse(*CpuReduction.constants(problem)).part_types


def _why_not_walk(walk: str, problem: ReduceProblem, width: int) -> str | None:
    """The reason that a walk cannot run the problem, or None if it can."""
    kept, reduced = _fastest_runs(problem)
    count = problem.count
    if walk in _SHUFFLING_WALKS:
        length = count if walk == "short_rows" else reduced.extent
        if not 2 <= length <= _MAX_SHORT_ROW:
            return f"a row has {length} elements, and the walk takes 2 to {_MAX_SHORT_ROW}"
        if (reduced.extent, reduced.source, kept.source) != (length, 1, length):
            return "the rows are not dense, one after the other"
    elif walk == "medium_rows":
        if not 1 <= count <= _MAX_MEDIUM_ROW:
            return f"a row has {count} elements, and the walk takes 1 to {_MAX_MEDIUM_ROW}"
        if reduced.extent != count:
            return "the reduced axes do not merge into one"
    elif walk == "narrow_columns":
        if kept.source != 1 or reduced.source != kept.extent:
            return "the columns are not those of a dense matrix"
        if kept.extent > (limit := min(width, _MAX_NARROW_COLUMNS)):
            return f"there are {kept.extent} columns, and the limit is {limit}"
    return None


def _is_limited_by_shuffles(problem: ReduceProblem) -> bool:
    """Whether short rows are long and odd, and their arithmetic is cheap: one field, and no decoding."""
    if problem.count % 2 == 0 or problem.count <= _MAX_ODD_SHORT_ROW:
        return False
    return problem.input.dtype.itemsize >= 4 and len(_part_types(problem)) == 1


def _default_walk(problem: ReduceProblem, width: int) -> str:
    """The walk that is usually the fastest, of those that can run the problem."""

    def fits(walk: str) -> bool:
        return _why_not_walk(walk, problem, width) is None

    kept, reduced = _fastest_runs(problem)
    if fits("short_rows"):
        return "medium_rows" if _is_limited_by_shuffles(problem) else "short_rows"
    if fits("stacked_rows") and kept.extent >= _MIN_STACKED_OUTPUTS:
        return "stacked_rows"
    if not problem.by_columns and reduced.extent > min(_MAX_SHORT_ROW // 2, kept.extent):
        return "medium_rows" if fits("medium_rows") else "rows"
    if fits("narrow_columns") and reduced.extent >= 4 * BUNDLE_ROWS:
        return "narrow_columns"
    return "columns"


def _plan_tasks(problem: ReduceProblem, walk: str, max_width: int) -> tuple[SlotTasks, int]:
    """The tasks, and the number of groups into which they cut the outputs."""
    kept, reduced = _fastest_runs(problem)
    width = min(max_width, kept.extent)
    if walk in ("rows", "medium_rows"):  # long rows make a large task from few outputs
        width = max(1, min(width, _MIN_TASK_ELEMENTS // 4 // reduced.extent))
    groups = problem.output.size // kept.extent * ceil_div(kept.extent, width)
    splits = 1
    if walk not in ("short_rows", "medium_rows"):
        splits = max(1, min(_ENOUGH_TASKS // groups, problem.count * width // _MIN_TASK_ELEMENTS))
    unit = reduced.extent if walk == "stacked_rows" else 1  # that walk reads only whole rows
    terms_per_split = ceil_div(problem.count, splits * unit) * unit
    # Adding in blocks of about the square root of the length keeps rounding errors small.
    block = max(64, math.isqrt(terms_per_split))
    if walk != "columns":  # the other walks spread a block's terms over many lanes
        block *= min(64, reduced.extent)
    scales = np.array([problem.alpha, problem.beta], "f8" if problem.accumulator.is_float else "i8")
    alpha, beta = scales.view("i8").tolist()
    return SlotTasks(WHOLE, width, problem.count, splits, terms_per_split, block, alpha, beta), groups


def _constants(problem: ReduceProblem, walk: str) -> tuple[str | float, ...]:
    """The kernel's compile-time arguments, in the order of its parameters."""
    kept, reduced = _fastest_runs(problem)
    vectorized = kept if walk in ("columns", "narrow_columns") else reduced
    gathers = vectorized.source != 1 and vectorized.extent > 1
    scatters = kept.target != 1 and kept.extent > 1
    return (
        " ".join(name for name in problem.outputs.names if name != "indices"),
        problem.outputs["indices"].dtype.name if problem.indexed else "",
        walk,
        reduced.extent if walk in _SHUFFLING_WALKS else 0,
        gathers,
        scatters,
        *CpuReduction.constants(problem),
    )


@dataclass(frozen=True)
class SlotsInstance(WalkingInstance[ReduceProblem]):
    """The variant in which a task keeps the partial results of up to `width` outputs in scratch memory.

    `walk` is the order in which it reads their terms. Without one, each problem gets its default walk.
    """

    variant = "slots"
    pattern = "reduce_slots_n{width}"

    width: int = knob(1024, powers_of_two(1 << 14))
    walk: str | None = knob(None, (None, *WALKS))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(256), cls(4096))

    def objections(self, problem: ReduceProblem, device: Device) -> Iterable[str]:
        if self.walk and (reason := _why_not_walk(self.walk, problem, self.width)):
            yield reason

    def lower(self, problem: ReduceProblem, device: Device) -> Program:
        walk = self.walk or _default_walk(problem, self.width)
        tasks, groups = _plan_tasks(problem, walk, self.width)
        workspaces = Operands()
        if tasks.splits > 1:
            workspaces = partial_results((groups, tasks.splits, tasks.width), _part_types(problem))

        def launch(phase: int, items: int, work: int) -> CpuLaunch:
            kernel = "tilewright.ops.reduce.cpu.slots_kernel:reduce_slots"
            buffers = (problem.operands | workspaces).names
            runs = (*flat_numbers(problem.kept), *flat_numbers(problem.reduced))
            scalars = (*tasks._replace(phase=phase), *runs)
            return CpuLaunch(kernel, _constants(problem, walk), buffers, scalars, items, work)

        work = max(problem.input.size, problem.input.nbytes // 4)  # an 8-byte element takes twice as long
        if tasks.splits == 1:
            return Program((launch(WHOLE, groups, work),))
        first = launch(TO_PARTS, groups * tasks.splits, work)
        return Program((first, launch(FROM_PARTS, groups, 0)), workspaces)


VARIANTS = (SlotsInstance,)


def choose(problem: ReduceProblem, device: Device) -> Instance:
    """The CPU instance for a plain call. It names its walk, so `explain` shows it and tuning can vary it."""
    return SlotsInstance(walk=_default_walk(problem, SlotsInstance.width))
