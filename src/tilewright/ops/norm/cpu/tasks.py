"""The CPU variant of the norms, and its heuristic."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from tilewright.core.device import Device
from tilewright.core.dtypes import FP64
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, next_power_of_two, powers_of_two
from tilewright.core.operands import Operands
from tilewright.core.program import CpuLaunch, Program
from tilewright.core.views import View
from tilewright.ops.norm.folding import Folding, fold_columns, fold_planes, has_planes
from tilewright.ops.norm.problem import NormProblem

# The steps that a launch can do, as bits. SUM_SAMPLES adds up a group norm's dweight and dbias.
SUM, FINISH, APPLY, SUM_SAMPLES = 1, 2, 4, 8

# Tasks depend on the problem alone, so results do not depend on the number of threads.
_ENOUGH_TASKS = 16
_MIN_TASK_ELEMENTS = 1 << 17
_MIN_TASK_ROWS = 64  # fewer would not pay for a task's set-up of each column
_MIN_PLANE = 128  # a batch norm folds smaller planes into columns, if it has the rows for that
_MIN_FOLDED_ROWS = 8
_SUM_SAMPLES_CHANNELS = 256
_PREFETCH_ELEMENTS = 1024
_MIN_PLANES_TASK = 8192  # with this many elements, a task's set-up no longer shows
_MIN_LONE_PLANE = 1024  # with fewer, it takes longer than the plane
# A pivot is the mean of one in this many elements. An outlier among them then cancels about 10 bits.
_ELEMENTS_PER_PIVOT_TERM = 1024
ROWS_AT_ONCE = 4  # rows of columns that are added in registers before they join the sums in memory


class NormTasks(NamedTuple):
    """The run-time arguments of a launch.

    A task has `width` columns and `split_rows` rows of one batch. The sums are split `splits` ways, and this
    launch `launch_splits` ways. A piece is the `piece` columns that share a partial sum, which are a cohort's
    or a channel's. A pivot is the mean of `pivot_terms` pixels of planes, or rows of columns. `ahead` is the
    prefetch distance in elements. `eps` and `momentum` are the bits of fp64 numbers.
    """

    steps: Any
    width: Any
    split_rows: Any
    splits: Any
    launch_splits: Any
    piece: Any
    pivot_terms: Any
    ahead: Any
    eps: Any
    momentum: Any


@dataclass(frozen=True)
class TasksInstance(Instance[NormProblem]):
    """The variant in which a task takes whole cohorts, and reads them the second time from the cache.

    If that gives too few tasks, they split the sums, and the elementwise pass is a later launch. `vectors`
    names the folding. A task's rows have about `width` elements.
    """

    variant = "tasks"
    backend = "cpu"
    pattern = "norm_tasks_n{width}_{vectors}"

    width: int = knob(1024, powers_of_two(1 << 14))
    vectors: str = knob("columns", ("columns", "planes"))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(256), cls(1024, "planes"))

    def objections(self, problem: NormProblem, device: Device) -> Iterable[str]:
        if self.vectors == "planes" and not has_planes(problem):
            yield "it needs channels-first memory with more than one pixel"

    def _splits(self, folding: Folding, blocks: int, size: int) -> int:
        """The number of tasks that share a block's rows."""
        min_rows = 1 if self.vectors == "planes" else _MIN_TASK_ROWS
        wanted = _wanted_tasks(size) // max(1, blocks)
        return max(1, min(wanted, folding.rows // min_rows))

    def _pivot_terms(self, problem: NormProblem, folding: Folding) -> int:
        if self.vectors == "columns":
            return ceil_div(folding.rows, _ELEMENTS_PER_PIVOT_TERM)
        adjacent = folding.cohort_columns * folding.inner
        return min(adjacent, ceil_div(problem.cohort_size, _ELEMENTS_PER_PIVOT_TERM))

    def lower(self, problem: NormProblem, device: Device) -> Program:
        folding = fold_planes(problem) if self.vectors == "planes" else fold_columns(problem)
        size, cohort_columns = problem.x.size, folding.cohort_columns
        width = min(folding.columns, max(1, self.width // (cohort_columns * folding.inner)) * cohort_columns)
        blocks = folding.batches * ceil_div(folding.columns, width)
        splits = self._splits(folding, blocks, size)
        split_rows = ceil_div(folding.rows, splits)
        if split_rows > 0:
            splits = ceil_div(folding.rows, split_rows)
        # A few large groups keep more threads busy if each plane is a task.
        are_few = blocks * splits < _wanted_tasks(size) // 2
        by_plane = self.vectors == "planes" and are_few and split_rows * folding.inner >= _MIN_LONE_PLANE
        pass_width = 1 if by_plane else width
        piece = folding.channel_columns if by_plane or problem.is_backward else cohort_columns
        pivot_terms = self._pivot_terms(problem, folding)
        workspaces = _workspaces(problem, (splits, folding.batches, folding.columns // piece))
        buffers = problem.operands | workspaces
        constants = (
            " ".join(view.dtype.name for view in buffers),
            self.vectors == "planes",
            problem.groups is None,
            problem.training,
            problem.activation or "",
            bool(problem.inputs_written),
        )
        eps, momentum = np.array([problem.eps, problem.momentum]).view(np.int64).tolist()

        def launch(steps: int, width: int, launch_splits: int, work: int) -> CpuLaunch:
            batches = 1 if steps == SUM_SAMPLES else folding.batches
            ahead = _prefetch_distance(folding, width)
            tasks = NormTasks(
                steps, width, split_rows, splits, launch_splits, piece, pivot_terms, ahead, eps, momentum
            )
            return CpuLaunch(
                "tilewright.ops.norm.cpu.tasks_kernel:normalize",
                constants,
                buffers.names,
                (*folding, *tasks),
                batches * ceil_div(folding.columns, width) * launch_splits,
                work,
            )

        if not problem.needs_sums:
            launches = [launch(APPLY, pass_width, splits, 2 * size)]
        elif splits == 1 and pass_width == width:
            launches = [launch(SUM | FINISH | APPLY, width, 1, 4 * size)]
        else:
            launches = [
                launch(SUM, pass_width, splits, 2 * size),
                launch(FINISH, width, 1, workspaces["partials"].size),
                launch(APPLY, pass_width, splits, 2 * size),
            ]
        if problem.groups is not None and problem.is_backward and len(problem.outputs) > 1:
            width = _SUM_SAMPLES_CHANNELS * folding.channel_columns
            launches.append(launch(SUM_SAMPLES, width, 1, workspaces["partials"].size))
        return Program(tuple(each for each in launches if each.items > 0), workspaces)


def _wanted_tasks(size: int) -> int:
    return min(_ENOUGH_TASKS, size // _MIN_TASK_ELEMENTS)


def _prefetch_distance(folding: Folding, width: int) -> int:
    """The offset of an element that a task reads soon. If its rows are short, that is in a later row."""
    if folding.rows == 1 or width * folding.inner >= 4 * _PREFETCH_ELEMENTS:
        return _PREFETCH_ELEMENTS
    rows = ceil_div(_PREFETCH_ELEMENTS, width * folding.inner)
    if folding.inner == 1:
        rows = max(rows, ROWS_AT_ONCE)
    return rows * folding.columns * folding.inner


def _workspaces(problem: NormProblem, field_shape: tuple[int, ...]) -> Operands:
    if not problem.needs_sums:
        return Operands()
    workspaces = Operands(partials=View.dense((2, *field_shape), FP64))
    if problem.is_backward:
        averages = View.dense((2, problem.cohorts), problem.work_type)
        return workspaces | Operands(averages=averages if problem.training else None)
    statistic = None if "mean" in problem.outputs.names else View.dense((problem.cohorts,), problem.work_type)
    return workspaces | Operands(pivots=View.dense((problem.cohorts,), FP64), mean=statistic, rstd=statistic)


VARIANTS = (TasksInstance,)


def choose(problem: NormProblem, device: Device) -> Instance:
    is_small = problem.pixels < (_MIN_PLANE if problem.needs_sums else _MIN_PLANE // 8)
    has_rows = problem.batch >= max(_MIN_FOLDED_ROWS, problem.pixels // 4)  # to pay for each column's set-up
    folds = problem.groups is None and is_small and has_rows
    if has_planes(problem) and not folds:
        if not problem.needs_sums:  # with no second read to keep in the cache, long runs are fastest
            return TasksInstance(1 << 14, "planes")
        rows = next_power_of_two(fold_planes(problem).rows)
        return TasksInstance(max(1024, _MIN_PLANES_TASK // rows), "planes")
    return TasksInstance(1024 if has_planes(problem) else 2048)
