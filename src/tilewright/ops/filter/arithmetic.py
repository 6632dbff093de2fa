"""The types in which a filter computes, for both back ends."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from tilewright.core.dtypes import (
    FP32,
    FP64,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    DType,
)
from tilewright.ops.filter.problem import FilterProblem


class Arithmetic(NamedTuple):
    """One run of a filter. Its taps are converted to `work`, in which `cval` stands for those outside.

    A sum of 64-bit integers can overflow, so their mean takes two runs. The "high" `half` leaves the sums of
    the high 32 bits in the result. The "low" one adds modulo 2^64, and recovers the whole sum from both.
    """

    work: DType
    cval: float
    half: Literal["high", "low"] | None = None


def _holds(dtype: DType, value: float) -> bool:
    return dtype.is_float or (dtype.lowest <= value <= dtype.highest and value == int(value))


def saturated(value: float, dtype: DType) -> float:
    """The value in a type's range. For an integer type a fraction is cut off, and NaN gives 0."""
    if dtype.is_float:
        return float(dtype.cast(FP64.cast(value)))  # type: ignore[arg-type]
    return 0 if math.isnan(value) else int(min(max(value, dtype.lowest), dtype.highest))


def _extreme(source: DType, target: DType, cval: float) -> Arithmetic:
    if source is not target and saturated(cval, source) != cval:
        return Arithmetic(FP64, cval)
    work = source
    if source.itemsize == 1 and source is not UINT8:
        work = FP32 if source.is_float else INT8
    return Arithmetic(work, saturated(cval, source))


def _mean(source: DType, target: DType, cval: float, taps: int) -> tuple[Arithmetic, ...]:
    if source.is_float:
        return (Arithmetic(FP64 if FP64 in (source, target) else FP32, cval),)
    if not _holds(source, cval) or (source.itemsize == 8 and target.is_float):
        return (Arithmetic(FP64, cval),)
    if source.itemsize == target.itemsize == 8:
        return Arithmetic(INT64, int(cval) >> 32, "high"), Arithmetic(INT64, cval, "low")
    lowest, highest = source.lowest * taps, source.highest * taps + taps // 2  # rounding adds half of taps
    narrow = [
        each for each in (UINT16, INT16, INT32, UINT32) if each.lowest <= lowest <= highest <= each.highest
    ]
    return (Arithmetic(narrow[0] if narrow else INT64, cval),)


def runs_of(problem: FilterProblem) -> tuple[Arithmetic, ...]:
    source, target = problem.input.dtype, problem.output.dtype
    cval = problem.cval if problem.reads_cval else 0
    if problem.op == "mean":
        return _mean(source, target, cval, problem.taps)
    return (_extreme(source, target, cval),)


def float_quotient_type(problem: FilterProblem) -> DType:
    """The float type in which to divide a sum of integers. It is fp32 only if that holds every sum."""
    source = problem.input.dtype
    largest = max(-source.lowest, source.highest) * problem.taps
    return FP32 if largest < 1 << FP32.mantissa_bits and problem.output.dtype is not FP64 else FP64
