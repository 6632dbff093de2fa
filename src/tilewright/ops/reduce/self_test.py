"""The cases of CK's self-test, with data on which a wrong kernel gives a wrong result."""

from __future__ import annotations

import math

import numpy as np

from tilewright.core.dtypes import BF16, FP16, FP32, FP64, INT4, INT8, DType

Shape = tuple[int, ...]

_TYPED = [*((dtype, "avg") for dtype in (FP16, FP32, INT8, BF16, FP64, INT4)), (INT4, "max")]
# (shape, axes, type, op). The reduced axes are always the first ones.
CASES: list[tuple[Shape, Shape, DType, str]] = [
    *((shape, (0, 1, 2), dtype, op) for shape in ((3,) * 12, (16, 64, 32, 960)) for dtype, op in _TYPED),
    ((16, 64, 960), (0, 1), FP32, "avg"),
    ((16, 64, 32, 2, 960), (0, 1, 2, 3), FP32, "avg"),
]


def self_test_input(shape: Shape, axes: Shape, dtype: DType, op: str) -> np.ndarray:
    """The input for one case.

    Plain random integers would hide faults: every integer mean would be 0, and every maximum the same.
    """
    random = np.random.default_rng(0)
    count, outputs = math.prod(shape[: len(axes)]), math.prod(shape[len(axes) :])
    if dtype.is_float:  # means near 0 are exact enough to show one lost element
        x = random.integers(-5, 5, (count, outputs), np.int8, endpoint=True)
    elif op == "max":  # one element of each column has its maximum
        tops = random.integers(-5, 8, outputs, np.int8)
        x = tops - random.integers(1, 4, (count, outputs), np.int8)
        x[random.integers(0, count, outputs), np.arange(outputs)] = tops
    else:  # each mean is exactly whole, so losing any element moves it toward zero
        means = random.choice(np.array([-6, -5, -4, -3, -2, 2, 3, 4, 5, 6], np.int8), outputs)
        noise = random.integers(-1, 2, (count // 2, outputs), np.int8)
        x = means + np.concatenate([noise, np.zeros((count % 2, outputs), np.int8), -noise])
    return x.astype(dtype.numpy).reshape(shape)
