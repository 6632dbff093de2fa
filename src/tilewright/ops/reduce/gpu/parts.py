"""Triton helpers that every reduction kernel shares: partial results, and the epilogue.

A partial result, or part, is a tuple of one of three forms:

- (value,);
- (value, position), with indices;
- (anchor, sum), if the reducer is anchored. The anchor is near the largest element so far, and keeps the sum
  in range. logsumexp sums exp(x - anchor). norm2 sums (x / anchor)^2, and its anchors are powers of two, so
  that dividing by them is exact.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import (
    decode,
    encode,
    floor_power_of_two,
    mean,
    raise_to,
    reciprocal_of_power_of_two,
    type_named,
)
from tilewright.backends.gpu.lanes import as_constexpr, unstack
from tilewright.backends.gpu.ranking import best_along, best_in_order, best_value, best_value_along
from tilewright.ops.reduce.gpu.arguments import Epilogue


@triton.jit
def as_part(value: tl.tensor, position: tl.tensor, REDUCER: tl.constexpr) -> tl.tuple:
    """Elements as partial results, for a reducer that is not anchored."""
    if REDUCER.prepare == "abs":
        value = tl.abs(value)
    elif REDUCER.prepare == "square":
        value = value * value
    if REDUCER.index_type != "":
        part = (value, tl.broadcast_to(position.to(type_named(REDUCER.index_type)), value.shape))
    else:
        part = (value,)
    return part


@triton.jit
def empty_part(like: tl.tensor, WORK: tl.constexpr, REDUCER: tl.constexpr) -> tl.tuple:
    """Partial results of no elements, in the shape of `like`."""
    if REDUCER.anchored:
        part = (
            tl.full(like.shape, REDUCER.anchors[0], type_named(WORK)),
            tl.zeros(like.shape, type_named(WORK)),
        )
    else:
        part = as_part(
            tl.full(like.shape, REDUCER.neutral, type_named(WORK)), tl.zeros(like.shape, tl.int32), REDUCER
        )
    return part


@triton.jit
def _term(value: tl.tensor, anchor: tl.tensor, REDUCER: tl.constexpr) -> tl.tensor:
    """The term that a value adds to a sum with this anchor.

    Given an earlier anchor as the value, it is the factor that rescales that anchor's sum.
    """
    if REDUCER.op == "logsumexp":
        term = tl.exp(value - anchor)
    else:
        ratio = value * reciprocal_of_power_of_two(anchor)
        term = ratio * ratio
    return term


@triton.jit
def add_anchored(part: tl.tuple, blocks: tl.tuple, AXIS: tl.constexpr, REDUCER: tl.constexpr) -> tl.tuple:
    """Add blocks of elements to an anchored sum, under one new anchor. AXIS, unless None, is reduced too."""
    largest = blocks[0] if REDUCER.op == "logsumexp" else tl.abs(blocks[0])
    for i in tl.static_range(1, len(blocks)):
        largest = tl.maximum(largest, blocks[i] if REDUCER.op == "logsumexp" else tl.abs(blocks[i]))
    if AXIS is not None:
        largest = tl.max(largest, AXIS, keep_dims=True)
    anchor = tl.minimum(tl.maximum(largest, part[0]), tl.full((), REDUCER.anchors[1], largest.dtype))
    if REDUCER.op == "norm2":
        anchor = floor_power_of_two(anchor)
    terms = _term(blocks[0], anchor, REDUCER)
    for i in tl.static_range(1, len(blocks)):
        terms += _term(blocks[i], anchor, REDUCER)
    if AXIS is not None:
        terms = tl.sum(terms, AXIS, keep_dims=True)
    return anchor, part[1] * _term(part[0], anchor, REDUCER) + terms


@triton.jit
def best_of_vector(values: tl.tensor, at: tl.tensor, REDUCER: tl.constexpr) -> tl.tuple:
    """The winning (value, position) of each lane's vector. `at` is the vector's number within its row."""
    elements = unstack(values, values.shape[1])
    zero = tl.zeros(at.shape, tl.int32)
    best = as_part(elements[0], zero, REDUCER)
    for i in tl.static_range(1, len(elements)):
        best = merge(best, as_part(elements[i], zero + i, REDUCER), REDUCER)
    return best[0], best[1] + at.to(best[1].dtype) * len(elements)


@triton.jit
def as_total(part: tl.tuple, REDUCER: tl.constexpr) -> tl.tuple:
    """A block's partial result in the type of the total."""
    if len(part) == 1:
        result = (part[0].to(type_named(REDUCER.total)),)
    else:
        result = part
    return result


@triton.jit
def merge(a: tl.tuple, b: tl.tuple, REDUCER: tl.constexpr) -> tl.tuple:
    """Merge two partial results. All of b's elements must come after all of a's."""
    if REDUCER.anchored:
        a_leads = a[0] >= b[0]
        anchor = tl.maximum(a[0], b[0])
        rescaled = tl.where(a_leads, b[1], a[1]) * _term(tl.minimum(a[0], b[0]), anchor, REDUCER)
        part = (anchor, tl.where(a_leads, a[1], b[1]) + rescaled)
    elif REDUCER.combine == "add":
        part = (a[0] + b[0],)
    elif REDUCER.combine == "mul":
        part = (a[0] * b[0],)
    elif REDUCER.index_type != "":
        part = best_in_order(a, b, as_constexpr(REDUCER.ranking))
    else:
        part = (best_value(a[0], b[0], as_constexpr(REDUCER.ranking)),)
    return part


@triton.jit
def _product(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * b


@triton.jit
def merge_along(part: tl.tuple, AXIS: tl.constexpr, REDUCER: tl.constexpr) -> tl.tuple:
    """Merge partial results along an axis, which is kept with length 1."""
    if part[0].shape[AXIS] == 1:
        merged = part
    elif REDUCER.anchored:
        anchor = tl.max(part[0], AXIS, keep_dims=True)
        merged = (anchor, tl.sum(part[1] * _term(part[0], anchor, REDUCER), AXIS, keep_dims=True))
    elif REDUCER.combine == "add":
        merged = (tl.sum(part[0], AXIS, keep_dims=True),)
    elif REDUCER.combine == "mul":
        merged = (tl.reduce(part[0], AXIS, _product, keep_dims=True),)
    elif REDUCER.index_type != "":
        merged = best_along(part[0], part[1], AXIS, as_constexpr(REDUCER.ranking))
    else:
        merged = (best_value_along(part[0], AXIS, as_constexpr(REDUCER.ranking)),)
    return merged


@triton.jit
def finish(part: tl.tuple, at: tl.tensor, mask: tl.tensor, epilogue: Epilogue, REDUCER: tl.constexpr) -> None:
    """The epilogue: turn totals into results, and store them at the offsets `at`."""
    if REDUCER.has_values:
        value = part[0].to(type_named(REDUCER.result.work))
        if REDUCER.op == "avg":
            value = mean(value, epilogue.terms, as_constexpr(REDUCER.result))
        elif REDUCER.op == "norm2" and REDUCER.anchored:
            value *= raise_to(part[1], 0.5)
        elif REDUCER.op == "norm2":
            value = raise_to(value, 0.5)
        elif REDUCER.op == "logsumexp":
            value += tl.log(part[1])
        if REDUCER.has_alpha:
            value *= epilogue.alpha
        if REDUCER.has_beta:
            value += epilogue.beta * decode(tl.load(epilogue.y + at, mask), as_constexpr(REDUCER.result))
            tl.debug_barrier()  # threads that share an output must all load it before one stores it
        tl.store(epilogue.y + at, encode(value, as_constexpr(REDUCER.result)), mask)
    if REDUCER.index_type != "":
        tl.store(epilogue.indices + at, part[1].to(epilogue.indices.dtype.element_ty), mask)
