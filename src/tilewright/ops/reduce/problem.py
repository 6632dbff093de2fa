"""A reduction's options, and the checked problem that they make with an input."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tilewright.core.arguments import INT64_MAX, as_choice, as_flag, is_sequence
from tilewright.core.axes import Run, as_axes, by_source, merge_runs
from tilewright.core.dtypes import BOOL, FP64, DType, DTypeLike, as_dtype, as_index_dtype, require_computable
from tilewright.core.errors import ArgumentError, ArgumentTypeError, show
from tilewright.core.op import Options
from tilewright.core.operands import Operands
from tilewright.core.problem import Problem
from tilewright.core.views import View, dense_strides
from tilewright.ops.reduce.definitions import (
    DEFINITIONS,
    RANKING_OPS,
    REDUCTIONS,
    TRUTH_OPS,
    VARIANCE_OPS,
    accumulator_type,
)

_ALIASES = {"add": "sum", "mul": "prod", "mean": "avg"}
OP_NAMES = (*REDUCTIONS, *_ALIASES)
# The outputs of a call with several ops. Each is named after its op.
NAMED_OUTPUTS = (*REDUCTIONS, "mean")

Axes = int | Sequence[int] | None


@dataclass(frozen=True, kw_only=True)
class ReduceOptions(Options):
    """The options of a reduction, which `tw.reduce` explains. Without `has_values` it gives only indices."""

    op: str | Sequence[str]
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
    correction: float = 0


@dataclass(frozen=True)
class ReduceProblem(Problem):
    """A reduction of x into y, into indices, or into both. With several ops, it has an output for each.

    `accumulator` is that of the first op.
    """

    ops: tuple[str, ...]
    axes: tuple[int, ...]
    keepdims: bool
    propagate_nan: bool
    has_values: bool
    indexed: bool
    accumulator: DType
    alpha: float
    beta: float
    correction: float

    @property
    def op(self) -> str:
        """The op's name. Several are joined with "+"."""
        return "+".join(self.ops)

    @property
    def result_types(self) -> tuple[DType, ...]:
        """The type of each op's values, also if only their indices are stored."""
        if not self.has_values:
            return (result_type(self.input.dtype, self.op, None),)
        return tuple(view.dtype for name, view in self.outputs.items() if name != "indices")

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
        return "factors" if "prod" in self.ops else "ties"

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
    def skips_nan(self) -> bool:
        return self.input.dtype.is_float and not self.propagate_nan and self.count > 0


def _output_name(name: str) -> str:
    """The output of an op among several. "mean" keeps its name, since of integers it differs from "avg"."""
    return name if name in NAMED_OUTPUTS else _ALIASES[name]


def _read_names(op: Any) -> list[str]:
    """The ops as the caller spelled them."""
    names = list(op) if is_sequence(op) else [op]
    if not names:
        raise ArgumentError(f"op={show(op)} is empty; name at least one op")
    seen = set()
    for name in names:
        if isinstance(name, str) and name == "amax":
            raise ArgumentError("op='amax' means max in NumPy and absmax in CK; use 'max' or 'absmax'")
        output = _output_name(as_choice("op", name, OP_NAMES))
        if output in seen:
            raise ArgumentError(f"op={show(op)} repeats {output!r}; name each op once")
        seen.add(output)
    return names


def _default_type(source: DType, name: str) -> DType:
    op = _ALIASES.get(name, name)
    if source.is_float and op not in TRUTH_OPS:
        return source
    if name == "mean":
        return FP64
    of_integers = DEFINITIONS[op].of_integers
    if of_integers == "sum":
        return source.sum_type
    return of_integers if isinstance(of_integers, DType) else source


def result_type(source: DType, name: str, dtype: Any) -> DType:
    """The type of an op's values, given the input's and the argument `dtype`."""
    op = _ALIASES.get(name, name)
    result = _default_type(source, name) if dtype is None else as_dtype("dtype", dtype)
    if result.is_float or op in TRUTH_OPS:
        return result
    if source.is_float:
        raise ArgumentTypeError(f"dtype={result} is not a float type, and x is {source}; use a float dtype")
    if DEFINITIONS[op].of_integers in ("needs_float", FP64) or (op == "avg" and source is BOOL):
        raise ArgumentTypeError(
            f"op={name!r} of {source} input needs a float dtype; pass one, like dtype='fp32'"
        )
    return result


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


def _read_correction(value: Any, ops: Sequence[str]) -> float:
    correction = _read_scale("correction", value, FP64)
    if not abs(correction) <= INT64_MAX:
        raise ArgumentError(f"correction={show(value)} is no number of elements; pass one like 0 or 1")
    if correction != 0 and not any(op in VARIANCE_OPS for op in ops):
        raise ArgumentError(f"correction={show(value)} applies only to 'var' and 'std'; leave it out")
    return correction


def _check_tuple(options: ReduceOptions, indexed: bool) -> None:
    """Refuse the options that only a single op takes."""
    scales = {name: _read_scale(name, getattr(options, name), FP64) for name in ("alpha", "beta")}
    for name, is_given in (
        ("return_indices", indexed),
        ("alpha", scales["alpha"] != 1),
        ("beta", scales["beta"] != 0),
    ):
        if is_given:
            raise ArgumentError(
                f"{name}={show(getattr(options, name))} needs a single op, and op={show(options.op)}; "
                "leave it out, or make one call for each op"
            )


def describe(inputs: Operands, options: ReduceOptions) -> ReduceProblem:
    """Check a call's options against its input."""
    x = inputs["x"]
    require_computable(x.dtype)
    names = _read_names(options.op)
    ops = tuple(_ALIASES.get(name, name) for name in names)
    axis = options.axis
    axes = tuple(sorted(as_axes("axis", range(len(x.shape)) if axis is None else axis, x.shape)))
    keepdims = as_flag("keepdims", options.keepdims)
    indexed = as_flag("return_indices", options.return_indices)
    if is_sequence(options.op):
        _check_tuple(options, indexed)
    types = [result_type(x.dtype, name, options.dtype) for name in names]
    alpha = _read_scale("alpha", options.alpha, types[0])
    beta = _read_scale("beta", options.beta, types[0])
    if beta != 0 and not options.has_out:
        raise ArgumentError(f"beta={beta} scales what out holds, and there is no out; pass out, or beta=0")
    if indexed and ops[0] not in RANKING_OPS:
        raise ArgumentError(f"op={names[0]!r} has no indices; use min, max or absmax, or ask for no indices")
    count = math.prod(x.shape[axis] for axis in axes)
    empty = f"axis={show(axis)} of shape {x.shape} is empty, so there is no"
    if count == 0 and indexed:
        raise ArgumentError(f"{empty} index; reduce over axes that have elements")
    if count == 0 and any(op == "avg" and not dtype.is_float for op, dtype in zip(ops, types, strict=True)):
        raise ArgumentError(f"{empty} integer average; pass a float dtype")

    shape = [1 if at in axes else extent for at, extent in enumerate(x.shape) if keepdims or at not in axes]
    index_type = as_index_dtype(options.index_dtype, count - 1 if indexed else 0)
    if len(ops) > 1:
        named = zip(names, types, strict=True)
        outputs = Operands({_output_name(name): View.dense(shape, dtype) for name, dtype in named})
    else:
        y = View.dense(shape, types[0]) if options.has_values else None
        outputs = Operands(y=y, indices=View.dense(shape, index_type) if indexed else None)
    return ReduceProblem(
        inputs=inputs,
        outputs=outputs,
        ops=ops,
        axes=axes,
        keepdims=keepdims,
        propagate_nan=as_flag("propagate_nan", options.propagate_nan),
        has_values=options.has_values,
        indexed=indexed,
        accumulator=accumulator_type(ops[0], x.dtype, types[0]),
        alpha=alpha,
        beta=beta,
        correction=_read_correction(options.correction, ops),
    )
