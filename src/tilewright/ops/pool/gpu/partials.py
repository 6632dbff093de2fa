"""Triton helpers that make, merge and finish the partial results of windows.

A partial result is a tuple: (value,), or with indices (value, tap), where `tap` is the winner's number
counted from the part's own first tap. For an anchored norm it is (m, s): the largest magnitude, and the sum
of (|x| / m)^p. For an average that skips NaNs it is (sum, count of NaNs). `doubling` may merge (key,).
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import encode, load, mean, nearest_quotient, raise_to, type_named
from tilewright.backends.gpu.lanes import as_constexpr, stack
from tilewright.backends.gpu.ranking import (
    best_along,
    best_in_any_order,
    best_in_order,
    best_in_pairs,
    best_value,
    best_value_along,
    is_neutral,
)
from tilewright.ops.pool.gpu.arguments import PoolParams
from tilewright.ops.pool.gpu.windows import counted_taps, first_tap, offset


@triton.jit
def as_part(value: tl.tensor, REDUCER: tl.constexpr) -> tl.tuple:
    """One tap as a partial result."""
    if REDUCER.anchored:
        part = (tl.abs(value), tl.full(value.shape, 1, value.dtype))
    elif REDUCER.power != 0:
        part = (raise_to(tl.abs(value), REDUCER.power),)
    elif REDUCER.counts_nans:
        part = (tl.where(value != value, 0, value), (value != value).to(tl.int32))
    elif REDUCER.adds and REDUCER.codec.work == "int32" and REDUCER.codec.sm > 0:
        # Hide the range from LLVM. It would add in 16 bits, and spend more on packing than on adding.
        part = (tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [value], tl.int32, True, 1),)
    elif REDUCER.index_kind != "":
        part = (value, tl.zeros(value.shape, tl.int16 if REDUCER.paired else tl.int32))
    else:
        part = (value,)
    return part


@triton.jit
def empty_part(like: tl.tensor, REDUCER: tl.constexpr) -> tl.tuple:
    """A partial result with no taps yet, in the shape of `like`."""
    return as_part(tl.full(like.shape, REDUCER.padding_value, type_named(REDUCER.codec.work)), REDUCER)


@triton.jit
def load_part(pointers: tl.tensor, mask: tl.tensor, REDUCER: tl.constexpr) -> tl.tuple:
    return as_part(load(pointers, mask, REDUCER.padding_value, as_constexpr(REDUCER.codec)), REDUCER)


@triton.jit
def _weight(magnitude: tl.tensor, largest: tl.tensor, REDUCER: tl.constexpr) -> tl.tensor:
    """(magnitude / largest)^p, which is 1 for two zeros or two infinities."""
    return tl.where(magnitude == largest, 1, raise_to(magnitude / largest, REDUCER.power))


@triton.jit
def merge(
    a: tl.tuple, b: tl.tuple, shift: tl.tensor, REDUCER: tl.constexpr, ORDERED: tl.constexpr
) -> tl.tuple:
    """The partial result of both. `b` starts `shift` taps after `a`; if ORDERED, after all of a's taps."""
    if REDUCER.anchored:
        a_is_larger = a[0] >= b[0]
        largest = tl.where(a_is_larger, a[0], b[0])
        other = tl.where(a_is_larger, b[0], a[0])
        other_sum = tl.where(a_is_larger, b[1], a[1]) * _weight(other, largest, REDUCER)
        part = (largest, tl.where(a_is_larger, a[1], b[1]) + other_sum)
    elif REDUCER.counts_nans:
        part = (a[0] + b[0], a[1] + b[1])
    elif REDUCER.adds:
        part = (a[0] + b[0],)
    elif REDUCER.keyed:
        part = (tl.maximum(a[0], b[0]),)
    elif REDUCER.index_kind == "":
        part = (best_value(a[0], b[0], as_constexpr(REDUCER.ranking)),)
    elif REDUCER.paired and REDUCER.ranking.paired_merge != "" and a[0].numel + b[0].numel > 2:
        part = best_in_pairs(a, b, shift, as_constexpr(REDUCER.ranking))
    elif ORDERED:
        part = best_in_order(a, (b[0], b[1] + shift), as_constexpr(REDUCER.ranking))
    else:
        part = best_in_any_order(a, (b[0], b[1] + shift), as_constexpr(REDUCER.ranking))
    return part


@triton.jit
def merge_along(part: tl.tuple, AXIS: tl.constexpr, REDUCER: tl.constexpr) -> tl.tuple:
    """Merge along an axis, which is kept with length 1. All taps must count from the window's first."""
    if REDUCER.anchored:
        largest = tl.max(part[0], AXIS, keep_dims=True)
        merged = (largest, tl.sum(part[1] * _weight(part[0], largest, REDUCER), AXIS, keep_dims=True))
    elif REDUCER.counts_nans:
        merged = (tl.sum(part[0], AXIS, keep_dims=True), tl.sum(part[1], AXIS, keep_dims=True))
    elif REDUCER.adds:
        merged = (tl.sum(part[0], AXIS, keep_dims=True),)
    elif REDUCER.index_kind == "":
        merged = (best_value_along(part[0], AXIS, as_constexpr(REDUCER.ranking)),)
    else:
        merged = best_along(part[0], part[1], AXIS, as_constexpr(REDUCER.ranking))
    return merged


@triton.jit
def merge_windows(
    parts: tl.tuple, PLAN: tl.constexpr, TAP_STEP: tl.constexpr, REDUCER: tl.constexpr
) -> tl.tuple:
    """The windows of a `MergePlan`, from its segments. A step along its axis adds TAP_STEP to a tap."""
    for i in tl.static_range(len(PLAN.shifts)):
        shift = tl.full((), PLAN.shifts[i] * TAP_STEP, tl.int32)
        parts = parts + (merge(parts[PLAN.earlier[i]], parts[PLAN.later[i]], shift, REDUCER, True),)
    windows = ()
    for i in tl.static_range(len(PLAN.results)):
        windows = windows + (parts[PLAN.results[i]],)
    return windows


@triton.jit
def stack_parts(parts: tl.tuple, FIRST: tl.constexpr, COUNT: tl.constexpr) -> tl.tuple:
    """COUNT parts, from FIRST on, as one part with their columns interleaved."""
    stacked = ()
    for field in tl.static_range(len(parts[0])):
        columns = ()
        for i in tl.static_range(FIRST, FIRST + COUNT):
            columns = columns + (parts[i][field],)
        stacked = stacked + (stack(columns),)
    return stacked


@triton.jit
def _average(part: tl.tuple, divisor: tl.tensor, is_count: tl.tensor, REDUCER: tl.constexpr) -> tl.tensor:
    """A window's sum over its divisor. If that `is_count` of the taps, the skipped NaNs leave it."""
    total = part[0].to(type_named(REDUCER.result.work))
    if REDUCER.counts_nans:
        divisor = tl.where(is_count, divisor - part[1], divisor)
    if REDUCER.rounds_to_nearest:
        value = nearest_quotient(total, divisor)
    else:
        value = mean(total, divisor, as_constexpr(REDUCER.result))
    if REDUCER.result.work == "fp64" and REDUCER.result.dtype.itemsize < 8:
        value = value.to(tl.float32)  # not every target converts fp64 to the small types
    return value


@triton.jit
def finish(part: tl.tuple, coords: tl.tuple, params: PoolParams, REDUCER: tl.constexpr) -> tl.tuple:
    """The epilogue: what to store for a whole window, as (value,) or (value, index)."""
    n, c, od, oh, ow = coords
    d, h, w = params.d, params.h, params.w
    first_d, count_d = counted_taps(od, d)
    first_h, count_h = counted_taps(oh, h)
    first_w, count_w = counted_taps(ow, w)
    count = count_d * count_h * count_w
    value = part[0]
    if REDUCER.anchored:
        value *= raise_to(part[1], 1 / REDUCER.power)
    elif REDUCER.power != 0:
        value = raise_to(value, 1 / REDUCER.power)
    elif REDUCER.adds:
        divisor = tl.where(params.divisor != 0, params.divisor, tl.maximum(count, 1))
        value = _average(part, divisor, params.divisor == 0, REDUCER)
    elif REDUCER.ranking.nan == "skip":
        value = tl.where(count > 0, value, tl.full(value.shape, REDUCER.ranking.identity, value.dtype))
    result = (encode(value, as_constexpr(REDUCER.result)),)
    if REDUCER.index_kind != "":
        # A padded tap can win only if no real one is better than padding; then the first real one does.
        first_real = (first_d * h.window + first_h) * w.window + first_w
        if REDUCER.index_kind == "tap":
            # This is -1 if any count is 0. Each axis has its own term, which a patch's outputs share.
            first_real |= ((count_d - 1) >> 31) | ((count_h - 1) >> 31) | ((count_w - 1) >> 31)
        index = part[1]
        if not REDUCER.keyed:  # keys rank padding below every real tap
            is_padding = is_neutral(part[0], as_constexpr(REDUCER.ranking))
            index = tl.where(is_padding, first_real.to(index.dtype), index)
        if REDUCER.index_kind == "position":
            # `row` and `slab` count from the window's first, so each term corrects the one before.
            index = index.to(tl.int32)
            row = (index.to(tl.uint32) // tl.cast(w.window, tl.uint32)).to(tl.int32)
            if REDUCER.rank == 3:
                slab = (row.to(tl.uint32) // tl.cast(h.window, tl.uint32)).to(tl.int32)
            else:
                slab = 0
            steps = params.index_steps
            step_d, step_h, step_w = d.dilation * steps.d, h.dilation * steps.h, w.dilation * steps.w
            corner = offset(n, c, first_tap(od, d), first_tap(oh, h), first_tap(ow, w), steps)
            index = corner + index * step_w + row * (step_h - w.window * step_w)
            index = tl.where(count > 0, index + slab * (step_d - h.window * step_h), -1)
        result = result + (index,)
    return result
