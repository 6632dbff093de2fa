"""The workspaces of a norm whose sums are split among programs, and the launch that merges those sums."""

from __future__ import annotations

from typing import Any, NamedTuple

from tilewright.core.device import Device
from tilewright.core.integers import ceil_div
from tilewright.core.operands import Operands
from tilewright.core.program import Divider, GpuLaunch
from tilewright.core.views import View
from tilewright.ops.norm.folding import Folding
from tilewright.ops.norm.gpu.arguments import ColumnMap, NormLaunches
from tilewright.ops.norm.problem import NormProblem

# The merging kernel's blocks, as (terms, results). It waits on latency, so one step should take all terms.
_BLOCKS = ((16, 16), (128, 4), (1024, 1))


class PartialsShape(NamedTuple):
    """The extents of the [fields, splits, batches, columns] partials, and the first two strides."""

    splits: Any
    batches: Any
    columns: Any
    field_size: Any
    split_size: Any

    @classmethod
    def of(cls, folding: Folding, splits: int) -> PartialsShape:
        split_size = folding.batches * folding.columns
        return cls(splits, folding.batches, Divider.of(folding.columns), splits * split_size, split_size)


def count_splits(tasks: int, steps: int, resident: int, device: Device) -> int:
    """The programs that share each task of `steps` steps, so that at most `resident` run on a multiprocessor.

    The steps are shared out evenly.
    """
    max_splits = max(1, (resident * device.cores) // max(1, tasks))
    return max(1, ceil_div(steps, max(1, ceil_div(steps, max_splits))))


def partials_workspace(problem: NormProblem, folding: Folding, splits: int) -> Operands:
    fields = 2 if problem.is_backward else 4
    return Operands(
        partials=View.dense((fields, splits, folding.batches, folding.columns), problem.work_type)
    )


def split_workspaces(problem: NormProblem, folding: Folding, splits: int) -> Operands:
    """The partials, and the buffers through which their totals reach the elementwise pass."""
    if not problem.needs_sums:
        return Operands()
    workspaces = partials_workspace(problem, folding, splits)
    if problem.is_backward and problem.training:
        return workspaces | Operands(averages=View.dense((2, problem.cohorts), problem.work_type))
    if not problem.is_backward and "mean" not in problem.outputs.names:
        statistic = View.dense((problem.cohorts,), problem.work_type)
        return workspaces | Operands(mean=statistic, rstd=statistic)
    return workspaces


def finish_launch(launches: NormLaunches, folding: Folding, splits: int) -> GpuLaunch:
    """The launch that merges the partials."""
    problem = launches.problem
    needed = splits * folding.cohort_columns
    if problem.is_backward:
        needed = max(needed, splits * folding.batches * folding.channel_columns)
    terms, results = next((block for block in _BLOCKS if block[0] >= needed), _BLOCKS[-1])
    shared = {"partials": PartialsShape.of(folding, splits), "column_map": ColumnMap.of(folding)}
    cohort_programs = ceil_div(problem.cohorts, results)
    if not problem.is_backward:
        kernel = "finish_kernel:finish_forward"
        return launches.of(kernel, cohort_programs, 4, None, **shared, TERMS=terms, COHORTS=results)
    channel_programs = ceil_div(problem.channels, results)
    sums_groups = problem.groups is not None and "averages" in launches.workspaces.names
    return launches.of(
        "finish_kernel:finish_backward",
        channel_programs + (cohort_programs if sums_groups else 0),
        4,
        None,
        **shared,
        channel_programs=channel_programs,
        TERMS=terms,
        RESULTS=results,
        SUMS_GROUPS=sums_groups,
    )
