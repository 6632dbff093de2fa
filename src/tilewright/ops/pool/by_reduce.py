"""The variants that run a global pooling as a reduction over the spatial axes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tilewright.core.device import Device
from tilewright.core.dtypes import BOOL, FP64
from tilewright.core.instance import Instance
from tilewright.core.program import Program
from tilewright.ops.pool.problem import PoolProblem
from tilewright.ops.reduce import REDUCE


@dataclass(frozen=True)
class ByReduce(Instance[PoolProblem]):
    """The GPU variant that runs whichever instance the reductions' heuristic picks."""

    variant = "reduce"
    pattern = "pool_by_reduce"
    writes_strided = True

    def objections(self, problem: PoolProblem, device: Device) -> Iterable[str]:
        if not problem.is_global:
            yield "the window is not the whole image"
        if problem.indexed or problem.divisor or problem.power:
            yield "it gives no indices, and takes no divisor and no p"
        if problem.rounds_to_nearest:
            yield "it rounds an integer average toward zero"
        is_inexact = problem.output.dtype.is_float and problem.output.dtype is not FP64
        if problem.adds and not problem.input.dtype.is_float and is_inexact:
            yield "it would add integers in fp32"
        if problem.adds and problem.input.dtype is BOOL and not problem.output.dtype.is_float:
            yield "it has no integer average of bools"

    def lower(self, problem: PoolProblem, device: Device) -> Program:
        spatial = problem.layout.spatial(range(len(problem.input.shape)))
        options = REDUCE.options_type(
            op=problem.op,
            axis=spatial,
            keepdims=True,
            dtype=problem.output.dtype,
            propagate_nan=not problem.counts_nans if problem.adds else problem.propagate_nan,
        )
        reduction = REDUCE.describe(problem.inputs, options).writing_into(problem.outputs)
        return REDUCE.heuristic(reduction, device).lower(reduction, device)


@dataclass(frozen=True)
class CpuByReduce(ByReduce):
    """The same variant on the CPU."""

    variant = "cpu_reduce"
    backend = "cpu"
    pattern = "pool_cpu_by_reduce"
