"""Compile-time records that tell a GPU kernel how to convert and compare its elements."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tilewright.core import dtypes
from tilewright.core.device import Device
from tilewright.core.dtypes import DType


@dataclass(frozen=True, repr=False)
class Codec:
    """A pair of types: `dtype` for elements in memory, and `work` for the same elements in registers.

    `sm` is the NVIDIA architecture whose instructions the conversions may use, or 0 for portable code.
    """

    dtype: DType
    work: str
    sm: int

    def __repr__(self) -> str:
        return f"{self.dtype}_as_{self.work}_sm{self.sm}"

    def stored(self, value: float) -> float:
        """The number that stands for a value in memory. Small floats are stored as integers."""
        as_bits = self.dtype.is_float and not self.dtype.storage.startswith("fp")
        return self.dtype.bits(value) if as_bits else value

    @property
    def widen_ptx(self) -> str:
        """PTX that converts four FNUZ fp8 codes to bf16. It takes the steps of `elements._widen_fp8`."""
        shift = 7 - self.dtype.mantissa_bits
        scale = _packed_pair(dtypes.BF16, 2.0 ** (127 - self.dtype.bias))
        kept = hex((0x8000 | (0x7F << shift)) * 0x10001)
        pairs = (
            f"prmt.b32 x, codes, 0, {sign_extended}; shl.b32 x, x, {shift}; and.b32 x, x, {kept}; "
            f"mov.b32 k, {scale}; mul.rn.bf16x2 x, x, k; "
            f"mov.b32 k, -1; add.s16x2 k, x, k; max.s16x2 {result}, x, k;"
            for result, sign_extended in (("$0", "0x9180"), ("$1", "0xB3A2"))
        )
        return f"{{ .reg .b32 codes, x, k; mov.b32 codes, $2; {' '.join(pairs)} }}"

    @property
    def narrow_ptx(self) -> str:
        """PTX that undoes `widen_ptx`, without rounding. It leaves each code in the high byte of 16 bits."""
        shift = 1 + self.dtype.mantissa_bits
        scale = _packed_pair(dtypes.BF16, 2.0 ** (self.dtype.bias - 127))
        return (
            f"{{ .reg .b32 x, k, nan; mov.b32 k, {scale}; mul.rn.bf16x2 x, $1, k; shl.b32 k, x, {shift}; "
            "lop3.b32 x, 0x80008000, x, k, 0xCA; set.nan.u32.bf16x2 nan, $1, $1; "
            "lop3.b32 $0, nan, 0x80008000, x, 0xCA; }"
        )


def _packed_pair(dtype: DType, value: float) -> str:
    """The hex literal of a 32-bit word that has this 16-bit value in both halves."""
    return hex(dtype.bits(value) * 0x10001)


def default_work_type(dtype: DType) -> str:
    """The 32-bit or 64-bit type that holds every value of `dtype`."""
    if dtype.is_unsigned and dtype.itemsize >= 4:
        return dtype.name
    return f"{'fp' if dtype.is_float else 'int'}{64 if dtype.itemsize == 8 else 32}"


def comparison_type(dtype: DType, device: Device) -> str:
    """The work type for maxima and minima. It has 16 bits where possible, so two share a register."""
    if dtype is dtypes.BF16:
        return "bf16" if device.sm >= 80 else "fp32"
    if not dtype.has_negative_zero and device.sm >= 90:  # see `Codec.widen_ptx`
        return "bf16"
    if dtype.itemsize > 2 or dtype is dtypes.FP8_E5M2_FNUZ:
        return default_work_type(dtype)
    if dtype is dtypes.UINT16:
        return "uint16"
    return "fp16" if dtype.is_float else "int16"


@dataclass(frozen=True, repr=False)
class GpuRanking:
    """The order in which a "max" or "min" `op` ranks elements.

    `nan` is "first" or "last" if that NaN wins over everything, and "skip" if NaNs lose to everything.
    """

    op: str
    nan: str
    codec: Codec

    def __repr__(self) -> str:
        return f"{self.op}_{self.nan}_{self.codec}"

    @property
    def identity(self) -> float:
        return self.codec.dtype.lowest if self.op == "max" else self.codec.dtype.highest

    @property
    def neutral(self) -> float:
        """The value of a masked element. It never beats a real one."""
        return math.nan if self.nan == "skip" and self.codec.dtype.is_float else self.identity

    @property
    def paired_merge(self) -> str:
        """PTX that does two merges of (16-bit float, 16-bit position) at once, or "" if there is none.

        $0 and $1 get the winners' values and positions. $2 and $3 are the earlier ones, and $4 and $5 the
        later ones, to whose positions $6 is added. An earlier NaN is compared as the best number, so only a
        later NaN beats it.
        """
        work = self.codec.work
        min_sm = {"fp16": 80, "bf16": 90}.get(work, math.inf)
        if self.nan != "last" or self.codec.sm < min_sm:
            return ""
        pair = f"{work.replace('fp', 'f')}x2"
        dtype = dtypes.DTYPES[work]
        clamp, beats, best = ("min", "gtu", math.inf) if self.op == "max" else ("max", "ltu", -math.inf)
        return (
            f"{{ .reg .b32 bar, wins, at; mov.b32 bar, {_packed_pair(dtype, best)}; "
            f"{clamp}.{pair} bar, $2, bar; set.{beats}.u32.{pair} wins, $4, bar; add.s32 at, $5, $6; "
            "lop3.b32 $0, wins, $4, $2, 0xCA; lop3.b32 $1, wins, at, $3, 0xCA; }"
        )

    @property
    def instruction(self) -> str:
        """The PTX instruction for two 16-bit maxima or minima at once, or "" if there is none."""
        work, sm = self.codec.work, self.codec.sm
        if work in ("fp16", "bf16") and sm >= 80:
            nan_mode = "" if self.nan == "skip" else ".NaN"
            return f"{self.op}{nan_mode}.{work.replace('fp', 'f')}x2 $0, $1, $2;"
        if work in ("int16", "uint16") and sm >= 90:
            return f"{self.op}.{'s' if work == 'int16' else 'u'}16x2 $0, $1, $2;"
        return ""
