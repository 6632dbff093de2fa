"""Pooling in plain NumPy. It checks the kernels and shares no index logic with them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tilewright.backends.cpu.threads import thread_map
from tilewright.core.dtypes import FP64
from tilewright.core.op import Expected
from tilewright.ops.pool.problem import PoolProblem
from tilewright.ops.pool.reference_windows import (
    PartialArrays,
    Ranges,
    inputs_of_windows,
    reduce_boxes,
    reduce_with,
    starts_of,
    taps_within,
)

_BLOCK_ELEMENTS = 1 << 19  # planes are pooled a block at a time, which bounds the temporaries
_MIN_INT64 = -(2**63)


def unravel(numbers: np.ndarray, shape: Sequence[int]) -> list[np.ndarray]:
    """Row-major positions as coordinates. A position out of range wraps."""
    # NumPy 2.4's unravel_index is wrong past 8,192 elements if the last axis has one.
    return [numbers // math.prod(shape[at + 1 :]) % extent for at, extent in enumerate(shape)]


def along(values: np.ndarray, axis: int, problem: PoolProblem) -> np.ndarray:
    """One value for each output of a spatial axis, shaped to broadcast over a block."""
    return values.reshape(-1, *[1] * (len(problem.axes) - axis))


def divisors_of(problem: PoolProblem) -> np.ndarray:
    """An average's divisor for each window, shaped to broadcast over a block. It is 1 for no taps."""
    counts = []
    for axis in problem.axes:
        low, high = (-axis.left, axis.size + axis.right) if problem.count_include_pad else (0, axis.size)
        counts.append(taps_within(problem, axis, low, high)[1])
    product = np.maximum(math.prod(np.ix_(*counts)), 1)
    return (product if problem.divisor is None else np.full_like(product, problem.divisor))[..., None]


def sum_error(terms: int, in_fp64: bool) -> float:
    """A bound on a sum's rounding error, relative to the sum of magnitudes.

    It grows slowly, since kernels add long sums in blocks and their roundings partly cancel.
    """
    return (min(terms, 4 * math.sqrt(terms), 256) + 2) * (2.0**-52 if in_fp64 else 2.0**-24)


def _integer_average(problem: PoolProblem, total: np.ndarray, divisors: np.ndarray) -> np.ndarray:
    sizes = np.abs(divisors).astype(total.dtype)
    if problem.rounds_to_nearest:
        below, excess = np.divmod(total, sizes)
        is_tie = excess == sizes - excess
        quotient = below + np.where(is_tie, below % 2 == 1, excess > sizes - excess)
    else:
        quotient = (total - np.fmod(total, sizes)) // sizes
    return np.where(divisors < 0, -quotient, quotient)


def _average(
    problem: PoolProblem, x: np.ndarray, boxes: Sequence[Ranges], divisors: np.ndarray
) -> list[np.ndarray]:
    if problem.counts_nans:
        if problem.divisor is None:
            divisors = divisors - reduce_with(np.add, 0, np.isnan(x).astype(np.int64), boxes)
        x = np.where(np.isnan(x), 0, x)
    total = reduce_with(np.add, 0, x, boxes)
    if not problem.output.dtype.is_float:
        return [_integer_average(problem, total, divisors)]
    magnitude = reduce_with(np.add, 0, np.abs(x), boxes) / np.abs(divisors)
    error = sum_error(problem.taps, problem.needs_fp64)
    if problem.converts and problem.output.dtype is not FP64:  # the result may round via fp32
        error += 2.0**-24
    return [total / divisors, error * magnitude]


def _norm_of_high_power(magnitudes: np.ndarray, p: float, boxes: Sequence[Ranges]) -> np.ndarray:
    """A norm for p > 1. Powers could overflow, so each is relative to the largest magnitude so far."""

    def merge(a: PartialArrays, b: PartialArrays) -> PartialArrays:
        peak = np.maximum(a[0], b[0])
        first, second = (np.where(own == peak, total, total * (own / peak) ** p) for own, total in (a, b))
        return peak, first + second

    peak, total = reduce_boxes(merge, [0, 0], [magnitudes, np.ones_like(magnitudes)], boxes)
    return peak * total ** (1 / p)


def _norm_of_low_power(magnitudes: np.ndarray, p: float, boxes: Sequence[Ranges]) -> np.ndarray:
    """A norm for p <= 1. The root magnifies rounding errors, so a lone non-zero tap skips it."""
    total = reduce_with(np.add, 0, magnitudes**p, boxes)
    nonzero = reduce_with(np.add, 0, (magnitudes != 0).astype(np.int64), boxes)
    return np.where(nonzero == 1, reduce_with(np.maximum, 0, magnitudes, boxes), total ** (1 / p))


def _norm(problem: PoolProblem, x: np.ndarray, boxes: Sequence[Ranges]) -> list[np.ndarray]:
    p, in_fp64 = problem.power, problem.needs_fp64
    norm_of = _norm_of_high_power if p > 1 else _norm_of_low_power
    norm = norm_of(np.abs(x), p, boxes)
    # A power may go through a logarithm, whose error grows with its size.
    exponent = np.abs(np.log2(np.where(norm > 0, norm, 1))) + math.log2(problem.taps) / p + 2
    error = sum_error(problem.taps, in_fp64) / min(p, 1) + 2 * exponent * sum_error(1, in_fp64)
    if problem.input.dtype is not FP64:  # the result may round via fp32
        error += 2.0**-24
    return [norm, norm * error]


def _identity(problem: PoolProblem) -> float:
    return problem.input.dtype.lowest if problem.op == "max" else problem.input.dtype.highest


def _better(a: PartialArrays, b: PartialArrays) -> PartialArrays:
    """The higher score, and of equal scores the higher priority."""
    wins = (b[0] > a[0]) | ((b[0] == a[0]) & (b[1] > a[1]))
    return np.where(wins, b[0], a[0]), np.where(wins, b[1], a[1])


def _winners(problem: PoolProblem, x: np.ndarray, boxes: Sequence[Ranges]) -> tuple[np.ndarray, np.ndarray]:
    """Each window's max or min, and its row-major place in the plane: -1 if it has no real tap."""
    size = math.prod(x.shape[:-1])
    is_float = problem.input.dtype.is_float
    place = np.arange(size).reshape(*x.shape[:-1], 1)
    score = x.view(np.int64) ^ _MIN_INT64 if x.dtype == np.uint64 else x  # which keeps the order
    if problem.op == "min":
        score = -score if is_float else ~score  # negation would overflow the lowest integer
    priority = np.broadcast_to(-place, x.shape)  # the first tap wins a tie
    if is_float:
        # The last NaN beats every number. When skipped, NaNs lose to every number, and the first is best.
        nan_score, nan_priority = (
            (np.inf, size + place) if problem.propagate_nan else (-np.inf, -size - place)
        )
        score = np.where(np.isnan(x), nan_score, score)
        priority = np.where(np.isnan(x), nan_priority, priority)
    nothing = [-np.inf if is_float else _MIN_INT64, _MIN_INT64]
    best = reduce_boxes(_better, nothing, [score, priority], boxes)[1]
    places = np.where(best == _MIN_INT64, -1, np.abs(best) % size)
    values = x.reshape(size, -1)[places, np.arange(x.shape[-1])]
    return np.where(places < 0, _identity(problem), values), places


def _tap_numbers(problem: PoolProblem, places: np.ndarray) -> np.ndarray:
    """Places in the plane as the numbers of taps in their windows."""
    numbers = np.zeros_like(places)
    coordinates = unravel(places, [axis.size for axis in problem.axes])
    for at, axis in enumerate(problem.axes):
        tap = (coordinates[at] - along(starts_of(problem, axis), at, problem)) // axis.dilation
        numbers = numbers * axis.window + tap
    return np.where(places < 0, -1, numbers)


def tap_coordinates(problem: PoolProblem, numbers: np.ndarray) -> list[np.ndarray]:
    """Where the tap of this number lies for each window, along each spatial axis."""
    taps = unravel(numbers, [axis.window for axis in problem.axes])
    return [
        along(starts_of(problem, axis), at, problem) + taps[at] * axis.dilation
        for at, axis in enumerate(problem.axes)
    ]


def positions(problem: PoolProblem, winner: np.ndarray, image: np.ndarray, channel: np.ndarray) -> np.ndarray:
    """Taps' numbers as indices in the problem's mode. The planes lie along the last axis."""
    if problem.index_mode == "window":
        return winner
    at = tap_coordinates(problem, winner)
    shape: tuple[int, ...] = tuple(axis.size for axis in problem.axes)
    if problem.index_mode == "flat":
        at = problem.layout.join(image, channel, at)
        shape = problem.input.shape
    return np.where(winner < 0, -1, np.ravel_multi_index(tuple(at), shape, mode="clip"))


def by_planes(
    problem: PoolProblem,
    function: Callable[..., Sequence[np.ndarray]],
    sources: Sequence[np.ndarray],
    results: Sequence[np.ndarray],
) -> None:
    """Fill the results with function(image, channel, *blocks), whose arrays have their planes last."""

    def as_planes(array: np.ndarray) -> np.ndarray:
        return np.moveaxis(problem.layout.expanded(array), problem.channel_axis, 1)

    def work(planes: np.ndarray) -> None:
        image, channel = np.divmod(planes, problem.channels)
        blocks = (as_planes(each)[image, channel] for each in sources)
        with np.errstate(all="ignore"):
            found = function(image, channel, *(np.moveaxis(block, 0, -1) for block in blocks))
            for result, values in zip(results, found, strict=False):
                as_planes(result)[image, channel] = np.moveaxis(values, -1, 0).astype(result.dtype)

    planes = np.arange(problem.batch * problem.channels)
    per_block = max(1, _BLOCK_ELEMENTS // math.prod(max(axis.size, axis.out) for axis in problem.axes))
    thread_map(work, (planes[first : first + per_block] for first in range(0, planes.size, per_block)))


def reference(problem: PoolProblem, x: np.ndarray) -> tuple[Expected, ...]:
    """The expected values, and the indices if there are any."""
    dtype = problem.output.dtype
    shape = problem.output.shape
    inexact = problem.adds and dtype.is_float
    results = [np.empty(shape, np.float64 if inexact else dtype.numpy)]
    if inexact or problem.indexed:
        results.append(np.empty(shape, np.float64 if inexact else problem.outputs[1].dtype.numpy))
    boxes = [inputs_of_windows(problem, axis) for axis in problem.axes]
    divisors = divisors_of(problem) if problem.op == "avg" else None

    def pool(image: np.ndarray, channel: np.ndarray, block: np.ndarray) -> list[np.ndarray]:
        block = block.astype(np.float64 if dtype.is_float else problem.input.dtype.sum_type.numpy, order="C")
        if divisors is not None:
            return _average(problem, block, boxes, divisors)
        if problem.op == "lp":
            return _norm(problem, block, boxes)
        if problem.propagate_nan and not problem.indexed:
            ufunc = np.maximum if problem.op == "max" else np.minimum
            return [reduce_with(ufunc, _identity(problem), block, boxes)]
        values, places = _winners(problem, block, boxes)
        if not problem.indexed:
            return [values]
        return [values, positions(problem, _tap_numbers(problem, places), image, channel)]

    by_planes(problem, pool, [x], results)
    if problem.indexed:
        return Expected("value", results[0], signed_zeros=True), Expected("index", results[1])
    rounds = problem.op == "avg" and not problem.output.dtype.is_float  # libraries do that in different ways
    return (Expected("value", results[0], results[1] if inexact else None, peer_error=int(rounds)),)
