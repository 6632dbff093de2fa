"""Typed access to raw memory inside Numba kernels.

Type names are compile-time strings. Floats narrower than fp32 are converted with integer arithmetic,
which every processor has and LLVM vectorises.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic, overload

from tilewright.core.dtypes import BOOL, DTYPES, INT4, DType

Converter = Callable[[Any], Any]

inline = numba.njit(forceinline=True, error_model="numpy")


def _is_small_float(dtype: DType) -> bool:
    return dtype.is_float and dtype.itemsize < 4


def _storage(name: Any) -> Any:
    dtype = DTYPES[name.literal_value]
    if _is_small_float(dtype):
        return getattr(types, f"uint{8 * dtype.itemsize}")
    return numba.from_dtype(DTYPES[dtype.storage].numpy)


@intrinsic(prefer_literal=True)
def pointer(context: Any, address: Any, name: Any) -> Any:
    """The address as a pointer to stored elements. Any index works, negative ones too."""
    result = types.CPointer(_storage(name))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(address, name), generate


def _widener(dtype: DType) -> Converter:
    shift, sign_shift = 23 - dtype.mantissa_bits, 32 - 8 * dtype.itemsize
    if dtype.bias == 127:
        return lambda raw: np.uint32(raw << shift).view(np.float32)
    magnitude_mask = (1 << 8 * dtype.itemsize - 1) - 1
    rebias, least_normal = 127 - dtype.bias << 23, 1 << dtype.mantissa_bits
    least_step = np.float32(2.0 ** (1 - dtype.bias - dtype.mantissa_bits))
    highest, has_infinity = dtype.highest_bits, dtype.has_infinity
    lone_nan = -1 if dtype.has_negative_zero else dtype.nan_bits

    def widen(raw: Any) -> Any:
        magnitude = np.int32(raw & magnitude_mask)
        subnormal = np.float32(np.float32(magnitude) * least_step).view(np.int32)
        bits = subnormal if magnitude < least_normal else np.int32((magnitude << shift) + rebias)
        bits = np.int32(0x7F800000) if has_infinity & (magnitude == highest) else bits
        bits = np.int32(0x7FC00000) if (magnitude > highest) | (raw == lone_nan) else bits
        return np.int32(bits | (np.int32(raw) - magnitude) << sign_shift).view(np.float32)

    return widen


def _narrower(dtype: DType) -> Converter:
    shift, sign_bit = 23 - dtype.mantissa_bits, 1 << 8 * dtype.itemsize - 1
    rebias, least_normal = 127 - dtype.bias << 23, 128 - dtype.bias << 23
    # Adding this leaves the subnormal's digits, rounded, in the low bits.
    anchor = np.float32(2.0 ** (24 - dtype.bias - dtype.mantissa_bits))
    anchor_bits = int(anchor.view(np.int32))
    highest, nan, signed_zero = dtype.highest_bits, dtype.nan_bits, dtype.has_negative_zero

    def narrow(value: Any) -> Any:
        bits = np.float32(value).view(np.int32)
        magnitude = np.int32(bits & 0x7FFFFFFF)
        half = (1 << shift - 1) - 1 + (magnitude >> shift & 1)
        normal = np.int32(np.int32(magnitude - rebias + half) >> shift)
        subnormal = np.int32(np.float32(abs(np.float32(value)) + anchor).view(np.int32) - anchor_bits)
        code = min(subnormal if magnitude < least_normal else normal, np.int32(highest))
        code = np.int32(code | sign_bit) if (bits < 0) & (signed_zero | (code != 0)) else code
        return np.int32(nan) if magnitude > 0x7F800000 else code

    return narrow


def decode(raw: Any, name: str) -> Any:
    """The number that a stored element stands for."""
    raise NotImplementedError("only for use inside a Numba kernel")


def encode(value: Any, name: str) -> Any:
    """What to store for a number: floats round to nearest even, integers wrap."""
    raise NotImplementedError("only for use inside a Numba kernel")


def _implementation(convert: Converter) -> Callable[..., Any]:
    return numba.njit(inline="always")(convert)


@overload(decode, prefer_literal=True, strict=False, jit_options={"forceinline": True})
def _decode(raw: Any, name: Any) -> Any:
    dtype = DTYPES[name.literal_value]
    if _is_small_float(dtype):
        widen = _implementation(_widener(dtype))
        return lambda raw, name: widen(raw)
    if dtype is INT4:
        return lambda raw, name: np.int8(np.int8(raw << 4) >> 4)
    return lambda raw, name: raw


@overload(encode, prefer_literal=True, strict=False, jit_options={"forceinline": True})
def _encode(value: Any, name: Any) -> Any:
    dtype = DTYPES[name.literal_value]
    if _is_small_float(dtype):
        narrow = _implementation(_narrower(dtype))
        return lambda value, name: narrow(value)
    if dtype is INT4:
        return lambda value, name: value & 15
    if dtype is BOOL:
        return lambda value, name: value != 0
    return lambda value, name: value


@inline
def overtakes(later: Any, earlier: Any, is_max: bool, skip_nan: bool, last_nan_wins: bool) -> Any:
    """Whether an element beats one that comes before it."""
    exceeds = later > earlier if is_max else later < earlier
    if skip_nan:
        return exceeds | ((later == later) & (earlier != earlier))
    return exceeds | ((later != later) & (last_nan_wins | (earlier == earlier)))


@inline
def truncated_quotient(total: int, count: int) -> int:
    if count == -1:  # the processor traps on the lowest integer over -1
        return -total
    quotient = total // count
    return quotient + ((quotient * count != total) & ((total < 0) != (count < 0)))
