"""Triton helpers for keys. A key ranks a narrow float and its place, so that a merge is one integer maximum.

From the top, it has the value as a signed integer, a code for the place, and a bit for the value's sign,
which zeros would otherwise lose. Of equal values the first wins, and of NaNs the last. Padding's code is 0.
"""

import triton
import triton.language as tl

from tilewright.ops.pool.gpu.reducer import KEY_PLACES

_PLACES = tl.constexpr(KEY_PLACES)
_INFINITY = tl.constexpr(0x7F800000)
_NAN = tl.constexpr(0x7FC00000)
_MAGNITUDE = tl.constexpr(0x7FFFFFFF)
_SIGN = tl.constexpr(-(1 << 31))


@triton.jit
def as_key(value: tl.tensor, is_real: tl.tensor, place: tl.tensor, REDUCER: tl.constexpr) -> tl.tensor:
    """The key of a value that has been widened to fp32."""
    bits = value.to(tl.int32, bitcast=True)
    if REDUCER.ranking.op == "min":
        bits ^= _SIGN
    # For a negative value, the exclusive or gives one less than its negated magnitude. That marks the sign.
    key = ((bits & _MAGNITUDE) ^ (bits >> 31)) + (2 * (_PLACES - place) - 1)
    return tl.where(is_real, tl.where(value != value, _NAN + 2 * place + 1, key), -_INFINITY)


@triton.jit
def from_key(key: tl.tensor, first: tl.tensor, REDUCER: tl.constexpr) -> tl.tuple:
    """A key's value, and its place counted from `first`. That is -1 for padding."""
    code = key & (2 * _PLACES - 1)
    rank = key - code
    bits = tl.abs(rank) | (~code << 31)
    if REDUCER.ranking.op == "min":
        bits ^= _SIGN
    place = tl.where(rank == _NAN, code >> 1, _PLACES - 1 - (code >> 1))
    return bits.to(tl.float32, bitcast=True), tl.where(code == 0, -1, place - first)
