"""Triton helpers that convert between stored elements and the type that a kernel computes in.

The portable paths give the same bits on every target and in the interpreter. They rely on fp32 subnormals,
which Triton does not flush.
"""

from typing import Any

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import as_constexpr


@triton.constexpr_function
def type_named(name: str) -> Any:
    """Triton's type of this name."""
    return tl.dtype(name)


@triton.constexpr_function
def stored(codec: Any, value: float) -> float:
    return codec.stored(value)


@triton.jit
def _widen_fp8(raw: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """fp8 codes as fp32. The bits are shifted into place, and a multiplication corrects the exponent's bias.

    That multiplication also normalizes subnormals.
    """
    SHIFT: tl.constexpr = 23 - DTYPE.mantissa_bits
    code = raw.to(tl.int8, bitcast=True).to(tl.int32)
    placed = ((code << SHIFT) & ((0x7F << SHIFT) - (1 << 31))).to(tl.float32, bitcast=True)
    bits = (placed * 2.0 ** (127 - DTYPE.bias)).to(tl.int32, bitcast=True)
    if DTYPE.has_negative_zero:
        bits = tl.where((code & 0x7F) == 0x7F, 0x7FC00000, bits)
    else:
        # An FNUZ NaN has the bits of -0, which is the lowest int32. Subtracting 1 wraps it to a NaN's bits.
        bits = tl.maximum(bits - 1, bits)
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def _round_to_small_float(value: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """The bits of an fp32 value in a smaller float type, rounded to nearest even."""
    SHIFT: tl.constexpr = 23 - DTYPE.mantissa_bits
    bits = value.to(tl.int32, bitcast=True)
    magnitude = bits & 0x7FFFFFFF
    half = ((magnitude >> SHIFT) & 1) + ((1 << (SHIFT - 1)) - 1)
    code = (magnitude - ((127 - DTYPE.bias) << 23) + half) >> SHIFT
    if DTYPE.bias != 127:
        # Adding this power of two leaves a subnormal's mantissa, rounded, in the low bits.
        magic = tl.full(value.shape, (128 - DTYPE.bias + SHIFT) << 23, tl.int32)
        subnormal = (tl.abs(value) + magic.to(tl.float32, bitcast=True)).to(tl.int32, bitcast=True) - magic
        code = tl.where(magnitude < ((128 - DTYPE.bias) << 23), subnormal, code)
    code = tl.minimum(code, DTYPE.highest_bits)
    negative = bits < 0
    if not DTYPE.has_negative_zero:
        negative = negative & (code != 0)
    code = tl.where(negative, code | (1 << (8 * DTYPE.itemsize - 1)), code)
    return tl.where(magnitude > 0x7F800000, DTYPE.nan_bits, code)


@triton.jit
def decode(raw: tl.tensor, CODEC: tl.constexpr) -> tl.tensor:
    """Convert stored elements to the work type."""
    NAME: tl.constexpr = CODEC.dtype.name
    if NAME == "bf16" and CODEC.work == "bf16":
        value = raw.to(tl.bfloat16, bitcast=True)
    elif NAME == "bf16":
        value = (raw.to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    elif NAME == "fp8_e5m2":
        value = (raw.to(tl.uint16) << 8).to(tl.float16, bitcast=True)
    elif NAME == "fp8_e4m3" and CODEC.sm >= 89:
        value = raw.to(tl.float8e4nv, bitcast=True).to(tl.float16)
    elif CODEC.work == "bf16" and raw.numel >= 4:  # Triton needs 4 elements for this PTX
        value = tl.inline_asm_elementwise(CODEC.widen_ptx, "=r,=r,r", [raw], tl.bfloat16, True, 4)
    elif CODEC.dtype.is_float and CODEC.dtype.itemsize == 1:
        value = _widen_fp8(raw, as_constexpr(CODEC.dtype))
    elif NAME == "int4":
        value = (raw << 4) >> 4
    elif NAME == "bool":  # any byte but 0 is True
        value = (raw != 0).to(tl.uint8)
    else:
        value = raw
    return value.to(type_named(CODEC.work))


@triton.jit
def encode(value: tl.tensor, CODEC: tl.constexpr) -> tl.tensor:
    """Convert values to stored elements.

    Floats round to nearest even, and saturate in a type that has no infinity. Integers wrap.
    """
    NAME: tl.constexpr = CODEC.dtype.name
    if NAME == "bf16" and CODEC.sm >= 80:
        raw = value.to(tl.bfloat16).to(tl.uint16, bitcast=True)
    elif NAME == "fp8_e5m2" and CODEC.work == "fp16":  # a maximum or minimum, so it is exact
        raw = value.to(tl.uint16, bitcast=True) >> 8
    elif NAME != "bf16" and CODEC.work == "bf16" and value.numel > 1:
        exact = value.to(tl.bfloat16)  # a maximum or minimum, so it is exact
        raw = tl.inline_asm_elementwise(CODEC.narrow_ptx, "=r,r", [exact], tl.uint16, True, 2) >> 8
    elif NAME == "fp8_e4m3" and CODEC.sm >= 89:
        exact = value if CODEC.work == "fp16" else value.to(tl.float32)
        raw = exact.to(tl.float8e4nv).to(tl.uint8, bitcast=True)
    elif NAME == "bf16" or (CODEC.dtype.is_float and CODEC.dtype.itemsize == 1):
        raw = _round_to_small_float(value.to(tl.float32), as_constexpr(CODEC.dtype))
    elif NAME == "int4":
        raw = value & 15
    elif NAME == "bool":
        raw = value != 0
    else:
        raw = value
    return raw.to(type_named(CODEC.dtype.storage))


@triton.jit
def load_stored(
    pointers: tl.tensor, mask: tl.tensor, MISSING: tl.constexpr, CODEC: tl.constexpr
) -> tl.tensor:
    """Load elements as they are stored. Masked ones get the value MISSING."""
    ELEMENT: tl.constexpr = pointers.dtype.element_ty
    missing = tl.full((), stored(CODEC, MISSING), ELEMENT)
    if ELEMENT.is_int() and ELEMENT.primitive_bitwidth < 32 and MISSING != 0:
        # Triton miscompiles a vector load whose `other` is a constant with its top bit set. Adding this
        # zero hides the constant from Triton, and LLVM removes the addition later.
        missing += (tl.program_id(0) >> 31).to(ELEMENT)
    return tl.load(pointers, mask, missing)


@triton.jit
def load(pointers: tl.tensor, mask: tl.tensor, MISSING: tl.constexpr, CODEC: tl.constexpr) -> tl.tensor:
    """Load elements as the work type. Masked ones get the value MISSING."""
    return decode(load_stored(pointers, mask, MISSING, CODEC), CODEC)


@triton.jit
def raise_to(base: tl.tensor, POWER: tl.constexpr) -> tl.tensor:
    """base ** POWER, for a base that is not negative."""
    if POWER == 1:
        result = base
    elif POWER == 2:
        result = base * base
    elif POWER == 3:
        result = base * base * base
    elif POWER == 0.5 and base.dtype.is_fp32():
        result = tl.sqrt_rn(base)
    elif POWER == 0.5:
        result = tl.sqrt(base)
    else:
        result = tl.exp2(tl.log2(base) * tl.full((), POWER, base.dtype))
    return result


@triton.jit
def floor_power_of_two(value: tl.tensor) -> tl.tensor:
    """A positive, normal fp32 or fp64 number, rounded down to a power of two."""
    MANTISSA: tl.constexpr = value.dtype.fp_mantissa_width
    bits = value.to(tl.int64 if value.dtype.is_fp64() else tl.int32, bitcast=True)
    return ((bits >> MANTISSA) << MANTISSA).to(value.dtype, bitcast=True)


@triton.jit
def reciprocal_of_power_of_two(value: tl.tensor) -> tl.tensor:
    """1 / value, by an integer subtraction that negates the exponent. The result must be a normal number."""
    bits = value.to(tl.int64 if value.dtype.is_fp64() else tl.int32, bitcast=True)
    twice_one = tl.full((), (2 * value.dtype.exponent_bias) << value.dtype.fp_mantissa_width, bits.dtype)
    return (twice_one - bits).to(value.dtype, bitcast=True)


@triton.jit
def mean(total: tl.tensor, count: tl.tensor, CODEC: tl.constexpr) -> tl.tensor:
    """total / count: rounded once for floats, toward zero for integers."""
    given = count
    count = count.to(total.dtype)
    if total.dtype.is_int_unsigned():  # a negative count gives a negative quotient, which wraps
        result = total // tl.abs(given).to(total.dtype)
        result = tl.where(given < 0, 0 - result, result)
    elif total.dtype.is_int():
        result = total // count
    elif total.dtype.is_fp64():
        result = total / count
    elif CODEC.sm:
        # Multiply by the reciprocal, then correct by the remainder: that is the correctly rounded quotient.
        # An infinite total leaves a NaN remainder, which the maximum replaces by a finite one.
        reciprocal = tl.div_rn(tl.full(count.shape, 1.0, tl.float32), count)
        estimate = total * reciprocal
        result = tl.fma(tl.maximum(tl.fma(-estimate, count, total), -3.0e38), reciprocal, estimate)
    else:
        result = tl.div_rn(total, count)
    return result


@triton.jit
def nearest_quotient(total: tl.tensor, count: tl.tensor) -> tl.tensor:
    """total / count for integers, rounded to nearest with ties to even."""
    UNSIGNED: tl.constexpr = tl.uint64 if total.dtype.primitive_bitwidth == 64 else tl.uint32
    if total.dtype.is_int_unsigned():
        magnitude, is_negative = total, count < 0
    else:
        magnitude, is_negative = tl.abs(total).to(UNSIGNED), (total < 0) != (count < 0)
    size = tl.abs(count).to(UNSIGNED)
    quotient = magnitude // size
    remainder = magnitude - quotient * size
    quotient += (remainder + (quotient & 1) > size - remainder).to(UNSIGNED)
    return tl.where(is_negative, 0 - quotient, quotient).to(total.dtype)
