"""What a window computes on the CPU.

A partial window is (value,), or with indices (value, code). Under an anchored rule it is (m, s): the largest
magnitude, and the sum of (|x| / m)^p.
"""

from __future__ import annotations

import math

from tilewright.backends.cpu.elements import CpuRanking, decode, encode, mean, raise_to, storage
from tilewright.backends.cpu.kernel import KernelBuilder, Partial
from tilewright.backends.cpu.vectors import Value, bits_of
from tilewright.core.dtypes import FP32, UINT8, DType


class Rule:
    """Without indices, max and min compare integer keys as narrow as the elements: one instruction a tap."""

    def __init__(
        self,
        k: KernelBuilder,
        op: str,
        dtype: DType,
        work: str,
        skips_nan: bool,
        code: str,
        power: float,
        anchored: bool,
    ) -> None:
        self.k, self.op, self.dtype, self.power, self.skips_nan = k, op, dtype, power, skips_nan
        self.adds, self.ranking = (
            op in ("avg", "lp"),
            CpuRanking(op == "max", "skip" if skips_nan else "last"),
        )
        self.keyed = not (self.adds or code)
        self._keyed_type = dtype if dtype.has_negative_zero else FP32
        self.work, self.anchored = work, anchored
        self.code_kinds = (code,) if code else ()
        value_kinds = (work, work) if anchored else (work,)
        self.kinds = (f"int{8 * self._keyed_type.itemsize}",) if self.keyed else value_kinds + self.code_kinds
        self.identity = 0 if self.adds else dtype.lowest if op == "max" else dtype.highest

    def _stored(self, number: float, lanes: int) -> Value:
        bits = self.dtype.bits(number) if self.dtype.is_float else number
        return self.k.constant(bits, f"int{8 * self.dtype.itemsize}", lanes).view(storage(self.dtype))

    def lift(self, raw: Value, *codes: Value) -> Partial:
        """Stored taps as partial windows."""
        if self.anchored:
            return abs(decode(self.k, raw, self.dtype, self.work)), self.k.constant(1, self.work, raw.lanes)
        return self._lifted_value(raw), *codes

    def _lifted_value(self, raw: Value) -> Value:
        if not self.keyed:
            value = decode(self.k, raw, self.dtype, self.work)
            return raise_to(abs(value), self.power) if self.power else value
        if not self.dtype.is_float:
            return raw ^ -128 if self.dtype is UINT8 else decode(self.k, raw, self.dtype, raw.kind)
        raw = raw if self._keyed_type is self.dtype else decode(self.k, raw, self.dtype, "fp32")
        return self.ranking.key(raw.view(self.kinds[0]), self._keyed_type)

    def empty(self, lanes: int) -> Partial:
        """It loses to every real tap. Its code is past all others, and leaves room to add one."""
        codes = (self.k.constant(1 << (bits_of(kind) - 2), kind, lanes) for kind in self.code_kinds)
        return self.lift(self._stored(math.nan if self.skips_nan else self.identity, lanes), *codes)

    def merge(self, a: Partial, b: Partial, *, ordered: bool) -> Partial:
        if self.anchored:
            a_leads = a[0] >= b[0]
            (largest, ahead), (other, behind) = map(a_leads.where, a, b), map(a_leads.where, b, a)
            # Two zeros or two infinities weigh the same.
            weight = (other == largest).where(1, raise_to(other / largest, self.power))
            return largest, ahead + behind * weight
        if len(a) > 1 and not ordered and self.k.vector_bytes < 64:
            # Without AVX-512's mask registers, swapping is cheaper than logic on comparisons.
            swaps = b[1] < a[1]
            a, b, ordered = tuple(map(swaps.where, b, a)), tuple(map(swaps.where, a, b)), True
        return (a[0] + b[0],) if self.adds else self.ranking.best(a, b, ordered=ordered)

    def finish(self, part: Partial, count: Value, divisor: Value) -> Value:
        """What to store."""
        value = part[0]
        if self.anchored:
            value *= raise_to(part[1], 1 / self.power)
        elif self.power:
            value = raise_to(value, 1 / self.power)
        elif self.adds:
            value = mean(value, (divisor != 0).where(divisor.to(value.kind), count.maximum(1).to(value.kind)))
        if self.keyed and self.dtype.is_float:
            value = self.ranking.bits(value, self._keyed_type).view(storage(self._keyed_type))
            raw = value if self._keyed_type is self.dtype else encode(self.k, value, self.dtype)
        else:
            raw = value ^ -128 if self.keyed and self.dtype is UINT8 else encode(self.k, value, self.dtype)
        return (count == 0).where(self._stored(self.identity, raw.lanes), raw) if self.skips_nan else raw
