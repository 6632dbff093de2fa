"""The compile-time record that tells a CPU kernel what to compute."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.core.dtypes import DTYPES, FP32, FP64, INT16, INT32, DType
from tilewright.ops.reduce.definitions import Reducer, Result, plan_reducers
from tilewright.ops.reduce.problem import ReduceProblem


def element_type(reducer: Reducer) -> DType:
    """The type to which a reducer converts its elements."""
    source = reducer.source
    if reducer.kind == "extreme" and not source.is_float and source.itemsize == 1:
        return INT16  # twice as many lanes as int32
    if reducer.kind in ("extreme", "truth") and not source.is_float:
        return INT32 if source.itemsize < 4 else source.sum_type
    if reducer.kind == "truth":
        return FP64 if source is FP64 else FP32
    return reducer.work


@dataclass(frozen=True)
class CpuReduction:
    """A reduction's reducers and results. `position_type` is "" without indices.

    A launch's constants are plain data, so it passes `constants(problem)` and the kernel calls `parse`.
    """

    source: DType
    reducers: list[Reducer]
    results: list[Result]
    position_type: str

    def field_types(self, reducer: Reducer) -> list[DType]:
        """The types of the fields of one reducer's partial result."""
        if self.position_type:
            return [element_type(reducer), DTYPES[self.position_type]]
        if (reducer.kind, reducer.mode) == ("anchored", "square"):
            return [FP64] * 3  # the three sums of `ScaledNorm`
        return [INT32 if reducer.kind == "truth" else element_type(reducer)] * reducer.fields

    @property
    def part_types(self) -> list[DType]:
        return [dtype for reducer in self.reducers for dtype in self.field_types(reducer)]

    @staticmethod
    def constants(problem: ReduceProblem) -> tuple[str, str, str, str, float, bool, bool]:
        """The arguments of `parse`."""
        position_type = ""
        if problem.indexed:
            position_type = "int32" if problem.count <= INT32.highest - 1024 else "int64"
        return (
            " ".join(problem.ops),
            problem.input.dtype.name,
            " ".join(dtype.name for dtype in problem.result_types),
            position_type,
            problem.correction,
            problem.skips_nan,
            problem.count == 0,
        )

    @classmethod
    def parse(
        cls,
        ops: str,
        source: str,
        result_types: str,
        position_type: str,
        correction: float,
        skips_nan: bool,
        is_empty: bool,
    ) -> CpuReduction:
        reducers, results = plan_reducers(
            ops.split(),
            DTYPES[source],
            [DTYPES[name] for name in result_types.split()],
            correction=correction,
            skips_nan=skips_nan,
            is_empty=is_empty,
            has_fast_fp64=True,
        )
        return cls(DTYPES[source], reducers, results, position_type)
