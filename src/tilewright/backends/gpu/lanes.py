"""Triton helpers for index arithmetic and for regrouping the registers of a lane."""

from typing import Any

import triton
import triton.language as tl

from tilewright.core.program import Divider


@triton.constexpr_function
def as_constexpr(record: Any) -> Any:
    """An attribute of a compile-time record, as a constexpr that can be passed to another function."""
    return record


@triton.constexpr_function
def log2(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1


@triton.jit
def divide(number: tl.tensor, divider: Divider) -> tl.tuple:
    """The quotient and remainder of a non-negative number. A 32-bit one takes a multiplication."""
    if number.dtype.is_int64():
        quotient = number // divider.value
    else:
        quotient = (tl.umulhi(number.to(tl.uint32) << 1, divider.magic) >> divider.shift).to(tl.int32)
    return quotient, number - quotient * divider.value.to(number.dtype)


@triton.jit
def unstack(block: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """Split a [lanes, n] block into COUNT blocks, where block i is `block[:, i::COUNT]`.

    No data moves between threads, as long as each row is in one thread.
    """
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
    """The inverse of `unstack`. The number of blocks is a power of two."""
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
    """The memory offset of a flat index. `digits` has each axis's extent and stride, fastest first.

    The slowest axis takes what is left of the index, so it needs no division.
    """
    offset = tl.zeros_like(number)
    for i in tl.static_range(len(digits) - 1):
        number, digit = divide(number, digits[i].divider)
        offset += digit * digits[i].step
    return offset + number * digits[len(digits) - 1].step


@triton.jit
def lane_grid(SLOW: tl.constexpr, FAST: tl.constexpr) -> tl.tuple:
    """The (slow, fast) coordinates of SLOW x FAST lanes, each of shape [lanes, 1].

    Neighbouring threads differ in the fast one. The lanes share one axis because, with two, the axis that a
    warp spans depends on Triton's version.
    """
    lane = tl.arange(0, SLOW * FAST)[:, None]
    return lane // FAST, lane % FAST


@triton.jit
def reshape_each(blocks: tl.tuple, SLOW: tl.constexpr, FAST: tl.constexpr) -> tl.tuple:
    """Reshape each block from [SLOW x FAST, vector] to [SLOW, FAST, vector]."""
    reshaped = ()
    for i in tl.static_range(len(blocks)):
        reshaped = reshaped + (tl.reshape(blocks[i], (SLOW, FAST, blocks[i].shape[1])),)
    return reshaped


@triton.jit
def relayout(blocks: tl.tuple) -> tl.tuple:
    """Pass blocks through shared memory, so that neighbouring threads hold neighbouring elements.

    It needs more than one warp. A sum down the columns then stays within threads. Triton's own sum
    across warps takes microseconds, because its shared memory accesses all fall into the same banks.
    """
    moved = ()
    for i in tl.static_range(len(blocks)):
        flat = tl.ravel(blocks[i])
        moved = moved + (tl.reshape(tl.gather(flat, tl.arange(0, flat.shape[0]), 0), blocks[i].shape),)
    return moved


# Thread 0 prefetches $2 bytes from the address $1, if $2 is positive.
_PREFETCH = tl.constexpr(
    "{ .reg .pred p; .reg .b32 t; mov.u32 t, %tid.x; setp.eq.u32 p, t, 0; setp.gt.and.s32 p, $2, 0, p;"
    " @p cp.async.bulk.prefetch.L2.global [$1], $2; mov.u32 $0, 0; }"
)


_PREFETCH_IN_EACH_THREAD = tl.constexpr(
    "{ .reg .pred p; setp.gt.s32 p, $2, 0; @p cp.async.bulk.prefetch.L2.global [$1], $2; mov.u32 $0, 0; }"
)


@triton.jit
def _prefetch_segment(
    x: tl.tensor, segment: tl.tensor, first: tl.tensor, end: tl.tensor, prefetch: tl.tuple, ASM: tl.constexpr
) -> None:
    """Prefetch those of the units from `first` up to `end` that lie in this segment."""
    length = prefetch.length.value
    low, high = tl.maximum(first - segment * length, 0), tl.minimum(end - segment * length, length)
    start = x.to(tl.int64) + (segment * prefetch.pitch + low) * 16
    tl.inline_asm_elementwise(ASM, "=r,l,r", [start, tl.maximum(high - low, 0) * 16], tl.int32, False, 1)


@triton.jit
def _prefetch_segments(x: tl.tensor, first: tl.tensor, end: tl.tensor, prefetch: tl.tuple) -> None:
    """Prefetch the 16-byte units from `first` up to `end` of an input with gaps."""
    WARPS: tl.constexpr = tl.extra.cuda.num_warps()
    first_segment, skipped = divide(first, prefetch.length)
    if skipped + (end - first) <= prefetch.length.value:
        _prefetch_segment(x, first_segment, first, end, prefetch, _PREFETCH)
    else:
        # A warp issues its threads' prefetches one by one, so neighbouring segments go to different warps.
        thread = tl.arange(0, 32 * WARPS)
        turn = thread % 32 * WARPS + thread // 32
        last_segment, _ = divide(end - 1, prefetch.length)
        for base in range(first_segment, last_segment + 1, 32 * WARPS):
            segment = tl.minimum(base + turn, last_segment + 1)
            _prefetch_segment(x, segment, first, end, prefetch, _PREFETCH_IN_EACH_THREAD)


@triton.jit
def prefetch_l2(x: tl.tensor, prefetch: tl.tuple) -> None:
    """Prefetch this program's share of the input into L2. `prefetch` comes from `plan_prefetch`."""
    if prefetch is not None:
        place = tl.program_id(0).to(tl.uint32).to(tl.uint64) * prefetch.rate
        first = (place >> 16).to(tl.uint32) + prefetch.lead
        end = tl.minimum(((place + prefetch.rate) >> 16).to(tl.uint32) + prefetch.lead, prefetch.end)
        if len(prefetch) > 3:  # a SegmentedPrefetch
            _prefetch_segments(x, first.to(tl.int32) * 8, end.to(tl.int32) * 8, prefetch)
        else:
            start = ((x.to(tl.int64) + 15) & -16) + first.to(tl.int64) * 128
            tl.inline_asm_elementwise(_PREFETCH, "=r,l,r", [start, (end - first) * 128], tl.int32, False, 1)
