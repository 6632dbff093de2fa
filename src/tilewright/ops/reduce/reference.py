"""Reductions in plain NumPy, in 64 bits. It checks the kernels and shares no index logic with them."""

from __future__ import annotations

import numpy as np

from tilewright.backends.cpu.threads import thread_map
from tilewright.core.dtypes import FP64, DType
from tilewright.core.op import Expected
from tilewright.ops.reduce.definitions import RANKING_OPS, TRUTH_OPS, VARIANCE_OPS, accumulator_type
from tilewright.ops.reduce.problem import ReduceProblem

_BLOCK_ELEMENTS = 1 << 20  # rows are reduced a block at a time, which bounds the temporaries
_MAX_ROUNDINGS = 64  # the error allowed to a sum of any length, since kernels add in blocks

# Each row's result, and an extra: its index for min and max, else the magnitude that bounds its error.
RowResults = tuple[np.ndarray, np.ndarray]


def _extreme(problem: ReduceProblem, op: str, rows: np.ndarray) -> RowResults:
    dtype = problem.input.dtype
    if problem.count == 0:
        identity = {"min": dtype.highest, "max": dtype.lowest, "absmax": 0}[op]
        return np.full(len(rows), identity, rows.dtype), np.zeros(len(rows), np.int64)
    rows = np.abs(rows) if op == "absmax" else rows
    if problem.propagate_nan:
        index = rows.argmin(1) if op == "min" else rows.argmax(1)
    else:
        best = (np.fmin if op == "min" else np.fmax).reduce(rows, 1, keepdims=True)
        index = (rows == best).argmax(1)
    return rows[np.arange(len(rows)), index], index


def _logsumexp(rows: np.ndarray) -> RowResults:
    shift = np.max(rows, 1, where=np.isfinite(rows), initial=-np.inf)
    shift = np.where(np.isfinite(shift), shift, 0)
    values = shift + np.log(np.exp(rows - shift[:, None]).sum(1))
    return values, np.abs(values) + np.abs(shift) + 8


def _norm2(rows: np.ndarray) -> RowResults:
    exponents = np.frexp(np.max(np.abs(rows), 1, where=np.isfinite(rows), initial=0))[1]
    norms = np.ldexp(np.sqrt(np.square(np.ldexp(rows, -exponents[:, None])).sum(1)), exponents)
    return norms, norms


def _variance(problem: ReduceProblem, op: str, rows: np.ndarray, present: np.ndarray) -> RowResults:
    count = present.sum(1)
    deviations = rows
    for _ in range(2):  # the second round removes the first mean's rounding error
        deviations = np.where(present, deviations - (deviations.sum(1) / count)[:, None], 0)
    has_variance = count > max(0, problem.correction)
    variance = np.where(has_variance, np.square(deviations).sum(1) / (count - problem.correction), np.nan)
    values = np.sqrt(variance) if op == "std" else variance
    # Kernels measure a few elements from the first of them, which may be an outlier. In fp64, more do so.
    return values, values * min(problem.count, 256 if FP64 in problem.result_types else 16)


def _accumulate(problem: ReduceProblem, op: str, rows: np.ndarray) -> RowResults:
    present = np.broadcast_to(True, rows.shape)
    count: int | np.ndarray = problem.count
    if not problem.propagate_nan:
        present = ~np.isnan(rows)
        count = present.sum(1)
        rows = np.where(present, rows, {"prod": 1, "all": 1, "logsumexp": -np.inf}.get(op, 0))
    if op in TRUTH_OPS:
        holds = (rows != 0).any(1) if op == "any" else (rows != 0).all(1)
        return holds, holds
    if op in VARIANCE_OPS:
        return _variance(problem, op, rows, present)
    if op == "logsumexp":
        return _logsumexp(rows)
    if op == "norm2":
        return _norm2(rows)
    if op == "prod":
        product = rows.prod(1)
        return product, np.abs(product) * max(1, problem.count / _MAX_ROUNDINGS)
    terms = rows
    if op == "norm1":
        terms = np.abs(rows)
    elif op == "sum_square":
        terms = rows * rows
    total, magnitude = terms.sum(1), np.abs(terms).sum(1)
    if op == "avg" and rows.dtype.kind != "f":
        divisor = total.dtype.type(problem.count)  # NumPy divides uint64 by int64 as floats
        return (total - np.fmod(total, divisor)) // divisor, magnitude
    return (total / count, magnitude / count) if op == "avg" else (total, magnitude)


def _reduce_rows(problem: ReduceProblem, op: str, result: DType, x: np.ndarray) -> RowResults:
    is_ranking = op in RANKING_OPS
    outputs = problem.output.size
    computed_in = problem.input.dtype if is_ranking or op in TRUTH_OPS else result
    work = np.float64 if computed_in.is_float else problem.input.dtype.sum_type.numpy
    kept = [axis for axis in range(x.ndim) if axis not in problem.axes]
    rows = x.transpose(*kept, *problem.axes).reshape(outputs, problem.count)
    step = max(1, _BLOCK_ELEMENTS // max(1, problem.count))

    def reduce_block(first: int) -> RowResults:
        with np.errstate(all="ignore"):
            block = rows[first : first + step].astype(work, order="C")
            return _extreme(problem, op, block) if is_ranking else _accumulate(problem, op, block)

    blocks = thread_map(reduce_block, range(0, max(1, outputs), step))
    values, extras = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
    return values, extras


def _scaled(
    problem: ReduceProblem,
    op: str,
    name: str,
    values: np.ndarray,
    extras: np.ndarray,
    prior: np.ndarray | None,
) -> Expected:
    """alpha * values + beta * prior, with the error that a kernel may make."""
    result = problem.outputs[name]
    label = "value" if name == "y" else name
    is_ranking = op in RANKING_OPS
    work = np.float64 if result.dtype.is_float else np.int64
    values = values.astype(work)  # integers wrap, so their sign does not matter from here on
    scaled = values * problem.alpha
    beta_term = np.zeros_like(scaled) if prior is None else prior.reshape(-1).astype(work) * problem.beta
    scaled = (scaled if prior is None else scaled + beta_term).reshape(result.shape)
    unchanged = is_ranking and problem.alpha == 1 and prior is None and result.dtype is problem.input.dtype
    if unchanged or not result.dtype.is_float:
        return Expected(label, result.dtype.cast(scaled), signed_zeros=problem.indexed)
    accumulator = accumulator_type(op, problem.input.dtype, result.dtype)
    unit, tiny = (2.0**-52, 2.0**-1022) if accumulator is FP64 else (2.0**-24, 2.0**-126)
    if op == "std":  # its square may underflow
        tiny **= 0.5
    roundings = 4 + (0 if is_ranking else min(problem.count, _MAX_ROUNDINGS))
    magnitude = np.abs(values) if is_ranking else extras
    error = roundings * unit * (abs(problem.alpha) * magnitude + np.abs(beta_term))
    return Expected(label, scaled, (error + tiny).reshape(result.shape))


def reference(problem: ReduceProblem, x: np.ndarray, y: np.ndarray | None = None) -> tuple[Expected, ...]:
    """The expected outputs. `y` is what the result held before, for a call with beta."""
    expected = []
    for op, result, name in zip(problem.ops, problem.result_types, problem.outputs.names, strict=False):
        values, extras = _reduce_rows(problem, op, result, x)
        if problem.has_values:
            with np.errstate(all="ignore"):
                expected.append(_scaled(problem, op, name, values, extras, y))
    if problem.indexed:
        view = problem.outputs["indices"]
        expected.append(Expected("index", extras.astype(view.dtype.numpy).reshape(view.shape)))
    return tuple(expected)
