"""Triton helpers that every reduction kernel shares: partial results, and finishing one.

A partial result is a tuple: (value,), with indices (value, position), or under an anchored rule
(anchor, sum). The anchor is near the largest element. The sum is of exp(x - anchor) for logsumexp, and of
(x / anchor)^2 for norm2, whose anchors are powers of two and so change no digit.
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
def as_part(value: tl.tensor, position: tl.tensor, RULE: tl.constexpr) -> tl.tuple:
    """Elements as partial results, for a rule that is not anchored."""
    if RULE.prepare == "abs":
        value = tl.abs(value)
    elif RULE.prepare == "square":
        value = value * value
    if RULE.position != "":
        part = (value, tl.broadcast_to(position.to(type_named(RULE.position)), value.shape))
    else:
        part = (value,)
    return part


@triton.jit
def empty_part(like: tl.tensor, WORK: tl.constexpr, RULE: tl.constexpr) -> tl.tuple:
    """Partial results of no elements, in the shape of `like`."""
    if RULE.anchored:
        part = (
            tl.full(like.shape, RULE.anchors[0], type_named(WORK)),
            tl.zeros(like.shape, type_named(WORK)),
        )
    else:
        part = as_part(
            tl.full(like.shape, RULE.neutral, type_named(WORK)), tl.zeros(like.shape, tl.int32), RULE
        )
    return part


@triton.jit
def _term(value: tl.tensor, anchor: tl.tensor, RULE: tl.constexpr) -> tl.tensor:
    """What a value adds to a sum with this anchor. For an earlier anchor, that is its sum's weight."""
    if RULE.op == "logsumexp":
        term = tl.exp(value - anchor)
    else:
        ratio = value * reciprocal_of_power_of_two(anchor)
        term = ratio * ratio
    return term


@triton.jit
def add_anchored(part: tl.tuple, blocks: tl.tuple, AXIS: tl.constexpr, RULE: tl.constexpr) -> tl.tuple:
    """Take blocks into an anchored sum, along AXIS too unless it is None. They all share one anchor."""
    top = blocks[0] if RULE.op == "logsumexp" else tl.abs(blocks[0])
    for i in tl.static_range(1, len(blocks)):
        top = tl.maximum(top, blocks[i] if RULE.op == "logsumexp" else tl.abs(blocks[i]))
    if AXIS is not None:
        top = tl.max(top, AXIS, keep_dims=True)
    anchor = tl.minimum(tl.maximum(top, part[0]), tl.full((), RULE.anchors[1], top.dtype))
    if RULE.op == "norm2":
        anchor = floor_power_of_two(anchor)
    terms = _term(blocks[0], anchor, RULE)
    for i in tl.static_range(1, len(blocks)):
        terms += _term(blocks[i], anchor, RULE)
    if AXIS is not None:
        terms = tl.sum(terms, AXIS, keep_dims=True)
    return anchor, part[1] * _term(part[0], anchor, RULE) + terms


@triton.jit
def best_of_vector(values: tl.tensor, at: tl.tensor, RULE: tl.constexpr) -> tl.tuple:
    """The winner of each lane's vector, which is the row's vector number `at`, and its position."""
    elements, zero = unstack(values, values.shape[1]), tl.zeros(at.shape, tl.int32)
    best = as_part(elements[0], zero, RULE)
    for i in tl.static_range(1, len(elements)):
        best = merge(best, as_part(elements[i], zero + i, RULE), RULE)
    return best[0], best[1] + at.to(best[1].dtype) * len(elements)


@triton.jit
def widened(part: tl.tuple, RULE: tl.constexpr) -> tl.tuple:
    """A block's partial result in the type of the total."""
    if len(part) == 1:
        result = (part[0].to(type_named(RULE.total)),)
    else:
        result = part
    return result


@triton.jit
def merge(a: tl.tuple, b: tl.tuple, RULE: tl.constexpr) -> tl.tuple:
    """All of b's elements come after all of a's."""
    if RULE.anchored:
        a_leads, anchor = a[0] >= b[0], tl.maximum(a[0], b[0])
        behind = tl.where(a_leads, b[1], a[1]) * _term(tl.minimum(a[0], b[0]), anchor, RULE)
        part = (anchor, tl.where(a_leads, a[1], b[1]) + behind)
    elif RULE.combine == "add":
        part = (a[0] + b[0],)
    elif RULE.combine == "mul":
        part = (a[0] * b[0],)
    elif RULE.position != "":
        part = best_in_order(a, b, as_constexpr(RULE.ranking))
    else:
        part = (best_value(a[0], b[0], as_constexpr(RULE.ranking)),)
    return part


@triton.jit
def _product(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * b


@triton.jit
def merge_along(part: tl.tuple, AXIS: tl.constexpr, RULE: tl.constexpr) -> tl.tuple:
    """The axis is kept with length 1."""
    if part[0].shape[AXIS] == 1:
        merged = part
    elif RULE.anchored:
        anchor = tl.max(part[0], AXIS, keep_dims=True)
        merged = (anchor, tl.sum(part[1] * _term(part[0], anchor, RULE), AXIS, keep_dims=True))
    elif RULE.combine == "add":
        merged = (tl.sum(part[0], AXIS, keep_dims=True),)
    elif RULE.combine == "mul":
        merged = (tl.reduce(part[0], AXIS, _product, keep_dims=True),)
    elif RULE.position != "":
        merged = best_along(part[0], part[1], AXIS, as_constexpr(RULE.ranking))
    else:
        merged = (best_value_along(part[0], AXIS, as_constexpr(RULE.ranking)),)
    return merged


@triton.jit
def finish(part: tl.tuple, at: tl.tensor, ok: tl.tensor, epilogue: Epilogue, RULE: tl.constexpr) -> None:
    """Store whole results at these offsets."""
    if RULE.has_values:
        value = part[0].to(type_named(RULE.result.work))
        if RULE.op == "avg":
            value = mean(value, epilogue.terms, as_constexpr(RULE.result))
        elif RULE.op == "norm2" and RULE.anchored:
            value *= raise_to(part[1], 0.5)
        elif RULE.op == "norm2":
            value = raise_to(value, 0.5)
        elif RULE.op == "logsumexp":
            value += tl.log(part[1])
        if RULE.scales:
            value *= epilogue.alpha
        if RULE.blends:
            value += epilogue.beta * decode(tl.load(epilogue.y + at, ok), as_constexpr(RULE.result))
            tl.debug_barrier()  # several threads may hold one output, and none may see it already stored
        tl.store(epilogue.y + at, encode(value, as_constexpr(RULE.result)), ok)
    if RULE.position != "":
        tl.store(epilogue.indices + at, part[1].to(epilogue.indices.dtype.element_ty), ok)
