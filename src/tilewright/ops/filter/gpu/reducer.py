"""Triton helpers for a filter's borders and arithmetic. REDUCER is a `GpuFilterReducer`."""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import decode, encode, mean, type_named
from tilewright.backends.gpu.lanes import as_constexpr, divide
from tilewright.core.program import Divider
from tilewright.ops.filter.gpu.arguments import FilterNumbers, GpuAxis


@triton.jit
def extended(position: tl.tensor, axis: GpuAxis) -> tl.tuple:
    """The element at a position of the extended axis, and whether `cval` stands there instead.

    The element exists for any position, so loads need no mask.
    """
    clamped = tl.minimum(tl.maximum(position, axis.lowest), axis.highest)
    _, phase = divide(clamped + axis.bias, axis.period)
    element = tl.where(phase < axis.extent, phase, axis.fold - phase)
    return element, (clamped != position) & (axis.is_constant != 0)


@triton.jit
def load_taps(
    pointers: tl.tensor, mask: tl.tensor, is_cval: tl.tensor, numbers: FilterNumbers, REDUCER: tl.constexpr
) -> tl.tensor:
    WORK: tl.constexpr = type_named(REDUCER.work)
    if REDUCER.takes_high_half:
        taps = (tl.load(pointers, mask) >> 32).to(WORK)
    else:
        taps = decode(tl.load(pointers, mask), as_constexpr(REDUCER.source))
    if REDUCER.reads_cval and WORK.is_floating():
        taps = tl.where(is_cval, numbers.cval.to(tl.float64, bitcast=True).to(WORK), taps)
    elif REDUCER.reads_cval:
        taps = tl.where(is_cval, numbers.cval.to(WORK), taps)
    return taps


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, tl.PropagateNan.ALL)


@triton.jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, tl.PropagateNan.ALL)


@triton.jit
def merge(a: tl.tensor, b: tl.tensor, REDUCER: tl.constexpr) -> tl.tensor:
    if REDUCER.op == "max":
        merged = tl.maximum(a, b, tl.PropagateNan.ALL)
    elif REDUCER.op == "min":
        merged = tl.minimum(a, b, tl.PropagateNan.ALL)
    else:
        merged = a + b
    return merged


@triton.jit
def slide(taps: tl.tuple, SIZE: tl.constexpr, REDUCER: tl.constexpr) -> tl.tuple:
    """Each window of SIZE taps, in the manner of van Herk, Gil and Werman.

    The taps form blocks of SIZE. A window is a suffix of one block and a prefix of the next.
    """
    COUNT: tl.constexpr = len(taps) - SIZE + 1
    windows = ()
    for start in tl.static_range(0, COUNT, SIZE):
        suffixes = (taps[start + SIZE - 1],)
        for i in tl.static_range(1, SIZE):
            suffixes = (merge(taps[start + SIZE - 1 - i], suffixes[0], REDUCER),) + suffixes
        windows = windows + (suffixes[0],)
        for i in tl.static_range(1, min(SIZE, COUNT - start)):
            if i == 1:
                prefix = taps[start + SIZE]
            else:
                prefix = merge(prefix, taps[start + SIZE + i - 1], REDUCER)
            windows = windows + (merge(suffixes[i], prefix, REDUCER),)
    return windows


@triton.jit
def _round_to_even(value: tl.tensor) -> tl.tensor:
    """Adding a power of two, past which floats have no fraction, rounds a smaller one."""
    limit = tl.full(value.shape, 2.0**value.dtype.fp_mantissa_width, value.dtype)
    signed = tl.where(value < 0, -limit, limit)
    return tl.where(tl.abs(value) < limit, (value + signed) - signed, value)


@triton.jit
def _short_quotient(total: tl.tensor, taps: Divider, BIAS: tl.constexpr) -> tl.tensor:
    """An int32 sum over `taps`, with ties to even."""
    count = taps.value.to(tl.int32)
    quotient, remainder = divide(total + (BIAS * count + (count >> 1)), taps)
    return tl.where(remainder == 0, quotient & (count | -2), quotient) - BIAS


@triton.jit
def _long_quotient(total: tl.tensor, high: tl.tensor, taps: Divider) -> tl.tensor:
    """A sum over `taps`, with ties to even. `total` is the sum modulo 2^64; `high` adds high halves."""
    count = taps.value.to(tl.int64)
    upper = high // count
    upper = tl.where(high < upper * count, upper - 1, upper)  # round down, and not toward zero
    rest = (total - ((upper * count) << 32)).to(tl.uint64)
    lower = (rest // count.to(tl.uint64)).to(tl.int64)
    quotient = (upper << 32) + lower
    remainder = rest.to(tl.int64) - lower * count
    return tl.where(2 * remainder + (quotient & 1) > count, quotient + 1, quotient)


@triton.jit
def store_windows(
    pointers: tl.tensor, mask: tl.tensor, value: tl.tensor, numbers: FilterNumbers, REDUCER: tl.constexpr
) -> None:
    """Finish whole windows, and store them. A float is cut to an integer, which then wraps."""
    TARGET: tl.constexpr = as_constexpr(REDUCER.target.dtype)
    QUOTIENT: tl.constexpr = type_named(REDUCER.quotient)
    if REDUCER.epilogue == "wide_mean":
        value = _long_quotient(value, tl.load(pointers, mask, 0).to(tl.int64), numbers.taps)
    elif REDUCER.epilogue == "mean":
        if QUOTIENT.is_floating():
            value = mean(value.to(QUOTIENT), numbers.taps.value, as_constexpr(REDUCER.target))
            if not TARGET.is_float:
                value = _round_to_even(value)
        elif QUOTIENT.is_int32():
            value = _short_quotient(value, numbers.taps, as_constexpr(REDUCER.bias))
        else:
            value = _long_quotient(value, value >> 32, numbers.taps)
    if TARGET.is_float and value.dtype.is_int():
        value = value.to(tl.float64 if TARGET.itemsize == 8 or value.dtype.int_bitwidth == 64 else tl.float32)
    elif value.dtype.is_floating() and TARGET.kind == "int" and TARGET.name != "uint64":
        value = value.to(tl.int32 if TARGET.itemsize < 4 else tl.int64)
    tl.store(pointers, encode(value, as_constexpr(REDUCER.target)), mask)
