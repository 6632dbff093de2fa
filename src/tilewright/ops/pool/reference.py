"""Pooling in plain NumPy, one tap at a time. It checks the kernels and shares no index logic with them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from tilewright.backends.cpu.threads import thread_map
from tilewright.core.dtypes import FP64
from tilewright.core.op import Expected
from tilewright.ops.pool.problem import Axis, PoolProblem

_BLOCK_ELEMENTS = 1 << 19  # planes are pooled a block at a time, which bounds the temporaries

Slices = tuple[slice, ...]
Taps = list[tuple[int, Slices, Slices]]


def _coordinates(axis: Axis, tap: int) -> np.ndarray:
    """Where this tap of each window lies."""
    return np.arange(axis.out) * axis.stride - axis.left + tap * axis.dilation


def _real_taps(problem: PoolProblem) -> Iterator[tuple[int, Slices, Slices]]:
    """Each tap's number, the outputs for which it lies in the image, and the inputs that it is there."""
    per_axis = []
    for axis in problem.axes:
        entries = []
        for tap in range(axis.window):
            at = _coordinates(axis, tap)
            (inside,) = np.nonzero((at >= 0) & (at < axis.size))
            if inside.size:
                first, last = inside[0], inside[-1]
                entries.append((tap, slice(first, last + 1), slice(at[first], at[last] + 1, axis.stride)))
        per_axis.append(entries)
    windows = [axis.window for axis in problem.axes]
    for entries in itertools.product(*per_axis):  # type: ignore[assignment]
        tap_at, outputs, inputs = zip(*entries, strict=True)
        yield int(np.ravel_multi_index(tap_at, windows)), outputs, inputs


def _divisors(problem: PoolProblem) -> np.ndarray:
    counts = []
    for axis in problem.axes:
        low, high = (-axis.left, axis.size + axis.right) if problem.count_include_pad else (0, axis.size)
        taps = (_coordinates(axis, tap) for tap in range(axis.window))
        counts.append(sum(((at >= low) & (at < high)).astype(np.int64) for at in taps))
    product = math.prod(np.ix_(*counts))
    return np.asarray(product if problem.divisor is None else np.full_like(product, problem.divisor))


def _average(problem: PoolProblem, x: np.ndarray, taps: Taps, divisors: np.ndarray) -> list[np.ndarray]:
    total = np.zeros((*divisors.shape, x.shape[-1]), x.dtype)
    divisors = np.where(divisors == 0, 1, divisors)[..., None]  # a count of 0 comes with a sum of 0
    for _, outputs, inputs in taps:
        total[outputs] += x[inputs]
    if not problem.input.dtype.is_float:
        return [(total - np.fmod(total, divisors)) // divisors]
    magnitude, sizes = np.zeros_like(total), np.abs(x)
    for _, outputs, inputs in taps:
        magnitude[outputs] += sizes[inputs]
    # Each addition may be off by one rounding, but long sums are blocked and their errors cancel.
    roundings = min(problem.taps, 4 * math.sqrt(problem.taps), 256) + 2
    unit = 2.0**-52 if problem.input.dtype is FP64 else 2.0**-24
    return [total / divisors, roundings * unit * magnitude / np.abs(divisors)]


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


def _positions(
    problem: PoolProblem, winner: np.ndarray, image: np.ndarray, channel: np.ndarray
) -> np.ndarray:
    if problem.index_mode == "window":
        return winner
    tap_at = np.unravel_index(np.maximum(winner, 0), [axis.window for axis in problem.axes])
    output_at: tuple[np.ndarray, ...] = np.indices(winner.shape, sparse=True)
    at = [
        output * axis.stride - axis.left + tap * axis.dilation
        for axis, tap, output in zip(problem.axes, tap_at, output_at, strict=False)
    ]
    shape: tuple[int, ...] = tuple(axis.size for axis in problem.axes)
    if problem.index_mode == "flat":
        at.insert(problem.channel_axis - 1, channel)
        at, shape = [image, *at], problem.input.shape
    return np.where(winner < 0, -1, np.ravel_multi_index(tuple(at), shape, mode="clip"))


def reference(problem: PoolProblem, x: np.ndarray) -> tuple[Expected, ...]:
    dtype, shape = problem.input.dtype, problem.outputs[0].shape
    inexact = problem.op == "avg" and dtype.is_float
    work = np.float64 if dtype.is_float else np.int64
    results = [np.empty(shape, np.float64 if inexact else dtype.numpy)]
    if inexact or problem.indexed:
        results.append(np.empty(shape, np.float64 if inexact else problem.outputs[1].dtype.numpy))
    taps = list(_real_taps(problem))
    divisors = _divisors(problem) if problem.op == "avg" else None

    def pool_block(planes: np.ndarray) -> None:
        image, channel = np.divmod(planes, problem.channels)
        block = np.moveaxis(x, problem.channel_axis, 1)[image, channel]
        with np.errstate(all="ignore"):
            block = np.moveaxis(block, 0, -1).astype(work, order="C")
            pooled = (
                _extreme(problem, block, taps)
                if divisors is None
                else _average(problem, block, taps, divisors)
            )
            if problem.indexed:
                pooled[1] = _positions(problem, pooled[1], image, channel)
            for result, values in zip(results, pooled, strict=False):
                planes_first = np.moveaxis(values, -1, 0).astype(result.dtype)
                np.moveaxis(result, problem.channel_axis, 1)[image, channel] = planes_first

    planes = np.arange(problem.batch * problem.channels)
    per_block = max(1, _BLOCK_ELEMENTS // math.prod(axis.size for axis in problem.axes))
    thread_map(pool_block, (planes[first : first + per_block] for first in range(0, planes.size, per_block)))
    if problem.indexed:
        return Expected("value", results[0], signed_zeros=True), Expected("index", results[1])
    return (Expected("value", results[0], results[1] if inexact else None),)
