"""Pooling's gradient in plain NumPy. It checks the kernels and shares no index logic with them."""

from __future__ import annotations

import math

import numpy as np

from tilewright.core.integers import ceil_div
from tilewright.core.op import Expected
from tilewright.ops.pool.backward.problem import BackwardProblem
from tilewright.ops.pool.problem import PoolProblem
from tilewright.ops.pool.reference import along, by_planes, divisors_of, sum_error, tap_coordinates, unravel
from tilewright.ops.pool.reference_windows import reduce_with, starts_of, taps_within, windows_of_inputs

_SCALINGS = 8  # roundings that dividing by an axis's count at a time may add


def _relative_error(forward: PoolProblem) -> float:
    """A bound on a gradient's rounding error, relative to the sum of its terms' magnitudes."""
    terms = forward.taps
    if forward.adaptive:
        terms *= math.prod(ceil_div(axis.out, axis.size) + 1 for axis in forward.axes)
    error = sum_error(terms, forward.needs_fp64)
    if forward.adds:
        error += _SCALINGS * sum_error(0, forward.needs_fp64)
    return error


def _named_inputs(
    forward: PoolProblem, indices: np.ndarray, image: np.ndarray, channel: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """The coordinates that the indices name, and whether each is a real tap of its own window."""
    sizes = [axis.size for axis in forward.axes]
    if forward.index_mode == "window":
        coordinates, valid = tap_coordinates(forward, indices), indices < forward.taps
    elif forward.index_mode == "plane":
        coordinates, valid = unravel(indices, sizes), indices < math.prod(sizes)
    else:
        coordinates, valid = unravel(indices, forward.input.shape), indices < forward.input.size
        n, c, coordinates = forward.layout.split(coordinates, np.zeros_like(indices))
        valid &= (n == image) & (c == channel)
    valid &= indices >= 0
    for at, axis in enumerate(forward.axes):
        first, count = (along(each, at, forward) for each in taps_within(forward, axis, 0, axis.size))
        tap, between = np.divmod(
            coordinates[at] - along(starts_of(forward, axis), at, forward), axis.dilation
        )
        valid &= (between == 0) & (first <= tap) & (tap < first + count)
    return coordinates, valid


def reference(
    problem: BackwardProblem, dy: np.ndarray, indices: np.ndarray | None = None
) -> tuple[Expected, ...]:
    """The expected gradient, with a bound on each element's error."""
    forward = problem.forward
    relative_error = _relative_error(forward)
    values, error = np.empty((2, *problem.output.shape))

    def scatter(
        image: np.ndarray, channel: np.ndarray, block: np.ndarray, winners: np.ndarray
    ) -> list[np.ndarray]:
        coordinates, valid = _named_inputs(forward, winners.astype(np.int64), image, channel)
        shape = (*(axis.size for axis in forward.axes), image.size)
        planes = np.broadcast_to(np.arange(image.size), valid.shape)
        places = np.ravel_multi_index(tuple(each[valid] for each in (*coordinates, planes)), shape)
        shares = block.astype(np.float64)[valid]
        total, magnitude = (np.bincount(places, each, math.prod(shape)) for each in (shares, np.abs(shares)))
        return [total.reshape(shape), relative_error * magnitude.reshape(shape)]

    if indices is not None:
        by_planes(forward, scatter, [dy, indices], [values, error])
        return (Expected("gradient", values, error),)

    boxes = [windows_of_inputs(forward, axis) for axis in forward.axes]
    divisors = divisors_of(forward)

    def spread(image: np.ndarray, channel: np.ndarray, block: np.ndarray) -> list[np.ndarray]:
        shares = block.astype(np.float64, order="C") / divisors
        return [
            reduce_with(np.add, 0, shares, boxes),
            relative_error * reduce_with(np.add, 0, np.abs(shares), boxes),
        ]

    by_planes(forward, spread, [dy], [values, error])
    return (Expected("gradient", values, error),)
