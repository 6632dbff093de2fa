"""The arguments that every reduction kernel takes, and how a problem becomes them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from tilewright.backends.gpu.codec import Codec, GpuRanking, comparison_type, default_work_type
from tilewright.backends.gpu.limits import needs_64bit_offsets
from tilewright.core.device import Device
from tilewright.core.dtypes import DTYPES, INT32, INT64, DType
from tilewright.core.program import Pointer, Scalar
from tilewright.ops.reduce.problem import RANKING_OPS, ReduceProblem, anchor_range

MAX_BLOCK_TERMS = 1 << 15  # this many 16-bit integers cannot overflow 32 bits


class Epilogue(NamedTuple):
    """The run-time arguments of the epilogue, which scales an output's total and stores it.

    `terms` is the divisor of an average.
    """

    y: Any
    indices: Any
    terms: Any
    alpha: Any
    beta: Any

    @classmethod
    def of(cls, problem: ReduceProblem, vector: int = 1) -> Epilogue:
        outputs = problem.outputs
        # If there is only one output, both pointers point to it, and the kernel uses one.
        return cls(
            y=Pointer.to(outputs, outputs.names[0], vector),
            indices=Pointer.to(outputs, outputs.names[-1], vector),
            terms=Scalar(problem.count, "int64"),
            alpha=Scalar(problem.alpha, problem.accumulator.name),
            beta=Scalar(problem.beta, problem.accumulator.name),
        )


@dataclass(frozen=True)
class GpuReducer:
    """The compile-time record that tells a kernel which reduction to compute, and in which types.

    Terms are added in blocks. A block adds in the work type of `source`, and the blocks add in `total`.
    `index_type` is "" without indices. With `anchored`, sums are scaled to stay in range (see `parts`).
    """

    op: str
    prepare: str
    combine: str
    source: Codec
    total: str
    result: Codec
    ranking: GpuRanking
    neutral: float
    index_type: str
    has_values: bool
    has_alpha: bool
    has_beta: bool
    anchored: bool

    @property
    def is_ranking(self) -> bool:
        return self.op in RANKING_OPS

    @property
    def part_types(self) -> tuple[DType, ...]:
        """The types that hold a partial result in memory."""
        total = DTYPES[self.total.replace("bf16", "fp32").replace("fp16", "fp32")]
        if self.index_type:
            return total, INT64 if self.index_type == "int64" else INT32
        return (total, total) if self.anchored else (total,)

    @property
    def anchors(self) -> tuple[float, float]:
        """The lowest anchor and the highest."""
        return anchor_range(self.op, DTYPES[self.total])

    @classmethod
    def of(cls, problem: ReduceProblem, device: Device) -> GpuReducer:
        dtype, op = problem.input.dtype, problem.op
        work = total = problem.accumulator.name
        if op == "absmax" and not dtype.is_float:
            work = total = "int32" if dtype.itemsize < 4 else "int64"
        elif op in RANKING_OPS:
            work = total = default_work_type(dtype) if problem.indexed else comparison_type(dtype, device)
        elif work == "int64" and op in ("sum", "avg", "norm1") and dtype.itemsize <= 2:
            work = "int32"
        source = Codec(dtype, work, device.sm)
        ranked = source
        if op == "absmax" and not dtype.is_float:  # abs(-128) does not fit an int8, so rank in the work type
            ranked = Codec(DTYPES[work], work, device.sm)
        index_type = ""
        if problem.indexed:
            index_type = "int64" if has_64bit_offsets(problem) else "int32"
        return cls(
            op=op,
            prepare=problem.prepare,
            combine=problem.combine,
            source=source,
            total=total,
            result=Codec(problem.output.dtype, problem.accumulator.name, device.sm),
            ranking=GpuRanking(
                "min" if op == "min" else "max", "skip" if problem.skips_nan else "first", ranked
            ),
            neutral=problem.neutral,
            index_type=index_type,
            has_values=problem.has_values,
            has_alpha=problem.alpha != 1,
            has_beta=bool(problem.beta),
            anchored=problem.needs_anchor(problem.accumulator),
        )


def has_64bit_offsets(problem: ReduceProblem) -> bool:
    return needs_64bit_offsets(problem.input.size, problem.input.reach, problem.output.reach + 1)


def vector_limit(problem: ReduceProblem) -> int:
    """The largest number of neighbouring elements that one aligned load can take."""
    runs = (*problem.kept, *problem.reduced) if problem.by_columns else (*problem.reduced, *problem.kept)
    if problem.count == 0 or not runs or runs[0].source != 1:
        return 1
    return problem.input.vector_limit(runs[0].extent, *(run.source for run in runs[1:]))
