"""Products."""

import triton
import triton.language as tl


@triton.jit
def _multiply(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * b


@triton.jit
def as_part(value: tl.tensor, position: tl.tensor, REDUCER: tl.constexpr) -> tl.tuple:
    return (value,)


@triton.jit
def merge(a: tl.tuple, b: tl.tuple, REDUCER: tl.constexpr) -> tl.tuple:
    return (a[0] * b[0],)


@triton.jit
def merge_along(part: tl.tuple, AXIS: tl.constexpr, REDUCER: tl.constexpr) -> tl.tuple:
    return (tl.reduce(part[0], AXIS, _multiply, keep_dims=True),)


@triton.jit
def total(part: tl.tuple, REDUCER: tl.constexpr) -> tl.tensor:
    return part[0]
