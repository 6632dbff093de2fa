"""The arguments that every reduction kernel takes, and how a problem becomes them."""

from __future__ import annotations

import importlib
import math
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

from tilewright.backends.gpu.codec import Codec, GpuRanking, comparison_type, default_work_type
from tilewright.backends.gpu.limits import needs_64bit_offsets
from tilewright.core.device import Device
from tilewright.core.dtypes import DTYPES, INT32, INT64, DType
from tilewright.core.program import Pointer, Scalar
from tilewright.ops.reduce.definitions import Reducer, Result, plan_reducers
from tilewright.ops.reduce.problem import ReduceProblem

MAX_BLOCK_TERMS = 1 << 15  # this many 16-bit integers cannot overflow 32 bits
_MIN_PEELED_TERMS = 64


class Epilogue(NamedTuple):
    """The run-time arguments of the epilogue, which scales an output's total and stores it.

    `results` has a pointer for each op. `terms` is the divisor of an average.
    """

    results: Any
    indices: Any
    terms: Any
    alpha: Any
    beta: Any

    @classmethod
    def of(cls, problem: ReduceProblem, vector: int = 1) -> Epilogue:
        outputs = problem.outputs
        scale_type = problem.accumulator.name if problem.accumulator.is_float else "int64"
        # Without values or without indices, the unused pointer points to another output.
        return cls(
            results=tuple(Pointer.to(outputs, name, vector) for name in outputs.names[: len(problem.ops)]),
            indices=Pointer.to(outputs, outputs.names[-1], vector),
            terms=Scalar(problem.count, "int64"),
            alpha=Scalar(problem.alpha, scale_type),
            beta=Scalar(problem.beta, scale_type),
        )


def _work_types(reducer: Reducer, problem: ReduceProblem, device: Device) -> tuple[str, str]:
    """The type in which a reducer takes elements, and that of its total."""
    dtype, work = reducer.source, reducer.work.name
    if reducer.kind == "truth":
        return default_work_type(dtype), "int32"
    if reducer.mode == "absmax" and not dtype.is_float:
        work = "int32" if dtype.itemsize < 4 else dtype.sum_type.name
    elif reducer.kind == "extreme":
        work = default_work_type(dtype) if problem.indexed else comparison_type(dtype, device)
    elif (
        not reducer.work.is_float
        and reducer.kind == "sum"
        and reducer.mode != "square"
        and dtype.itemsize <= 2
    ):
        return "int32", work
    return work, work


@dataclass(frozen=True)
class GpuReducer:
    """The compile-time record of one reducer.

    Terms are added in blocks. A block adds in the work type of `source`, and the blocks add in `total`.
    `index_type` is "" without indices. Its fields start at `first_field` among those of all the reducers.
    """

    kind: str
    mode: str
    source: Codec
    total: str
    ranking: GpuRanking
    neutral: float
    anchors: tuple[float, float] | None
    skips_nan: bool
    index_type: str
    first_field: int
    fields: int

    @property
    def code(self) -> ModuleType:
        """The module that has this kind's Triton functions."""
        return importlib.import_module(f"tilewright.ops.reduce.gpu.kinds.{self.kind}")

    @property
    def adds_blocks(self) -> bool:
        """Whether its kind adds all of a step's elements at once, and does not merge them one by one."""
        return self.fields > 1 and not self.index_type

    @property
    def part_types(self) -> tuple[DType, ...]:
        """The types that hold a partial result in memory."""
        total = DTYPES[self.total.replace("bf16", "fp32").replace("fp16", "fp32")]
        if self.index_type:
            return total, INT64 if self.index_type == "int64" else INT32
        return (total,) * self.fields

    @classmethod
    def of(cls, reducer: Reducer, first_field: int, problem: ReduceProblem, device: Device) -> GpuReducer:
        work, total = _work_types(reducer, problem, device)
        source = ranked = Codec(reducer.source, work, device.sm)
        if reducer.mode == "absmax" and not reducer.source.is_float:
            ranked = Codec(DTYPES[work], work, device.sm)  # abs(-128) does not fit an int8
        index_type = ""
        if problem.indexed:
            index_type = "int64" if has_64bit_offsets(problem) else "int32"
        return cls(
            kind=reducer.kind,
            mode=reducer.mode,
            source=source,
            total=total,
            ranking=GpuRanking(
                "min" if reducer.mode == "min" else "max", "skip" if reducer.skips_nan else "first", ranked
            ),
            neutral=reducer.neutral,
            anchors=reducer.anchors if reducer.kind == "anchored" else None,
            skips_nan=reducer.skips_nan,
            index_type=index_type,
            first_field=first_field,
            fields=2 if problem.indexed else reducer.fields,
        )


@dataclass(frozen=True)
class GpuReduction:
    """The compile-time record that tells a kernel what to compute: its reducers, and their results.

    `codecs` store the results. A masked load gives the value `fill`.
    """

    reducers: tuple[GpuReducer, ...]
    results: tuple[Result, ...]
    codecs: tuple[Codec, ...]
    fill: float
    indexed: bool
    has_alpha: bool
    has_beta: bool

    @property
    def rounds(self) -> bool:
        """Whether the order in which terms are merged can change a result."""
        return any(reducer.kind not in ("extreme", "truth") for reducer in self.reducers)

    @property
    def part_types(self) -> tuple[DType, ...]:
        """The types of the fields of all the reducers' partial results."""
        return tuple(dtype for reducer in self.reducers for dtype in reducer.part_types)

    @classmethod
    def of(cls, problem: ReduceProblem, device: Device) -> GpuReduction:
        reducers, results = plan_reducers(
            problem.ops,
            problem.input.dtype,
            problem.result_types,
            correction=problem.correction,
            skips_nan=problem.skips_nan,
            is_empty=problem.count == 0,
            has_fast_fp64=False,
        )
        records: list[GpuReducer] = []
        for reducer in reducers:
            records.append(GpuReducer.of(reducer, sum(each.fields for each in records), problem, device))
        # A reducer that adds blocks may have an infinite neutral element, which some types lack.
        has_infinity = problem.input.dtype.has_infinity
        fill = next((each.neutral for each in records if has_infinity or not each.adds_blocks), 0)
        if not problem.has_values:
            results = []
        return cls(
            reducers=tuple(records),
            results=tuple(results),
            codecs=tuple(Codec(result.dtype, result.accumulator.name, device.sm) for result in results),
            fill=math.nan if problem.skips_nan else fill,
            indexed=problem.indexed,
            has_alpha=problem.alpha != 1,
            has_beta=bool(problem.beta),
        )


def has_64bit_offsets(problem: ReduceProblem) -> bool:
    return needs_64bit_offsets(problem.input.size, problem.input.reach, problem.output.reach + 1)


def vector_limit(problem: ReduceProblem) -> int:
    """The largest number of neighbouring elements that one aligned load can take."""
    runs = (*problem.kept, *problem.reduced) if problem.by_columns else (*problem.reduced, *problem.kept)
    if problem.count == 0 or not runs or runs[0].source != 1:
        return 1
    return problem.input.vector_limit(runs[0].extent, *(run.source for run in runs[1:]))


def peeled_vector_limit(problem: ReduceProblem) -> int:
    """The largest vector for the middle of each row, if the terms at its ends load singly."""
    is_one_run = [run.source for run in problem.reduced] == [1] and not problem.by_columns
    return problem.input.vector_limit() if is_one_run and problem.count >= _MIN_PEELED_TERMS else 1
