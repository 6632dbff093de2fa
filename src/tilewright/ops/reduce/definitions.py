"""What each reduction op computes, as data that both back ends read.

A reducer folds elements into a partial result. Its `kind` names the code that does so, which each back end
defines once: in `gpu/kinds/` and in `cpu/kinds.py`. A result is a reducer's total, perhaps divided by a count
and perhaps under a square root. Ops of one call share the reducers that they have in common.

| kind | fields of a partial result |
|---|---|
| sum, product, truth | (value,) |
| extreme | (value,), or (value, position) with indices |
| anchored | (anchor, sum); the anchor is near the largest element, and keeps the sum in range |
| moments | (count, shift, sum of x - shift, sum of (x - shift)^2) |

On a CPU, an anchored norm has three fixed anchors instead, and a sum for each.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tilewright.core.dtypes import BOOL, FP32, FP64, INT64, DType


@dataclass(frozen=True)
class Definition:
    """One op.

    `mode` picks a member of the kind: what a sum adds, which extreme wins, or whether any or all must hold.
    `of_integers` is the result's type for integer input. It may be that of the "input" or of its "sum", or
    "needs_float".
    """

    kind: str
    mode: str = ""
    of_integers: DType | Literal["input", "sum", "needs_float"] = "sum"
    divides: bool = False
    takes_root: bool = False


DEFINITIONS = {
    "sum": Definition("sum"),
    "prod": Definition("product"),
    "min": Definition("extreme", "min", "input"),
    "max": Definition("extreme", "max", "input"),
    "absmax": Definition("extreme", "absmax"),
    "avg": Definition("sum", "", "input", divides=True),
    "norm1": Definition("sum", "abs"),
    "norm2": Definition("sum", "square", "needs_float", takes_root=True),
    "sum_square": Definition("sum", "square"),
    "logsumexp": Definition("anchored", "exp", "needs_float"),
    "var": Definition("moments", "", FP64, divides=True),
    "std": Definition("moments", "", FP64, divides=True, takes_root=True),
    "any": Definition("truth", "any", BOOL),
    "all": Definition("truth", "all", BOOL),
}
REDUCTIONS = tuple(DEFINITIONS)


def _ops_of(kind: str) -> tuple[str, ...]:
    return tuple(op for op, definition in DEFINITIONS.items() if definition.kind == kind)


RANKING_OPS = _ops_of("extreme")  # these pick one element, and so can give its index
VARIANCE_OPS = _ops_of("moments")
TRUTH_OPS = _ops_of("truth")
_FIELDS = {"anchored": 2, "moments": 4}  # other kinds have one, and any position


@dataclass(frozen=True)
class Reducer:
    """A running reduction of elements of type `source`, computed in `work`.

    `is_empty` says that there are no elements. A sum whose mode is "count" counts those that are not NaN.
    """

    kind: str
    mode: str
    source: DType
    work: DType
    skips_nan: bool
    is_empty: bool

    @property
    def fields(self) -> int:
        """The number of values in a partial result, without a position."""
        return _FIELDS.get(self.kind, 1)

    @property
    def neutral(self) -> float:
        """The element that changes no result. Moments have none, and use a mask instead."""
        if self.mode == "exp":
            return -math.inf
        if self.kind == "product" or self.mode == "all":
            return 1
        if self.skips_nan and (self.kind == "extreme" or self.mode == "count"):
            return math.nan
        if self.mode == "absmax" and self.source is INT64 and not self.is_empty:
            return INT64.lowest  # it is its own absolute value, modulo 2^64
        return {"min": self.source.highest, "max": self.source.lowest}.get(self.mode, 0)

    @property
    def anchors(self) -> tuple[float, float]:
        """The lowest and highest anchor. It is finite, and for a norm its reciprocal is a normal number."""
        if self.mode == "square":
            return 2.0 ** (1 - self.work.bias), 2.0 ** (self.work.bias - 1)
        highest = float(np.finfo(self.work.numpy).max)
        return -highest, highest


@dataclass(frozen=True)
class Result:
    """How one output follows from the total of the reducer numbered `reducer`.

    If it `divides`, the divisor is the number of terms less `correction`. Where NaNs are skipped, the reducer
    numbered `counter` has that number.
    """

    reducer: int
    dtype: DType
    accumulator: DType
    divides: bool
    counter: int | None
    correction: float
    takes_root: bool


def accumulator_type(op: str, source: DType, result: DType) -> DType:
    """The type in which an op adds, and in which alpha and beta apply."""
    if not result.is_float:
        return source.sum_type
    # Rounding large integers to fp32 would lose the differences between them.
    has_wide_integers = op in VARIANCE_OPS and not source.is_float and source.itemsize >= 4
    return FP64 if has_wide_integers or FP64 in (source, result) else FP32


def plan_reducers(
    ops: Sequence[str],
    source: DType,
    result_types: Sequence[DType],
    *,
    correction: float,
    skips_nan: bool,
    is_empty: bool,
    has_fast_fp64: bool,
) -> tuple[list[Reducer], list[Result]]:
    """The reducers that the ops need, and each op's result.

    With `has_fast_fp64`, squares are summed in fp64 where that saves the work of scaling or centring them.
    """
    reducers: list[Reducer] = []

    def number_of(kind: str, mode: str, work: DType) -> int:
        reducer = Reducer(kind, mode, source, work, skips_nan, is_empty)
        if reducer not in reducers:
            reducers.append(reducer)
        return reducers.index(reducer)

    results = []
    for op, dtype in zip(ops, result_types, strict=True):
        definition = DEFINITIONS[op]
        kind, takes_root = definition.kind, definition.takes_root
        work = accumulator = accumulator_type(op, source, dtype)
        needs_range = op == "norm2" and not work.holds_powers_of(source, 2)
        if has_fast_fp64 and (needs_range or kind == "moments"):
            work = FP64
        if needs_range and not work.holds_powers_of(source, 2):
            kind, takes_root = "anchored", False  # it takes the root before it scales back
        reducer = number_of(kind, definition.mode, work)
        counter = number_of("sum", "count", accumulator) if definition.divides and skips_nan else None
        own_correction = correction if op in VARIANCE_OPS else 0
        results.append(
            Result(reducer, dtype, accumulator, definition.divides, counter, own_correction, takes_root)
        )
    return reducers, results
