"""A reduction's options, and the checked problem that they make with an input."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tilewright.core.arguments import INT64_MAX, as_choice, as_flag
from tilewright.core.axes import Run, as_axes, by_source, merge_runs
from tilewright.core.dtypes import (
    BOOL,
    FP32,
    FP64,
    INT64,
    DType,
    DTypeLike,
    as_dtype,
    as_index_dtype,
    require_computable,
)
from tilewright.core.errors import ArgumentError, ArgumentTypeError, show
from tilewright.core.op import Options
from tilewright.core.operands import Operands
from tilewright.core.problem import Problem
from tilewright.core.views import View, dense_strides

REDUCTIONS = ("sum", "prod", "min", "max", "absmax", "avg", "norm1", "norm2", "sum_square", "logsumexp")
RANKING_OPS = ("min", "max", "absmax")  # these pick one element, and so can give its index
_ALIASES = {"add": "sum", "mul": "prod", "mean": "avg"}
OP_NAMES = (*REDUCTIONS, *_ALIASES)


Axes = int | Sequence[int] | None


@dataclass(frozen=True, kw_only=True)
class ReduceOptions(Options):
    """The options of a reduction, which `tw.reduce` explains. Without `has_values` it gives only indices."""

    op: str
    axis: Axes = None
    keepdims: bool = False
    propagate_nan: bool = True
    return_indices: bool = False
    has_values: bool = True
    index_dtype: DTypeLike | None = None
    dtype: DTypeLike | None = None
    alpha: float = 1
    beta: float = 0
    has_out: bool = False


@dataclass(frozen=True)
class ReduceProblem(Problem):
    """A reduction of x into y, into indices, or into both."""

    op: str
    axes: tuple[int, ...]
    keepdims: bool
    propagate_nan: bool
    has_values: bool
    indexed: bool
    accumulator: DType
    alpha: float
    beta: float

    @property
    def count(self) -> int:
        """The number of terms of each output: the product of the reduced axes."""
        return math.prod(self.input.shape[axis] for axis in self.axes)

    @property
    def flops(self) -> int:
        return self.input.size

    @property
    def outputs_read(self) -> tuple[str, ...]:
        return ("y",) if self.beta else ()

    @property
    def signature(self) -> dict[str, Any]:
        types = {"dtype": self.input.dtype.name, "accumulator": self.accumulator.name}
        return {"op": self.op, **types, "kept": self.kept, "reduced": self.reduced, "indexed": self.indexed}

    @property
    def fill(self) -> str:
        return "factors" if self.op == "prod" else "ties"

    @cached_property
    def kept(self) -> tuple[Run, ...]:
        """The axes that are not reduced, merged into runs, fastest in the input first."""
        x = self.input
        axes = [axis for axis in range(len(x.shape)) if axis not in self.axes]
        steps = dense_strides([x.shape[axis] for axis in axes])
        if self.strided_outputs:  # only a global pooling's, which keeps its reduced axes
            steps = tuple(self.output.strides[axis] for axis in axes)
        runs = [Run(x.shape[axis], x.strides[axis], step) for axis, step in zip(axes, steps, strict=True)]
        return merge_runs(by_source(reversed(runs)))

    @cached_property
    def reduced(self) -> tuple[Run, ...]:
        """The reduced axes, merged into runs, fastest in the input first.

        With indices they stay in row-major order, so that a term's number is its index.
        """
        if self.count == 0:
            return ()
        runs = [Run(self.input.shape[axis], self.input.strides[axis]) for axis in reversed(self.axes)]
        return merge_runs(runs if self.indexed else by_source(runs))

    @property
    def by_columns(self) -> bool:
        """Whether neighbours in memory belong to different outputs."""
        if not self.kept:
            return False
        fastest = by_source([*self.reduced[:1], self.kept[0]])[0]
        return fastest is self.kept[0]

    @property
    def combine(self) -> str:
        """How two partial results merge: "add", "mul", "min", "max" or "logsumexp"."""
        if self.op in ("min", "max", "logsumexp"):
            return self.op
        return {"prod": "mul", "absmax": "max"}.get(self.op, "add")

    @property
    def prepare(self) -> str:
        """What is applied to each element first: "abs", "square", or "" for nothing."""
        return {"absmax": "abs", "norm1": "abs", "norm2": "square", "sum_square": "square"}.get(self.op, "")

    def needs_anchor(self, work: DType) -> bool:
        """Whether terms could overflow or underflow `work`, and so must be scaled by an anchor.

        An anchor is a running value near the largest element, like the running maximum of online softmax.
        """
        if self.op == "norm2":
            return not work.holds_powers_of(self.input.dtype, 2)
        return self.op == "logsumexp"

    @property
    def skips_nan(self) -> bool:
        ranks_floats = self.op in RANKING_OPS and self.input.dtype.is_float
        return ranks_floats and not self.propagate_nan and self.count > 0

    @property
    def neutral(self) -> float:
        """The input value that masked elements get, since it changes no result.

        Integer types have no such value for logsumexp, so its kernels mask after converting to floats.
        """
        dtype = self.input.dtype
        if self.skips_nan:
            return math.nan
        if self.op == "absmax":  # the lowest int64 is its own absolute value, modulo 2^64
            return dtype.lowest if dtype is INT64 and self.count else 0
        return {"prod": 1, "min": dtype.highest, "max": dtype.lowest}.get(self.op, 0)


def anchor_range(op: str, work: DType) -> tuple[float, float]:
    """The lowest and highest anchor. For logsumexp it is finite, and for norm2 its reciprocal is normal."""
    if op == "logsumexp":
        highest = float(np.finfo(work.numpy).max)
        return -highest, highest
    return 2.0 ** (1 - work.bias), 2.0 ** (work.bias - 1)


def _read_op(op: Any) -> str:
    if isinstance(op, str) and op == "amax":
        raise ArgumentError("op='amax' means max in NumPy and absmax in CK; use 'max' or 'absmax'")
    return _ALIASES.get(as_choice("op", op, OP_NAMES), op)


def _result_type(source: DType, name: str, dtype: Any) -> DType:
    op = _ALIASES.get(name, name)
    if dtype is not None:
        result = as_dtype("dtype", dtype)
    elif source.is_float or name in ("min", "max", "avg"):
        result = source
    else:
        result = FP64 if name == "mean" else INT64
    if source.is_float and not result.is_float:
        raise ArgumentTypeError(f"dtype={result} is not a float type, and x is {source}; use a float dtype")
    if not result.is_float and (op in ("norm2", "logsumexp") or (op == "avg" and source is BOOL)):
        raise ArgumentTypeError(
            f"op={name!r} of {source} input needs a float dtype; pass one, like dtype='fp32'"
        )
    return result


def _accumulator_type(source: DType, result: DType) -> DType:
    if not result.is_float:
        return INT64
    return FP64 if FP64 in (source, result) else FP32


def _read_scale(name: str, value: Any, result: DType) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{name}={show(value)} is not a real number; pass an int or a float")
    number: Any = value
    if isinstance(value, numbers.Rational) and not -INT64_MAX <= number <= INT64_MAX:
        raise ArgumentError(f"{name}={show(value)} does not fit in 64 bits; pass a float")
    if result.is_float:
        return float(number)
    if not (float(number).is_integer() and abs(number) <= INT64_MAX):
        raise ArgumentError(
            f"{name}={show(value)} is not whole, and the result is {result}; pass a float dtype"
        )
    return int(number)


def describe(inputs: Operands, options: ReduceOptions) -> ReduceProblem:
    """Check a call's options against its input."""
    x = inputs["x"]
    require_computable(x.dtype)
    name = options.op  # as the caller spelled it
    op = _read_op(name)
    axis = options.axis
    axes = tuple(sorted(as_axes("axis", range(len(x.shape)) if axis is None else axis, x.shape)))
    keepdims = as_flag("keepdims", options.keepdims)
    indexed = as_flag("return_indices", options.return_indices)
    result = _result_type(x.dtype, name, options.dtype)
    alpha, beta = _read_scale("alpha", options.alpha, result), _read_scale("beta", options.beta, result)
    if beta != 0 and not options.has_out:
        raise ArgumentError(f"beta={beta} scales what out holds, and there is no out; pass out, or beta=0")
    if indexed and op not in RANKING_OPS:
        raise ArgumentError(f"op={name!r} has no indices; use min, max or absmax, or ask for no indices")
    count = math.prod(x.shape[axis] for axis in axes)
    empty = f"axis={show(axis)} of shape {x.shape} is empty, so there is no"
    if count == 0 and indexed:
        raise ArgumentError(f"{empty} index; reduce over axes that have elements")
    if count == 0 and op == "avg" and not result.is_float:
        raise ArgumentError(f"{empty} integer average; pass a float dtype")

    shape = [1 if at in axes else extent for at, extent in enumerate(x.shape) if keepdims or at not in axes]
    index_type = as_index_dtype(options.index_dtype, count - 1 if indexed else 0)
    y = View.dense(shape, result) if options.has_values else None
    indices = View.dense(shape, index_type) if indexed else None
    return ReduceProblem(
        inputs=inputs,
        outputs=Operands(y=y, indices=indices),
        op=op,
        axes=axes,
        keepdims=keepdims,
        propagate_nan=as_flag("propagate_nan", options.propagate_nan),
        has_values=options.has_values,
        indexed=indexed,
        accumulator=_accumulator_type(x.dtype, result),
        alpha=alpha,
        beta=beta,
    )
