"""Reductions in plain NumPy, in 64 bits. It checks the kernels and shares no index logic with them."""

from __future__ import annotations

import numpy as np

from tilewright.backends.cpu.threads import thread_map
from tilewright.core.dtypes import FP64
from tilewright.core.op import Expected
from tilewright.ops.reduce.problem import RANKING_OPS, ReduceProblem

_BLOCK_ELEMENTS = 1 << 20  # rows are reduced a block at a time, which bounds the temporaries
_MAX_ROUNDINGS = 64  # the error allowed to a sum of any length, since kernels add in blocks

# Each row's result, and an extra: its index for min and max, else the magnitude that bounds its error.
RowResults = tuple[np.ndarray, np.ndarray]


def _extreme(problem: ReduceProblem, rows: np.ndarray) -> RowResults:
    dtype = problem.input.dtype
    if problem.count == 0:
        identity = {"min": dtype.highest, "max": dtype.lowest, "absmax": 0}[problem.op]
        return np.full(len(rows), identity, rows.dtype), np.zeros(len(rows), np.int64)
    rows = np.abs(rows) if problem.op == "absmax" else rows
    if problem.propagate_nan:
        index = rows.argmin(1) if problem.op == "min" else rows.argmax(1)
    else:
        best = (np.fmin if problem.op == "min" else np.fmax).reduce(rows, 1, keepdims=True)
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


def _accumulate(problem: ReduceProblem, rows: np.ndarray) -> RowResults:
    op, count = problem.op, problem.count
    if op == "logsumexp":
        return _logsumexp(rows)
    if op == "norm2":
        return _norm2(rows)
    if op == "prod":
        product = rows.prod(1)
        return product, np.abs(product) * max(1, count / _MAX_ROUNDINGS)
    terms = rows
    if op == "norm1":
        terms = np.abs(rows)
    elif op == "sum_square":
        terms = rows * rows
    total, magnitude = terms.sum(1), np.abs(terms).sum(1)
    if op == "avg" and not problem.accumulator.is_float:
        return (total - np.fmod(total, count)) // count, magnitude
    return (total / count, magnitude / count) if op == "avg" else (total, magnitude)


def _reduce_rows(problem: ReduceProblem, x: np.ndarray) -> RowResults:
    is_ranking = problem.op in RANKING_OPS
    outputs = problem.output.size
    computed_in = problem.input.dtype if is_ranking else problem.accumulator
    work = np.float64 if computed_in.is_float else np.int64
    kept = [axis for axis in range(x.ndim) if axis not in problem.axes]
    rows = x.transpose(*kept, *problem.axes).reshape(outputs, problem.count)
    step = max(1, _BLOCK_ELEMENTS // max(1, problem.count))

    def reduce_block(first: int) -> RowResults:
        with np.errstate(all="ignore"):
            block = rows[first : first + step].astype(work, order="C")
            return _extreme(problem, block) if is_ranking else _accumulate(problem, block)

    blocks = thread_map(reduce_block, range(0, max(1, outputs), step))
    values, extras = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
    return values, extras


def _scaled(
    problem: ReduceProblem, values: np.ndarray, extras: np.ndarray, prior: np.ndarray | None
) -> Expected:
    """alpha * values + beta * prior, with the error that a kernel may make."""
    result = problem.output
    is_ranking = problem.op in RANKING_OPS
    work = np.float64 if result.dtype.is_float else np.int64
    values = values.astype(work)
    scaled = values * problem.alpha
    beta_term = np.zeros_like(scaled) if prior is None else prior.reshape(-1).astype(work) * problem.beta
    scaled = (scaled if prior is None else scaled + beta_term).reshape(result.shape)
    unchanged = is_ranking and problem.alpha == 1 and prior is None and result.dtype is problem.input.dtype
    if unchanged or not result.dtype.is_float:
        return Expected("value", result.dtype.cast(scaled), signed_zeros=problem.indexed)
    unit, tiny = (2.0**-52, 2.0**-1022) if problem.accumulator is FP64 else (2.0**-24, 2.0**-126)
    roundings = 4 + (0 if is_ranking else min(problem.count, _MAX_ROUNDINGS))
    magnitude = np.abs(values) if is_ranking else extras
    error = roundings * unit * (abs(problem.alpha) * magnitude + np.abs(beta_term))
    return Expected("value", scaled, (error + tiny).reshape(result.shape))


def reference(problem: ReduceProblem, x: np.ndarray, y: np.ndarray | None = None) -> tuple[Expected, ...]:
    """The expected outputs. `y` is what the result held before, for a call with beta."""
    values, extras = _reduce_rows(problem, x)
    expected = []
    if problem.has_values:
        with np.errstate(all="ignore"):
            expected.append(_scaled(problem, values, extras, y))
    if problem.indexed:
        view = problem.outputs["indices"]
        expected.append(Expected("index", extras.astype(view.dtype.numpy).reshape(view.shape)))
    return tuple(expected)
