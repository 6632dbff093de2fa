"""A user's program on CuPy arrays. CuPy ships no types, so mypy checks this against cupy_stub/cupy.pyi."""

from typing import assert_type

import cupy

import tilewright as tw


def pooling(x: cupy.ndarray) -> None:
    assert_type(tw.avg_pool(x, 2), cupy.ndarray)
    assert_type(tw.max_pool(x, 2, return_indices=True), tuple[cupy.ndarray, cupy.ndarray])
    assert_type(tw.argmax(x), cupy.ndarray)
