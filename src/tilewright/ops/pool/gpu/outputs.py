"""Triton helpers that address and store a pooling's results.

A target is a pair of pointers, to the values and to the indices. `out_strides` has the strides of the values,
and then those of the indices if they differ.
"""

import triton
import triton.language as tl

from tilewright.ops.pool.gpu.windows import offset

# The fields of `Strides`, by position.
DEPTH = tl.constexpr(2)
HEIGHT = tl.constexpr(3)
WIDTH = tl.constexpr(4)


@triton.jit
def advance(target: tl.tuple, step: tl.tensor) -> tl.tuple:
    """The target, moved by the same number of elements in both arrays."""
    return target[0] + step, target[1] + step


@triton.jit
def advance_along(
    target: tl.tuple, out_strides: tl.tuple, AXIS: tl.constexpr, count: tl.constexpr
) -> tl.tuple:
    """The target, moved by `count` strides along one of the five axes."""
    y_step = out_strides[0][AXIS] * count
    index_step = out_strides[len(out_strides) - 1][AXIS] * count
    return target[0] + y_step, target[1] + index_step


@triton.jit
def result_pointers(
    results: tl.tuple, out_strides: tl.tuple, coords: tl.tuple, in_vector: tl.tensor, VECTOR: tl.constexpr
) -> tl.tuple:
    """The target of the vector at `coords`, whose channel counts vectors."""
    n, c, d, h, w = coords
    y_offset = offset(n, c, d, h, w, out_strides[0]) * VECTOR + in_vector
    index_offset = offset(n, c, d, h, w, out_strides[len(out_strides) - 1]) * VECTOR + in_vector
    return results[0] + y_offset, results[1] + index_offset


@triton.jit
def store(target: tl.tuple, result: tl.tuple, mask: tl.tensor) -> None:
    for field in tl.static_range(len(result)):
        tl.store(target[field], result[field].to(target[field].dtype.element_ty), mask)
