"""Minima, maxima and the largest magnitudes, with or without their positions."""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import type_named
from tilewright.backends.gpu.lanes import as_constexpr
from tilewright.backends.gpu.ranking import best_along, best_in_order, best_value, best_value_along


@triton.jit
def as_part(value: tl.tensor, position: tl.tensor, REDUCER: tl.constexpr) -> tl.tuple:
    if REDUCER.mode == "absmax":
        value = tl.abs(value)
    if REDUCER.index_type != "":
        part = (value, tl.broadcast_to(position.to(type_named(REDUCER.index_type)), value.shape))
    else:
        part = (value,)
    return part


@triton.jit
def merge(a: tl.tuple, b: tl.tuple, REDUCER: tl.constexpr) -> tl.tuple:
    if REDUCER.index_type != "":
        part = best_in_order(a, b, as_constexpr(REDUCER.ranking))
    else:
        part = (best_value(a[0], b[0], as_constexpr(REDUCER.ranking)),)
    return part


@triton.jit
def merge_along(part: tl.tuple, AXIS: tl.constexpr, REDUCER: tl.constexpr) -> tl.tuple:
    if REDUCER.index_type != "":
        merged = best_along(part[0], part[1], AXIS, as_constexpr(REDUCER.ranking))
    else:
        merged = (best_value_along(part[0], AXIS, as_constexpr(REDUCER.ranking)),)
    return merged


@triton.jit
def total(part: tl.tuple, REDUCER: tl.constexpr) -> tl.tensor:
    return part[0]
