"""Triton helpers for index arithmetic and for regrouping the registers of a lane."""

from typing import Any

import triton
import triton.language as tl

from tilewright.core.program import Divider


@triton.constexpr_function
def as_constexpr(record: Any) -> Any:
    """Triton unwraps a constexpr's attributes. This wraps one again, so that it can be an argument."""
    return record


@triton.constexpr_function
def log2(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1


@triton.jit
def divide(number: tl.tensor, divider: Divider) -> tl.tuple:
    """The quotient and remainder of a non-negative number. 32-bit numbers need no division."""
    if number.dtype.is_int64():
        quotient = number // divider.value
    else:
        quotient = (tl.umulhi(number.to(tl.uint32) << 1, divider.magic) >> divider.shift).to(tl.int32)
    return quotient, number - quotient * divider.value.to(number.dtype)


@triton.jit
def unstack(block: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """Deal the columns of a [lanes, n] block out to COUNT blocks. No data moves while a lane holds a row."""
    parts = (block,)
    for level in tl.static_range(1, log2(COUNT) + 1):
        evens, odds = (), ()
        for i in tl.static_range(len(parts)):
            even, odd = tl.split(tl.reshape(parts[i], (block.shape[0], block.shape[1] >> level, 2)))
            evens, odds = evens + (even,), odds + (odd,)
        parts = evens + odds
    return parts


@triton.jit
def stack(columns: tl.tuple) -> tl.tensor:
    """The inverse of `unstack`, for a power of two of blocks."""
    parts = columns
    for level in tl.static_range(1, log2(len(columns)) + 1):
        joined = ()
        for i in tl.static_range(len(parts) // 2):
            pair = tl.join(parts[i], parts[i + len(parts) // 2])
            joined = joined + (tl.reshape(pair, (columns[0].shape[0], columns[0].shape[1] << level)),)
        parts = joined
    return parts[0]


@triton.jit
def offset_of(number: tl.tensor, digits: tl.tuple) -> tl.tensor:
    """The offset at which a counter stands. Its last digit takes all that is left."""
    offset = tl.zeros_like(number)
    for i in tl.static_range(len(digits) - 1):
        number, digit = divide(number, digits[i].divider)
        offset += digit * digits[i].step
    return offset + number * digits[len(digits) - 1].step


@triton.jit
def lane_grid(SLOW: tl.constexpr, FAST: tl.constexpr) -> tl.tuple:
    """The two coordinates of SLOW x FAST lanes, each as a column. Neighbouring threads differ in the second.

    Pointers must not have three axes: which of the outer two a warp then spans depends on Triton's version.
    """
    lane = tl.arange(0, SLOW * FAST)[:, None]
    return lane // FAST, lane % FAST


@triton.jit
def reshape_each(blocks: tl.tuple, SLOW: tl.constexpr, FAST: tl.constexpr) -> tl.tuple:
    """Blocks of [SLOW x FAST, vector] as [SLOW, FAST, vector]."""
    reshaped = ()
    for i in tl.static_range(len(blocks)):
        reshaped = reshaped + (tl.reshape(blocks[i], (SLOW, FAST, blocks[i].shape[1])),)
    return reshaped


@triton.jit
def relayout(blocks: tl.tuple) -> tl.tuple:
    """The same blocks, with one element per thread in turn. It needs more than one warp.

    A sum down the columns then stays within threads. Triton's own sum across warps would take
    microseconds, because its shared memory accesses all fall into the same banks.
    """
    dealt = ()
    for i in tl.static_range(len(blocks)):
        flat = tl.ravel(blocks[i])
        dealt = dealt + (tl.reshape(tl.gather(flat, tl.arange(0, flat.shape[0]), 0), blocks[i].shape),)
    return dealt


_PREFETCH = tl.constexpr(
    "{ .reg .pred p; .reg .b32 t; mov.u32 t, %tid.x; setp.eq.u32 p, t, 0; setp.gt.and.s32 p, $2, 0, p;"
    " @p cp.async.bulk.prefetch.L2.global [$1], $2; mov.u32 $0, 0; }"
)


@triton.jit
def prefetch_l2(x: tl.tensor, prefetch: tl.tuple) -> None:
    """Prefetch this program's part of the plan, if there is one."""
    if prefetch is not None:
        place = tl.program_id(0).to(tl.uint32).to(tl.uint64) * prefetch.rate
        first = (place >> 16).to(tl.uint32) + prefetch.lead
        end = tl.minimum(((place + prefetch.rate) >> 16).to(tl.uint32) + prefetch.lead, prefetch.end)
        start = ((x.to(tl.int64) + 15) & -16) + first.to(tl.int64) * 128
        tl.inline_asm_elementwise(_PREFETCH, "=r,l,r", [start, (end - first) * 128], tl.int32, False, 1)
