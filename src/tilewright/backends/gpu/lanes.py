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
