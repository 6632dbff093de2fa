"""Sums of elements, of their magnitudes or of their squares, and counts of those that are not NaN."""

import triton
import triton.language as tl


@triton.jit
def as_part(value: tl.tensor, position: tl.tensor, REDUCER: tl.constexpr) -> tl.tuple:
    if REDUCER.mode == "abs":
        value = tl.abs(value)
    elif REDUCER.mode == "square":
        value = value * value
    elif REDUCER.mode == "count":
        value = (value == value).to(value.dtype)
    return (value,)


@triton.jit
def merge(a: tl.tuple, b: tl.tuple, REDUCER: tl.constexpr) -> tl.tuple:
    return (a[0] + b[0],)


@triton.jit
def merge_along(part: tl.tuple, AXIS: tl.constexpr, REDUCER: tl.constexpr) -> tl.tuple:
    return (tl.sum(part[0], AXIS, keep_dims=True),)


@triton.jit
def total(part: tl.tuple, REDUCER: tl.constexpr) -> tl.tensor:
    return part[0]
