"""Unpooling in plain NumPy."""

import numpy as np

from tilewright.core.op import Expected
from tilewright.ops.pool.unpool.problem import UnpoolProblem


def reference(problem: UnpoolProblem, values: np.ndarray, indices: np.ndarray) -> tuple[Expected, ...]:
    def as_groups(array: np.ndarray) -> np.ndarray:
        return array if problem.flat else np.moveaxis(problem.layout.expanded(array), problem.channel_axis, 1)

    result = np.zeros(problem.output.shape, values.dtype)
    group = np.arange(values.size) // max(problem.group_values, 1)
    named = as_groups(indices).reshape(-1).astype(np.int64)
    (valid,) = np.nonzero((named >= 0) & (named < problem.group_places))
    # The last value for a place wins, and `unique` finds the first, so the list is reversed.
    places, firsts = np.unique((group * problem.group_places + named)[valid][::-1], return_index=True)
    filled = np.zeros(result.size, values.dtype)
    filled[places] = as_groups(values).reshape(-1)[valid[::-1][firsts]]
    as_groups(result)[...] = filled.reshape(as_groups(result).shape)
    return (Expected("value", result, bitwise=True),)
