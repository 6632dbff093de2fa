"""Reductions in plain NumPy, in 64 bits. It checks the kernels and shares no index logic with them."""

from __future__ import annotations

import numpy as np

from tilewright.backends.cpu.threads import thread_map
from tilewright.core.dtypes import FP64
from tilewright.core.op import Expected
from tilewright.ops.reduce.problem import RANKING_OPS, ReduceProblem

_BLOCK_ELEMENTS = 1 << 20  # rows are reduced a block at a time, which bounds the temporaries
_MAX_ROUNDINGS = 64  # of a sum in blocks, whatever its length

# Values, then indices or what a rounding error is proportional to.
Pair = tuple[np.ndarray, np.ndarray]


def _extreme(problem: ReduceProblem, rows: np.ndarray) -> Pair:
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


def _logsumexp(rows: np.ndarray) -> Pair:
    shift = np.max(rows, 1, where=np.isfinite(rows), initial=-np.inf)
    shift = np.where(np.isfinite(shift), shift, 0)
    values = shift + np.log(np.exp(rows - shift[:, None]).sum(1))
    return values, np.abs(values) + np.abs(shift) + 8


def _norm2(rows: np.ndarray) -> Pair:
    exponents = np.frexp(np.max(np.abs(rows), 1, where=np.isfinite(rows), initial=0))[1]
    norms = np.ldexp(np.sqrt(np.square(np.ldexp(rows, -exponents[:, None])).sum(1)), exponents)
    return norms, norms


def _accumulate(problem: ReduceProblem, rows: np.ndarray) -> Pair:
    op, count = problem.op, problem.count
    if op == "logsumexp":
        return _logsumexp(rows)
    if op == "norm2":
        return _norm2(rows)
    if op == "prod":
        product = rows.prod(1)
        return product, np.abs(product) * max(1, count / _MAX_ROUNDINGS)
    terms = np.abs(rows) if op == "norm1" else rows * rows if op == "sum_square" else rows
    total, magnitude = terms.sum(1), np.abs(terms).sum(1)
    if op == "avg" and not problem.accumulator.is_float:
        return (total - np.fmod(total, count)) // count, magnitude
    return (total / count, magnitude / count) if op == "avg" else (total, magnitude)


def _reduce_rows(problem: ReduceProblem, x: np.ndarray) -> Pair:
    ranks, outputs = problem.op in RANKING_OPS, problem.output.size
    work = np.float64 if (problem.input.dtype if ranks else problem.accumulator).is_float else np.int64
    kept = [axis for axis in range(x.ndim) if axis not in problem.axes]
    rows = x.transpose(*kept, *problem.axes).reshape(outputs, problem.count)
    step = max(1, _BLOCK_ELEMENTS // max(1, problem.count))

    def reduce_block(first: int) -> Pair:
        with np.errstate(all="ignore"):
            block = rows[first : first + step].astype(work, order="C")
            return _extreme(problem, block) if ranks else _accumulate(problem, block)

    blocks = thread_map(reduce_block, range(0, max(1, outputs), step))
    values, extras = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
    return values, extras


def _scaled(
    problem: ReduceProblem, values: np.ndarray, extras: np.ndarray, prior: np.ndarray | None
) -> Expected:
    result, ranks = problem.output, problem.op in RANKING_OPS
    work = np.float64 if result.dtype.is_float else np.int64
    values = values.astype(work)
    scaled = values * problem.alpha
    blend = np.zeros_like(scaled) if prior is None else prior.reshape(-1).astype(work) * problem.beta
    scaled = (scaled if prior is None else scaled + blend).reshape(result.shape)
    unchanged = ranks and problem.alpha == 1 and prior is None and result.dtype is problem.input.dtype
    if unchanged or not result.dtype.is_float:
        return Expected("value", result.dtype.cast(scaled), signed_zeros=problem.indexed)
    unit, tiny = (2.0**-52, 2.0**-1022) if problem.accumulator is FP64 else (2.0**-24, 2.0**-126)
    roundings = 4 + (0 if ranks else min(problem.count, _MAX_ROUNDINGS))
    error = roundings * unit * (abs(problem.alpha) * (np.abs(values) if ranks else extras) + np.abs(blend))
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
