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
    """What turns a total into a result."""

    y: Any
    indices: Any
    terms: Any
    alpha: Any
    beta: Any

    @classmethod
    def of(cls, problem: ReduceProblem, vector: int = 1) -> Epilogue:
        outputs, scalar = problem.outputs, problem.accumulator.name
        # The pointer to an absent output is never used.
        values, indices = (
            Pointer.to(outputs, name, vector) for name in (outputs.names[0], outputs.names[-1])
        )
        scales = Scalar(problem.alpha, scalar), Scalar(problem.beta, scalar)
        return cls(values, indices, Scalar(problem.count, "int64"), *scales)


@dataclass(frozen=True)
class Rule:
    """What a reduction computes. A block adds up in the `source` codec's type, and blocks in `total`.

    `position` is the type of an index, or "" without indices. With `anchored`, a partial result is a sum
    relative to its largest element, which keeps it in range.
    """

    op: str
    prepare: str
    combine: str
    source: Codec
    total: str
    result: Codec
    ranking: GpuRanking
    neutral: float
    position: str
    has_values: bool
    scales: bool
    blends: bool
    anchored: bool

    @property
    def ranks(self) -> bool:
        return self.op in RANKING_OPS

    @property
    def part_types(self) -> tuple[DType, ...]:
        """The types that hold a partial result in memory."""
        total = DTYPES[self.total.replace("bf16", "fp32").replace("fp16", "fp32")]
        if self.position:
            return total, INT64 if self.position == "int64" else INT32
        return (total, total) if self.anchored else (total,)

    @property
    def anchors(self) -> tuple[float, float]:
        """The lowest anchor and the highest."""
        return anchor_range(self.op, DTYPES[self.total])

    @classmethod
    def of(cls, problem: ReduceProblem, device: Device) -> Rule:
        dtype, op = problem.input.dtype, problem.op
        work = total = problem.accumulator.name
        if op == "absmax" and not dtype.is_float:
            work = total = "int32" if dtype.itemsize < 4 else "int64"
        elif op in RANKING_OPS:
            work = total = default_work_type(dtype) if problem.indexed else comparison_type(dtype, device)
        elif work == "int64" and op in ("sum", "avg", "norm1") and dtype.itemsize <= 2:
            work = "int32"
        source = Codec(dtype, work, device.sm)
        # Magnitudes outgrow an integer type's own limits.
        ranked = Codec(DTYPES[work], work, device.sm) if op == "absmax" and not dtype.is_float else source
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
            position=("int64" if is_wide(problem) else "int32") if problem.indexed else "",
            has_values=problem.has_values,
            scales=problem.alpha != 1,
            blends=bool(problem.beta),
            anchored=problem.needs_anchor(problem.accumulator),
        )


def is_wide(problem: ReduceProblem) -> bool:
    return needs_64bit_offsets(problem.input.size, problem.input.reach, problem.output.size)


def vector_limit(problem: ReduceProblem) -> int:
    """The most neighbours that one aligned load can take."""
    runs = (*problem.kept, *problem.reduced) if problem.by_columns else (*problem.reduced, *problem.kept)
    if problem.count == 0 or not runs or runs[0].source != 1:
        return 1
    return problem.input.vector_limit(runs[0].extent, *(run.source for run in runs[1:]))
