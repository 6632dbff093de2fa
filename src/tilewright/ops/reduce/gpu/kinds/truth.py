"""Whether any element, or every element, is not zero. A part holds 0 or 1."""

import triton
import triton.language as tl


@triton.jit
def as_part(value: tl.tensor, position: tl.tensor, REDUCER: tl.constexpr) -> tl.tuple:
    return (tl.where(value == 0, 0, 1),)


@triton.jit
def merge(a: tl.tuple, b: tl.tuple, REDUCER: tl.constexpr) -> tl.tuple:
    if REDUCER.mode == "any":
        holds = a[0] | b[0]
    else:
        holds = a[0] & b[0]
    return (holds,)


@triton.jit
def merge_along(part: tl.tuple, AXIS: tl.constexpr, REDUCER: tl.constexpr) -> tl.tuple:
    if REDUCER.mode == "any":
        holds = tl.max(part[0], AXIS, keep_dims=True)
    else:
        holds = tl.min(part[0], AXIS, keep_dims=True)
    return (holds,)


@triton.jit
def total(part: tl.tuple, REDUCER: tl.constexpr) -> tl.tensor:
    return part[0]
