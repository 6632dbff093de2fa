"""Sums that are scaled by an anchor to stay in range, like those of online softmax.

The anchor is near the largest element so far. logsumexp sums exp(x - anchor). A scaled norm sums
(x / anchor)^2, and its anchors are powers of two, so that dividing by them is exact.
"""

import math

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import (
    floor_power_of_two,
    raise_to,
    reciprocal_of_power_of_two,
    type_named,
)

_LOG2_E = tl.constexpr(math.log2(math.e))


@triton.jit
def _term(value: tl.tensor, anchor: tl.tensor, REDUCER: tl.constexpr) -> tl.tensor:
    """The term that a value adds to a sum with this anchor.

    Given an earlier anchor as the value, it is the factor that rescales that anchor's sum.
    """
    if REDUCER.mode == "exp" and value.dtype.is_fp32():
        term = tl.exp2((value - anchor) * _LOG2_E)  # `exp` spends three more instructions on subnormals
    elif REDUCER.mode == "exp":
        term = tl.exp(value - anchor)
    else:
        ratio = value * reciprocal_of_power_of_two(anchor)
        term = ratio * ratio
    return term


@triton.jit
def empty(like: tl.tensor, REDUCER: tl.constexpr) -> tl.tuple:
    WORK: tl.constexpr = type_named(REDUCER.total)
    return tl.full(like.shape, REDUCER.anchors[0], WORK), tl.zeros(like.shape, WORK)


@triton.jit
def add(
    part: tl.tuple, blocks: tl.tuple, present: tl.tuple, AXIS: tl.constexpr, REDUCER: tl.constexpr
) -> tl.tuple:
    largest = blocks[0] if REDUCER.mode == "exp" else tl.abs(blocks[0])
    for i in tl.static_range(1, len(blocks)):
        largest = tl.maximum(largest, blocks[i] if REDUCER.mode == "exp" else tl.abs(blocks[i]))
    if AXIS is not None:
        largest = tl.max(largest, AXIS, keep_dims=True)
    anchor = tl.minimum(tl.maximum(largest, part[0]), tl.full((), REDUCER.anchors[1], largest.dtype))
    if REDUCER.mode == "square":
        anchor = floor_power_of_two(anchor)
    terms = _term(blocks[0], anchor, REDUCER)
    for i in tl.static_range(1, len(blocks)):
        terms += _term(blocks[i], anchor, REDUCER)
    if AXIS is not None:
        terms = tl.sum(terms, AXIS, keep_dims=True)
    return anchor, part[1] * _term(part[0], anchor, REDUCER) + terms


@triton.jit
def merge(a: tl.tuple, b: tl.tuple, REDUCER: tl.constexpr) -> tl.tuple:
    a_leads = a[0] >= b[0]
    anchor = tl.maximum(a[0], b[0])
    rescaled = tl.where(a_leads, b[1], a[1]) * _term(tl.minimum(a[0], b[0]), anchor, REDUCER)
    return anchor, tl.where(a_leads, a[1], b[1]) + rescaled


@triton.jit
def merge_along(part: tl.tuple, AXIS: tl.constexpr, REDUCER: tl.constexpr) -> tl.tuple:
    anchor = tl.max(part[0], AXIS, keep_dims=True)
    return anchor, tl.sum(part[1] * _term(part[0], anchor, REDUCER), AXIS, keep_dims=True)


@triton.jit
def total(part: tl.tuple, REDUCER: tl.constexpr) -> tl.tensor:
    if REDUCER.mode == "exp":
        value = part[0] + tl.log(part[1])
    else:
        value = part[0] * raise_to(part[1], 0.5)
    return value
