"""Convert between stored elements and the numbers that kernels compute with, in registers."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tilewright.backends.cpu.kernel import KernelBuilder
from tilewright.backends.cpu.vectors import Value
from tilewright.core.dtypes import BF16, BOOL, DTYPES, FP16, INT4, DType


def storage(dtype: DType) -> str:
    """The kind that loads and stores use for a type. Floats of under 32 bits are moved as integers."""
    is_own_kind = dtype.is_unsigned or (dtype.is_float and dtype.itemsize >= 4)
    return dtype.name if is_own_kind else f"int{8 * dtype.itemsize}"


def _sign_bit(dtype: DType) -> int:
    return 1 << (8 * dtype.itemsize - 1)


def _widen(raw: Value, dtype: DType) -> Value:
    """The bits of a small float as an fp32 value."""
    shift = 23 - dtype.mantissa_bits
    raw = raw.to("int32", unsigned=True)
    if dtype is BF16:
        return (raw << shift).view("fp32")
    magnitude = raw & (_sign_bit(dtype) - 1)
    subnormal = (magnitude.to("fp32") * 2.0 ** (1 - dtype.bias - dtype.mantissa_bits)).view("int32")
    is_subnormal = magnitude < (1 << dtype.mantissa_bits)
    normal = (magnitude << shift) + ((127 - dtype.bias) << 23)
    bits = is_subnormal.where(subnormal, normal)
    if dtype.has_infinity:
        bits = (magnitude == dtype.highest_bits).where(0x7F800000, bits)
    is_nan = (magnitude > dtype.highest_bits) if dtype.has_negative_zero else (raw == dtype.nan_bits)
    bits = is_nan.where(0x7FC00000, bits)
    sign = (raw & _sign_bit(dtype)) << (32 - 8 * dtype.itemsize)
    return (bits | sign).view("fp32")


def _round_to_small_float(value: Value, dtype: DType) -> Value:
    """The bits of an fp32 value in a smaller float type, rounded to nearest even."""
    shift = 23 - dtype.mantissa_bits
    bits = value.view("int32")
    half = ((bits >> shift) & 1) + ((1 << (shift - 1)) - 1)
    if dtype is BF16:
        return (value != value).where(dtype.nan_bits, (bits + half) >> shift)
    magnitude = bits & 0x7FFFFFFF
    # Adding a power of two with this exponent leaves a subnormal's mantissa, rounded, in the low bits.
    exponent = 128 - dtype.bias + shift
    subnormal = (abs(value) + 2.0 ** (exponent - 127)).view("int32") - (exponent << 23)
    normal = (magnitude - ((127 - dtype.bias) << 23) + half) >> shift
    is_subnormal = magnitude < ((128 - dtype.bias) << 23)
    code = is_subnormal.where(subnormal, normal).minimum(dtype.highest_bits)
    negative = bits < 0
    if not dtype.has_negative_zero:
        negative = negative & (code != 0)
    return (value != value).where(dtype.nan_bits, negative.where(code | _sign_bit(dtype), code))


def decode(k: KernelBuilder, raw: Value, dtype: DType, work: str) -> Value:
    """Convert stored elements to the type `work`."""
    if dtype is FP16 and k.has_fp16_conversion:
        raw = raw.view("fp16").to("fp32")
    elif dtype.is_float and dtype.itemsize < 4:
        raw = _widen(raw, dtype)
    elif dtype is INT4:
        raw = (raw << 4) >> 4
    elif dtype.is_unsigned:
        raw = raw.view(dtype.name)
    elif dtype is BOOL:  # any byte but 0 is True
        raw = (raw != 0).to("int8")
    return raw.to(work)


def encode(k: KernelBuilder, value: Value, dtype: DType) -> Value:
    """Convert values to stored elements.

    Floats round to nearest even, and saturate in a type that has no infinity. Integers wrap.
    """
    if dtype is FP16 and k.has_fp16_conversion:
        value = value.to("fp32").to("fp16").view("int16")
    elif dtype.is_float and dtype.itemsize < 4:
        value = _round_to_small_float(value.to("fp32"), dtype)
    elif dtype is INT4:
        value = value & 15
    elif dtype is BOOL:
        value = value != 0
    return value.to(storage(dtype))


def mean(total: Value, count: Value) -> Value:
    """total / count: rounded once for floats, and toward zero for integers."""
    if total.is_unsigned:  # a negative count gives a negative quotient, which wraps
        quotient = total / abs(count).to(total.kind)
        return (count < 0).where(0 - quotient, quotient)
    count = count.to(total.kind)
    if total.is_float:
        return total / count
    negates = count == -1  # dividing the lowest integer by -1 would trap
    return negates.where(0 - total, total / negates.where(1, count))


def round_quotient(quotient: Value, total: Value, count: Value) -> Value:
    """The unsigned quotient total // count, moved to the nearest integer with ties to even."""
    remainder = total - quotient * count
    return quotient + (remainder + (quotient & 1) > count - remainder).to(quotient.kind)


def nearest_quotient(total: Value, count: Value) -> Value:
    """total / count for 64-bit integers, rounded to nearest with ties to even."""
    magnitude, size = abs(total).to("uint64"), abs(count).to("uint64")
    quotient = round_quotient(magnitude // size, magnitude, size)
    return ((total < 0) ^ (count < 0)).where(0 - quotient, quotient).to(total.kind)


def raise_to(base: Value, power: float) -> Value:
    """base ** power, for a base that is not negative."""
    if power in (1, 2, 3):
        return math.prod([base] * (int(power) - 1), start=base)
    if power == 0.5:
        return base.apply("sqrt")
    return base.to("fp64").apply("pow", power).to(base.kind)


def reciprocal_of_power_of_two(value: Value) -> Value:
    """1 / value, by an integer subtraction that negates the exponent. The result must be a normal number."""
    dtype = DTYPES[value.kind]
    return (2 * dtype.bits(1.0) - value.view(f"int{8 * dtype.itemsize}")).view(value.kind)


def exp_negative(x: Value) -> Value:
    """exp(-x), for x that is not negative. LLVM's own exp would call the C library for each lane.

    It splits -x into whole * ln 2 + rest, and returns 2^whole times a Taylor series of exp(rest).
    """
    dtype = DTYPES[x.kind]
    terms = 13 if x.kind == "fp64" else 7
    limit = (dtype.bias - 1) * math.log(2)  # past it, the result is subnormal and is flushed to 0
    magic = 1.5 * 2.0**dtype.mantissa_bits  # adding it rounds to an integer, which lands in the low bits
    clamped = x.minimum(limit)
    shifted = clamped.apply("fmuladd", -1 / math.log(2), magic)
    whole = shifted - magic
    # ln 2 comes in two parts. The first has so few digits that its product is exact.
    rest = whole.apply("fmuladd", -0.693145751953125, 0 - clamped)
    rest = whole.apply("fmuladd", -1.4286068203094173e-06, rest)
    _, series = x.coerce(1 / math.factorial(terms))
    for order in reversed(range(terms)):
        series = series.apply("fmuladd", rest, 1 / math.factorial(order))
    exponent = shifted.view(f"int{8 * dtype.itemsize}") + dtype.bias
    return (x < limit).where(series * (exponent << dtype.mantissa_bits).view(x.kind), 0)


def logarithm(x: Value) -> Value:
    """ln(x), for x that is neither negative nor subnormal.

    It splits x into 2^exponent * near_one, and takes ln(near_one) from the series of 2 atanh(ratio).
    """
    dtype = DTYPES[x.kind]
    integer = f"int{8 * dtype.itemsize}"
    terms = 11 if x.kind == "fp64" else 5
    _, root_of_half = x.coerce(math.sqrt(0.5))
    exponent = (x.view(integer) - root_of_half.view(integer)) >> dtype.mantissa_bits
    near_one = (x.view(integer) - (exponent << dtype.mantissa_bits)).view(x.kind)
    ratio = (near_one - 1) / (near_one + 1)
    series = ratio * ratio * (2 / (2 * terms + 1))
    for order in range(terms - 1, 0, -1):
        series = (series + 2 / (2 * order + 1)) * (ratio * ratio)
    result = exponent.to(x.kind) * math.log(2) + (series + 2) * ratio
    return (x == 0).where(-math.inf, (x < math.inf).where(result, x))


@dataclass(frozen=True)
class CpuRanking:
    """The order in which a maximum or a minimum ranks elements.

    `nan` is "first" or "last" if that NaN wins over everything, and "skip" if NaNs lose to everything.
    """

    is_max: bool
    nan: str

    def overtakes(self, later: Value, earlier: Value) -> Value:
        """Whether an element beats one that comes before it."""
        exceeds = (later > earlier) if self.is_max else (later < earlier)
        if not later.is_float:
            return exceeds
        if self.nan == "last":
            return exceeds | (later != later)
        number = earlier if self.nan == "first" else later
        holds = (earlier >= later) if self.is_max else (earlier <= later)
        return ~holds & (number == number)

    def best(self, a: tuple[Value, ...], b: tuple[Value, ...], *, ordered: bool) -> tuple[Value, ...]:
        """The winner of two (value,) or (value, position) tuples. `ordered` says that `b` comes later."""
        wins = self.overtakes(b[0], a[0])
        if len(a) > 1 and not ordered:
            b_first = b[1] < a[1]
            wins = (wins & ~b_first) | (b_first & ~self.overtakes(a[0], b[0]))
        return tuple(wins.where(new, old) for new, old in zip(b, a, strict=True))

    def _nan_shift(self, dtype: DType) -> int:
        nans = _sign_bit(dtype) - 1 - dtype.highest_bits  # the codes of one sign that are NaN
        nans_are_highest = self.is_max != (self.nan == "skip")
        return -nans if nans_are_highest else nans

    def key(self, bits: Value, dtype: DType) -> Value:
        """An integer that sorts as the float with these bits ranks, so comparisons need no decoding.

        NaNs sort at both ends at first. A shift wraps those at one end around to the other.
        """
        return _flip_negatives(bits, dtype) + self._nan_shift(dtype)

    def bits(self, key: Value, dtype: DType) -> Value:
        """The inverse of `key`."""
        return _flip_negatives(key - self._nan_shift(dtype), dtype)


def _flip_negatives(bits: Value, dtype: DType) -> Value:
    """Invert the magnitude bits of negative floats, so that all floats sort as signed integers."""
    all_ones_if_negative = bits >> (8 * dtype.itemsize - 1)
    return bits ^ (all_ones_if_negative & (_sign_bit(dtype) - 1))
