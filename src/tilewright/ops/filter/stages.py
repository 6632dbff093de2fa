"""A filter as a chain of stages. Each filters some of the axes, and leaves the rest to later stages."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from tilewright.core.dtypes import FP64, DType
from tilewright.core.operands import Operands
from tilewright.core.views import View
from tilewright.ops.filter.arithmetic import runs_of
from tilewright.ops.filter.growth import plan_growth
from tilewright.ops.filter.problem import FilterProblem, Window

# What a stage stores: its windows' "extreme" or "sum", or the "mean". The "wide_mean" also reads the sums of
# high halves from its target; see `Arithmetic`.
Epilogue = Literal["extreme", "sum", "mean", "wide_mean"]


class Stage(NamedTuple):
    """One pass from the buffer `source` to `target`. With `takes_high_half`, taps are shifted by 32 bits."""

    source: str
    target: str
    windows: tuple[Window, ...]
    work: DType
    cval: float
    takes_high_half: bool
    epilogue: Epilogue

    @property
    def cval_bits(self) -> int:
        """`cval` as a kernel's int64 argument: the integer itself, or the bits of an fp64 number."""
        bits = FP64.bits(self.cval) if self.work.is_float else int(self.cval)
        return (bits + (1 << 63)) % (1 << 64) - (1 << 63)


def filtered_axes(problem: FilterProblem) -> list[int]:
    """The axes with a window, in the order in which windows grow: the last one first."""
    return [number for number, size in enumerate(problem.sizes) if size > 1][::-1]


def _sum_of_copies(value: float, count: int, work: DType) -> float:
    """A window's sum where every tap is `value`. A float is rounded as the CPU's steps round it."""
    if not work.is_float:
        return int(value) * count
    with np.errstate(over="ignore"):
        tap = total = work.numpy.type(value)
        for step in plan_growth(count, False):
            total = reduce(np.add, [total] * len(step.shifts) + [tap] * len(step.taps))
    return float(total)


def plan_stages(problem: FilterProblem, groups: Sequence[Collection[int]]) -> tuple[list[Stage], Operands]:
    """The stages that filter each group of axes in turn, and the workspaces between them."""
    runs, stages = runs_of(problem), []
    names = ["x", *(f"partial{at % 2}" for at in range(len(groups) - 1)), "y"]
    for work, cval, half in runs:
        for source, target, group in zip(names, names[1:], groups, strict=False):
            epilogue: Epilogue = "extreme"
            if problem.op == "mean":
                epilogue = "sum" if target != "y" or half == "high" else "wide_mean" if half else "mean"
            windows = tuple(each if at in group else Window() for at, each in enumerate(problem.windows))
            stages.append(
                Stage(source, target, windows, work, cval, half == "high" and source == "x", epilogue)
            )
            if problem.op == "mean":
                for window in reversed(windows):
                    cval = _sum_of_copies(cval, window.size, work)
    partial = View.dense(problem.output.shape, runs[0].work, problem.output.order)
    return stages, Operands(dict.fromkeys(names[1:-1], partial))
