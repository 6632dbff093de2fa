"""Pooling's gradient in plain NumPy. It scatters one tap at a time, where the kernels gather."""

from __future__ import annotations

import math

import numpy as np

from tilewright.core.integers import ceil_div
from tilewright.core.op import Expected
from tilewright.ops.pool.backward.problem import BackwardProblem
from tilewright.ops.pool.reference import by_planes, divisors_of, positions, real_taps, sum_error

_SCALINGS = 8  # roundings that dividing by an axis's count at a time may add


def reference(problem: BackwardProblem, dy: np.ndarray, *indices: np.ndarray) -> tuple[Expected, ...]:
    forward = problem.forward
    taps, sizes = list(real_taps(forward)), [axis.size for axis in forward.axes]
    divisors = divisors_of(forward) if forward.adds else 1
    terms = math.prod(
        a.window * (ceil_div(a.out, a.size) + 1 if forward.adaptive else 1) for a in forward.axes
    )
    unit = sum_error(terms, forward.needs_fp64) + _SCALINGS * forward.adds * sum_error(0, forward.needs_fp64)

    def scatter(
        image: np.ndarray, channel: np.ndarray, block: np.ndarray, *won: np.ndarray
    ) -> list[np.ndarray]:
        shares = block.astype(np.float64, order="C") / divisors
        total, magnitude = np.zeros((2, *sizes, image.size))
        for number, outputs, inputs in taps:
            share = shares[outputs]
            if won:
                named = positions(forward, np.broadcast_to(number, shares.shape), image, channel)
                share = np.where(won[0][outputs] == named[outputs], share, 0)
            total[inputs] += share
            magnitude[inputs] += np.abs(share)
        return [total, unit * magnitude]

    values, error = np.empty((2, *problem.outputs[0].shape))
    by_planes(forward, scatter, [dy, *indices], [values, error])
    return (Expected("gradient", values, error),)
