"""Convert between stored elements and the numbers that kernels compute with, in registers."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tilewright.backends.cpu.kernel import KernelBuilder
from tilewright.backends.cpu.vectors import Value
from tilewright.core.dtypes import BF16, BOOL, DTYPES, FP16, INT4, UINT8, DType


def storage(dtype: DType) -> str:
    """Small floats travel as bits."""
    return dtype.name if dtype.is_float and dtype.itemsize >= 4 else f"int{8 * dtype.itemsize}"


def _widen(raw: Value, dtype: DType) -> Value:
    shift, sign_bit = 23 - dtype.mantissa_bits, 1 << 8 * dtype.itemsize - 1
    raw = raw.to("int32", unsigned=True)
    if dtype is BF16:
        return (raw << shift).view("fp32")
    magnitude = raw & sign_bit - 1
    subnormal = (magnitude.to("fp32") * 2.0 ** (1 - dtype.bias - dtype.mantissa_bits)).view("int32")
    bits = (magnitude < 1 << dtype.mantissa_bits).where(
        subnormal, (magnitude << shift) + (127 - dtype.bias << 23)
    )
    if dtype.has_infinity:
        bits = (magnitude == dtype.highest_bits).where(0x7F800000, bits)
    is_nan = magnitude > dtype.highest_bits if dtype.has_negative_zero else raw == dtype.nan_bits
    return (is_nan.where(0x7FC00000, bits) | (raw & sign_bit) << 32 - 8 * dtype.itemsize).view("fp32")


def _narrow(value: Value, dtype: DType) -> Value:
    shift, sign_bit = 23 - dtype.mantissa_bits, 1 << 8 * dtype.itemsize - 1
    bits = value.view("int32")
    half = (bits >> shift & 1) + ((1 << shift - 1) - 1)
    if dtype is BF16:
        return (value != value).where(dtype.nan_bits, bits + half >> shift)
    magnitude = bits & 0x7FFFFFFF
    # Adding the anchor leaves a subnormal's digits, rounded, in the low bits.
    anchor = 128 - dtype.bias + shift
    subnormal = (abs(value) + 2.0 ** (anchor - 127)).view("int32") - (anchor << 23)
    normal = magnitude - (127 - dtype.bias << 23) + half >> shift
    code = (magnitude < 128 - dtype.bias << 23).where(subnormal, normal).minimum(dtype.highest_bits)
    negative = bits < 0 if dtype.has_negative_zero else (bits < 0) & (code != 0)
    return (value != value).where(dtype.nan_bits, negative.where(code | sign_bit, code))


def decode(k: KernelBuilder, raw: Value, dtype: DType, work: str) -> Value:
    if dtype is FP16 and k.has_fp16_conversion:
        raw = raw.view("fp16").to("fp32")
    elif dtype.is_float and dtype.itemsize < 4:
        raw = _widen(raw, dtype)
    elif dtype is INT4:
        raw = raw << 4 >> 4
    elif dtype is UINT8:
        raw = raw.to("int16", unsigned=True)
    elif dtype is BOOL:  # any byte but 0 is True
        raw = (raw != 0).to("int8")
    return raw.to(work)


def encode(k: KernelBuilder, value: Value, dtype: DType) -> Value:
    """Floats round to nearest even, and saturate where there is no infinity. Integers wrap."""
    if dtype is FP16 and k.has_fp16_conversion:
        value = value.to("fp32").to("fp16").view("int16")
    elif dtype.is_float and dtype.itemsize < 4:
        value = _narrow(value.to("fp32"), dtype)
    elif dtype is INT4:
        value = value & 15
    elif dtype is BOOL:
        value = value != 0
    return value.to(storage(dtype))


def mean(total: Value, count: Value) -> Value:
    """Rounded once for floats, and toward zero for integers."""
    count = count.to(total.kind)
    if total.is_float:
        return total / count
    traps = count == -1  # the processor would, on the lowest integer
    return traps.where(0 - total, total / traps.where(1, count))


def raise_to(base: Value, power: float) -> Value:
    if power in (1, 2, 3):
        return math.prod([base] * (int(power) - 1), start=base)
    return base.apply("sqrt") if power == 0.5 else base.to("fp64").apply("pow", power).to(base.kind)


def floor_power_of_two(value: Value) -> Value:
    """The largest power of two that a positive, normal fp32 or fp64 number reaches."""
    dtype = DTYPES[value.kind]
    return (value.view(f"int{8 * dtype.itemsize}") & -(1 << dtype.mantissa_bits)).view(value.kind)


def reciprocal_of_power_of_two(value: Value) -> Value:
    """It negates the exponent, with one integer subtraction. The result must be a normal number."""
    dtype = DTYPES[value.kind]
    return (2 * dtype.bits(1.0) - value.view(f"int{8 * dtype.itemsize}")).view(value.kind)


def exp_negative(x: Value) -> Value:
    """exp(-x) for x that is not negative. LLVM's own would call the C library for each lane."""
    is_double = x.kind == "fp64"
    bits, digits, bias, terms = ("int64", 52, 1023, 13) if is_double else ("int32", 23, 127, 7)
    limit, anchor = (bias - 1) * math.log(2), 1.5 * 2.0**digits
    shifted = x.minimum(limit) * (-1 / math.log(2)) + anchor  # its low bits hold the rounded exponent
    whole = shifted - anchor
    # The first part of ln 2 has so few digits that its product is exact.
    rest = whole * -0.693145751953125 - x.minimum(limit) - whole * 1.4286068203094173e-06
    series = rest * (1 / math.factorial(terms))
    for order in range(terms - 1, 0, -1):
        series = (series + 1 / math.factorial(order)) * rest
    return (x < limit).where((series + 1) * (shifted.view(bits) + bias << digits).view(x.kind), 0)


def logarithm(x: Value) -> Value:
    """For x that is neither negative nor subnormal."""
    bits, digits, terms = ("int64", 52, 11) if x.kind == "fp64" else ("int32", 23, 5)
    exponent = x.view(bits) - x.coerce(math.sqrt(0.5))[1].view(bits) >> digits
    near_one = (x.view(bits) - (exponent << digits)).view(x.kind)
    ratio = (near_one - 1) / (near_one + 1)
    series = ratio * ratio * (2 / (2 * terms + 1))  # of 2 atanh(ratio)
    for order in range(terms - 1, 0, -1):
        series = (series + 2 / (2 * order + 1)) * (ratio * ratio)
    result = exponent.to(x.kind) * math.log(2) + (series + 2) * ratio
    return (x == 0).where(-math.inf, (x < math.inf).where(result, x))


@dataclass(frozen=True)
class CpuRanking:
    """What makes one element beat another. `nan` is "first" or "last" (that NaN wins) or "skip"."""

    is_max: bool
    nan: str

    def overtakes(self, later: Value, earlier: Value) -> Value:
        exceeds = later > earlier if self.is_max else later < earlier
        if not later.is_float:
            return exceeds
        if self.nan == "last":
            return exceeds | (later != later)
        number = earlier if self.nan == "first" else later
        return ~(earlier >= later if self.is_max else earlier <= later) & (number == number)

    def best(self, a: tuple[Value, ...], b: tuple[Value, ...], *, ordered: bool) -> tuple[Value, ...]:
        """Of two (value,) or (value, position). `ordered` promises that `b` comes later."""
        wins = self.overtakes(b[0], a[0])
        if len(a) > 1 and not ordered:
            b_first = b[1] < a[1]
            wins = (wins & ~b_first) | (b_first & ~self.overtakes(a[0], b[0]))
        return tuple(wins.where(new, old) for new, old in zip(b, a, strict=True))

    def _nan_shift(self, dtype: DType) -> int:
        nans = (1 << 8 * dtype.itemsize - 1) - 1 - dtype.highest_bits
        return -nans if self.is_max != (self.nan == "skip") else nans

    def key(self, bits: Value, dtype: DType) -> Value:
        """A float's bits as an integer of the same rank. The NaNs of one sign wrap around to the others."""
        return _mirrored(bits, dtype) + self._nan_shift(dtype)

    def bits(self, key: Value, dtype: DType) -> Value:
        return _mirrored(key - self._nan_shift(dtype), dtype)


def _mirrored(bits: Value, dtype: DType) -> Value:
    top = 8 * dtype.itemsize - 1
    return bits ^ (bits >> top & (1 << top) - 1)
