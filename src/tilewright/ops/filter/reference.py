"""The filters in plain NumPy, on a padded copy of the input."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from tilewright.core.dtypes import FP64, DType
from tilewright.core.op import Expected
from tilewright.ops.filter.arithmetic import saturated
from tilewright.ops.filter.problem import FilterProblem, Window, within_reach

_NUMPY_MODES = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}

Merge = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _padded(x: np.ndarray, axis: int, window: Window, cval: Any) -> np.ndarray:
    widths = (window.left, window.right)
    if window.mode != "constant":
        return x.take(np.pad(np.arange(x.shape[axis]), widths, _NUMPY_MODES[window.mode]), axis)  # type: ignore[call-overload]
    before, after = (
        np.full((*x.shape[:axis], width, *x.shape[axis + 1 :]), cval, x.dtype) for width in widths
    )
    return np.concatenate([before, x, after], axis)


def _along_first_axis(padded: np.ndarray, size: int, merge: Merge) -> np.ndarray:
    """Each window of `size` elements, from one run for each bit of that size."""
    count = len(padded) - size + 1
    parts, runs = [], padded
    for bit in range(size.bit_length()):
        if bit:
            runs = merge(runs[: -(1 << bit - 1)], runs[1 << bit - 1 :])
        if size >> bit & 1:
            parts.append(runs[size % (1 << bit) :][:count])
    return reduce(merge, parts)


def _filtered(problem: FilterProblem, x: np.ndarray, cval: Any, merge: Merge) -> np.ndarray:
    shape = x.shape
    for axis, window in enumerate(problem.windows):
        x = _padded(x, axis, window, cval)
        if problem.mask is None:
            x = np.moveaxis(_along_first_axis(np.moveaxis(x, axis, 0), window.size, merge), 0, axis)
            cval = cval * window.size if merge is np.add else cval
    if problem.mask is None:
        return x
    corners = np.argwhere(problem.footprint)
    return reduce(merge, (x[tuple(map(slice, corner, corner + shape))] for corner in corners))


def _to_integers(values: np.ndarray, dtype: DType) -> np.ndarray:
    """Values as an integer type holds them: cut off, and then wrapped."""
    if dtype.kind == "bool":
        return values != 0
    if values.dtype == object:
        return np.asarray(values % (1 << 64)).astype(np.uint64).astype(dtype.numpy)
    with np.errstate(invalid="ignore"):
        wide = values.astype(np.int64) if values.dtype.kind == "f" and dtype.itemsize < 8 else values
        return wide.astype(dtype.numpy)


def _numbers(x: np.ndarray, dtype: DType) -> np.ndarray:
    """The elements in a type that NumPy computes with."""
    if dtype.kind == "bool":
        return (x.view(np.uint8) != 0).view(np.uint8)
    if dtype.is_float:
        return x.astype(np.float64 if dtype is FP64 else np.float32)
    return x.astype(np.int8) if dtype.name == "int4" else x


def _extreme(problem: FilterProblem, x: np.ndarray, cval: float) -> Expected:
    source, target = problem.input.dtype, problem.output.dtype
    if source is target or saturated(cval, source) == cval:
        cval = saturated(cval, source)
    else:
        x = x.astype(np.float64)
    values = _filtered(within_reach(problem), x, cval, np.maximum if problem.op == "max" else np.minimum)
    return Expected("result", target.cast(values) if target.is_float else _to_integers(values, target))


def _mean(problem: FilterProblem, x: np.ndarray, cval: float) -> Expected:
    source, target, taps = problem.input.dtype, problem.output.dtype, problem.taps
    if target.is_float or source.is_float or saturated(cval, source) != cval:
        x = x.astype(np.float64)
        mean = _filtered(problem, x, cval, np.add) / taps
        if not target.is_float:
            return Expected("mean", _to_integers(np.rint(mean), target))
        scale = _filtered(problem, abs(x), abs(cval), np.add) / taps
        roundings = 2 + 2 * taps.bit_length() + max(problem.sizes, default=1) ** 0.5
        error = scale * roundings * 2.0 ** (-53 if FP64 in (source, target) else -24)
        # Other libraries keep running sums, whose error grows with the array.
        return Expected("mean", mean, error, peer_error=1e-6 * float(scale.max()))
    total = _filtered(problem, x.astype(object if source.itemsize == 8 else np.int64), int(cval), np.add)
    quotient, remainder = np.asarray(total // taps), total % taps
    nearest = np.where(2 * remainder + quotient % 2 > taps, quotient + 1, quotient)
    # SciPy cuts off the fraction after each axis.
    return Expected("mean", _to_integers(nearest, target), peer_error=len(problem.windows))


def reference(problem: FilterProblem, x: np.ndarray) -> tuple[Expected]:
    if x.size == 0:
        return (Expected("result", np.empty(x.shape, problem.output.dtype.numpy)),)
    cval = problem.cval if problem.reads_cval else 0
    with np.errstate(invalid="ignore", over="ignore"):
        return (
            (_mean if problem.op == "mean" else _extreme)(problem, _numbers(x, problem.input.dtype), cval),
        )
