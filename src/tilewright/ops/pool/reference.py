"""Pooling in plain NumPy, one tap at a time. It checks the kernels and shares no index logic with them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from tilewright.backends.cpu.threads import thread_map
from tilewright.core.dtypes import FP64
from tilewright.core.op import Expected
from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.problem import PoolProblem

_BLOCK_ELEMENTS = 1 << 19  # planes are pooled a block at a time, which bounds the temporaries

Slices = tuple[slice, ...]
Taps = list[tuple[int, Slices, Slices]]


def _starts(problem: PoolProblem, axis: Axis) -> np.ndarray:
    outputs = np.arange(axis.out)
    return outputs * axis.size // max(axis.out, 1) if problem.adaptive else outputs * axis.stride - axis.left


def _adaptive_lengths(problem: PoolProblem, axis: Axis) -> np.ndarray:
    return -(np.arange(1, axis.out + 1) * -axis.size // max(axis.out, 1)) - _starts(problem, axis)


def _taps_before(edge: int, starts: np.ndarray, axis: Axis) -> np.ndarray:
    return np.clip(-((starts - edge) // axis.dilation), 0, axis.window)


def _taps_along(problem: PoolProblem, axis: Axis) -> Iterator[tuple[int, slice, slice]]:
    starts = _starts(problem, axis)
    if problem.adaptive:  # the pattern of windows repeats
        repeats, lengths = math.gcd(axis.size, axis.out), _adaptive_lengths(problem, axis)
        for first in range(axis.out // repeats):
            outputs = slice(first, None, axis.out // repeats)
            for tap in range(lengths[first]):
                yield tap, outputs, slice(starts[first] + tap, None, axis.size // repeats)
        return
    taps: Iterable[int] = range(axis.window)
    if axis.window > 2 * axis.size:  # most of them are padding, and there may be billions
        ends = (_taps_before(edge, starts, axis).tolist() for edge in (0, axis.size))
        taps = sorted({tap for first, end in set(zip(*ends, strict=True)) for tap in range(first, end)})
    for tap in taps:
        at = starts + tap * axis.dilation
        (inside,) = np.nonzero((at >= 0) & (at < axis.size))
        if inside.size:
            first, last = inside[0], inside[-1]
            yield tap, slice(first, last + 1), slice(at[first], at[last] + 1, axis.stride)


def real_taps(problem: PoolProblem) -> Iterator[tuple[int, Slices, Slices]]:
    """Each tap's number, the outputs for which it lies in the image, and the inputs that it is there."""
    windows = [axis.window for axis in problem.axes]
    for entries in itertools.product(*(_taps_along(problem, axis) for axis in problem.axes)):
        tap_at, outputs, inputs = zip(*entries, strict=True)
        yield int(np.ravel_multi_index(tap_at, windows)), outputs, inputs


def divisors_of(problem: PoolProblem) -> np.ndarray:
    """For each window of a plane, with a last axis for the planes. A count of 0 comes with a sum of 0."""
    counts = []
    for axis in problem.axes:
        low, high = (-axis.left, axis.size + axis.right) if problem.count_include_pad else (0, axis.size)
        starts = _starts(problem, axis)
        counted = _taps_before(high, starts, axis) - _taps_before(low, starts, axis)
        counts.append(_adaptive_lengths(problem, axis) if problem.adaptive else counted)
    product = np.maximum(math.prod(np.ix_(*counts)), 1)
    return (product if problem.divisor is None else np.full_like(product, problem.divisor))[..., None]


def sum_error(terms: int, in_fp64: bool) -> float:
    """Relative to the sum of magnitudes. Long sums are blocked, and their roundings cancel."""
    return (min(terms, 4 * math.sqrt(terms), 256) + 2) * (2.0**-52 if in_fp64 else 2.0**-24)


def _sums(problem: PoolProblem, x: np.ndarray, taps: Taps) -> np.ndarray:
    total = np.zeros((*(axis.out for axis in problem.axes), x.shape[-1]), x.dtype)
    for _, outputs, inputs in taps:
        total[outputs] += x[inputs]
    return total


def _average(problem: PoolProblem, x: np.ndarray, taps: Taps, divisors: np.ndarray) -> list[np.ndarray]:
    total = _sums(problem, x, taps)
    if not problem.input.dtype.is_float:
        return [(total - np.fmod(total, divisors)) // divisors]
    magnitude = _sums(problem, np.abs(x), taps) / np.abs(divisors)
    return [total / divisors, sum_error(problem.taps, problem.needs_fp64) * magnitude]


def _norm(problem: PoolProblem, x: np.ndarray, taps: Taps) -> list[np.ndarray]:
    p, in_fp64 = problem.power, problem.needs_fp64
    norm = _sums(problem, np.abs(x) ** p, taps) ** (1 / p)
    # A power may go through a logarithm, whose error grows with its size. A result may round via fp32.
    exponent = np.abs(np.log2(np.where(norm > 0, norm, 1))) + math.log2(problem.taps) / p + 2
    error = sum_error(problem.taps, in_fp64) / min(p, 1) + 2 * exponent * sum_error(1, in_fp64)
    return [norm, norm * (error + (problem.input.dtype is not FP64) * 2.0**-24)]


def _extreme(problem: PoolProblem, x: np.ndarray, taps: Taps) -> list[np.ndarray]:
    dtype, is_max = problem.input.dtype, problem.op == "max"
    shape = (*(axis.out for axis in problem.axes), x.shape[-1])
    best = np.full(shape, dtype.lowest if is_max else dtype.highest, x.dtype)
    if problem.propagate_nan and not problem.indexed:
        for _, outputs, inputs in taps:
            (np.maximum if is_max else np.minimum)(best[outputs], x[inputs], out=best[outputs])
        return [best]
    winner = np.full(shape, -1)
    for number, outputs, inputs in taps:
        old, new = best[outputs], x[inputs]
        wins = (winner[outputs] < 0) | (new > old if is_max else new < old)
        wins |= np.isnan(new) if problem.propagate_nan else np.isnan(old) & ~np.isnan(new)
        np.copyto(old, new, where=wins)
        np.copyto(winner[outputs], number, where=wins)
    return [best, winner]


def positions(problem: PoolProblem, winner: np.ndarray, image: np.ndarray, channel: np.ndarray) -> np.ndarray:
    """Taps' numbers as indices in the problem's mode. The planes lie along the last axis."""
    if problem.index_mode == "window":
        return winner
    # NumPy 2.4's unravel_index is wrong past 8,192 elements if the last axis has one.
    windows = [axis.window for axis in problem.axes]
    tap_at = [winner // math.prod(windows[at + 1 :]) % window for at, window in enumerate(windows)]
    output_at: tuple[np.ndarray, ...] = np.indices(winner.shape, sparse=True)
    at = [
        _starts(problem, axis)[output] + tap * axis.dilation
        for axis, tap, output in zip(problem.axes, tap_at, output_at, strict=False)
    ]
    shape: tuple[int, ...] = tuple(axis.size for axis in problem.axes)
    if problem.index_mode == "flat":
        at.insert(problem.channel_axis - 1, channel)
        at, shape = [image, *at], problem.input.shape
    return np.where(winner < 0, -1, np.ravel_multi_index(tuple(at), shape, mode="clip"))


def by_planes(
    problem: PoolProblem,
    function: Callable[..., Sequence[np.ndarray]],
    sources: Sequence[np.ndarray],
    results: Sequence[np.ndarray],
) -> None:
    """Fill the results with function(image, channel, *blocks), whose arrays have their planes last."""

    def work(planes: np.ndarray) -> None:
        image, channel = np.divmod(planes, problem.channels)
        blocks = (np.moveaxis(each, problem.channel_axis, 1)[image, channel] for each in sources)
        with np.errstate(all="ignore"):
            found = function(image, channel, *(np.moveaxis(block, 0, -1) for block in blocks))
            for result, values in zip(results, found, strict=False):
                planes_first = np.moveaxis(values, -1, 0).astype(result.dtype)
                np.moveaxis(result, problem.channel_axis, 1)[image, channel] = planes_first

    planes = np.arange(problem.batch * problem.channels)
    per_block = max(1, _BLOCK_ELEMENTS // math.prod(max(axis.size, axis.out) for axis in problem.axes))
    thread_map(work, (planes[first : first + per_block] for first in range(0, planes.size, per_block)))


def reference(problem: PoolProblem, x: np.ndarray) -> tuple[Expected, ...]:
    dtype, shape = problem.input.dtype, problem.outputs[0].shape
    inexact = problem.adds and dtype.is_float
    results = [np.empty(shape, np.float64 if inexact else dtype.numpy)]
    if inexact or problem.indexed:
        results.append(np.empty(shape, np.float64 if inexact else problem.outputs[1].dtype.numpy))
    taps = list(real_taps(problem))
    divisors = divisors_of(problem) if problem.op == "avg" else None

    def pool(image: np.ndarray, channel: np.ndarray, block: np.ndarray) -> list[np.ndarray]:
        block = block.astype(np.float64 if dtype.is_float else np.int64, order="C")
        if problem.adds:
            return (
                _norm(problem, block, taps) if divisors is None else _average(problem, block, taps, divisors)
            )
        pooled = _extreme(problem, block, taps)
        return [pooled[0], positions(problem, pooled[1], image, channel)] if problem.indexed else pooled

    by_planes(problem, pool, [x], results)
    if problem.indexed:
        return Expected("value", results[0], signed_zeros=True), Expected("index", results[1])
    return (Expected("value", results[0], results[1] if inexact else None),)
