"""The arithmetic of a window on the CPU: how taps become partial results, merge, and are finished.

A partial result is (value,), or with indices (value, code). For an anchored norm it is (m, s): the largest
magnitude, and the sum of (|x| / m)^p. For an average that skips NaNs it is (sum, count of NaNs).
"""

from __future__ import annotations

import math
import operator
from typing import NamedTuple

from tilewright.backends.cpu.elements import (
    CpuRanking,
    decode,
    encode,
    mean,
    nearest_quotient,
    raise_to,
    round_quotient,
    storage,
)
from tilewright.backends.cpu.kernel import KernelBuilder, Partial, Variable
from tilewright.backends.cpu.vectors import Value, bits_of
from tilewright.core.dtypes import DTYPES, FP32, DType
from tilewright.ops.pool.cpu.scalars import Reciprocal


class Averaging(NamedTuple):
    """How a sum becomes an average."""

    result: str  # the type that is stored
    quotient: str  # the type that divides, or "" for a divisor of 1
    rounds_to_nearest: bool
    counts_nans: bool


class CpuWindowReducer:
    """The emitter of one op's arithmetic. `kinds` are the types of a partial result's fields.

    Taps are converted to the type `work`. A max or min without indices instead compares integer keys as
    small as the elements, which takes one instruction a tap. `code_type` is "" without indices.
    """

    def __init__(
        self,
        k: KernelBuilder,
        op: str,
        dtype: DType,
        work: str,
        skips_nan: bool,
        code_type: str,
        power: float,
        anchored: bool,
        averaging: Averaging,
    ) -> None:
        self.k = k
        self.dtype = dtype
        self.work = work
        self.skips_nan = skips_nan
        self.power = power
        self.anchored = anchored
        self.averaging = averaging
        self.result_type = DTYPES[averaging.result]
        self.adds = op in ("avg", "lp")
        self.identity = {"max": dtype.lowest, "min": dtype.highest}.get(op, 0)
        self.ranking = CpuRanking(op == "max", "skip" if skips_nan else "last")
        self.uses_keys = not (self.adds or code_type)
        self._key_source = dtype if dtype.has_negative_zero else FP32  # the type whose bits make a key
        self.code_kinds = (code_type,) if code_type else ()
        self.kinds: tuple[str, ...] = (work, *self.code_kinds)
        if self.uses_keys:
            self.kinds = (dtype.name if dtype.is_unsigned else f"int{8 * self._key_source.itemsize}",)
        elif anchored or averaging.counts_nans:
            self.kinds = (work, work)

    def _as_stored(self, number: float, lanes: int) -> Value:
        """A constant, as it would be loaded from the input."""
        bits = self.dtype.bits(number) if self.dtype.is_float else number
        return self.k.constant(bits, f"int{8 * self.dtype.itemsize}", lanes).view(storage(self.dtype))

    def _to_key(self, raw: Value) -> Value:
        if not self.dtype.is_float:
            return decode(self.k, raw, self.dtype, raw.kind)
        if self._key_source is not self.dtype:
            raw = decode(self.k, raw, self.dtype, "fp32")
        return self.ranking.key(raw.view(self.kinds[0]), self._key_source)

    def _from_key(self, key: Value) -> Value:
        if not self.dtype.is_float:
            return encode(self.k, key, self.dtype)
        value = self.ranking.bits(key, self._key_source).view(storage(self._key_source))
        return value if self._key_source is self.dtype else encode(self.k, value, self.dtype)

    def as_partial(self, raw: Value, *codes: Value) -> Partial:
        """Loaded taps as partial results of one tap each."""
        if self.uses_keys:
            return (self._to_key(raw),)
        value = decode(self.k, raw, self.dtype, self.work)
        if self.anchored:
            return abs(value), self.k.constant(1, self.work, raw.lanes)
        if self.power:
            return (raise_to(abs(value), self.power),)
        if self.averaging.counts_nans:
            is_nan = value != value
            return is_nan.where(0, value), is_nan.where(self.k.constant(1, self.work), 0)
        return value, *codes

    def empty(self, lanes: int) -> Partial:
        """The partial result of no taps. Its code is past all real ones, and leaves room to add one."""
        codes = (self.k.constant(1 << (bits_of(kind) - 2), kind, lanes) for kind in self.code_kinds)
        return self.as_partial(self._as_stored(math.nan if self.skips_nan else self.identity, lanes), *codes)

    def merge(self, a: Partial, b: Partial, *, ordered: bool) -> Partial:
        """The partial result of both. `ordered` promises that all of b's taps come after a's."""
        if self.anchored:
            a_is_larger = a[0] >= b[0]
            largest, largest_sum = map(a_is_larger.where, a, b)
            other, other_sum = map(a_is_larger.where, b, a)
            # Two zeros or two infinities weigh the same.
            weight = (other == largest).where(1, raise_to(other / largest, self.power))
            return largest, largest_sum + other_sum * weight
        if self.adds:
            return tuple(map(operator.add, a, b))
        if self.code_kinds and not ordered and self.k.vector_bytes < 64:
            # Without AVX-512's mask registers, sorting by code is cheaper than logic on comparisons.
            swaps = b[1] < a[1]
            earlier, later = tuple(map(swaps.where, b, a)), tuple(map(swaps.where, a, b))
            return self.ranking.best(earlier, later, ordered=True)
        return self.ranking.best(a, b, ordered=ordered)

    def accumulate(self, total: Variable, part: Partial, *, ordered: bool) -> None:
        total.set(*self.merge(total.get(), part, ordered=ordered))

    def _divide_uint16(self, total: Value, reciprocal: Reciprocal) -> Value:
        magic, shift = (each.to("uint16") for each in reciprocal)
        half = Variable(total >> 1)
        with self.k.when(magic != 1):  # which is that of a power of two
            high = ((total.to("uint32") * magic.to("uint32")) >> 16).to("uint16")
            half.set(high + ((total - high) >> 1))
        return half.get()[0] >> shift

    def _average(self, part: Partial, count: Value, divisor: Value, reciprocal: Reciprocal) -> Value:
        kind, to_nearest = self.averaging.quotient, self.averaging.rounds_to_nearest
        total = part[0].to(kind)
        if kind == "uint16":
            quotient = self._divide_uint16(total, reciprocal)
            return round_quotient(quotient, total, divisor.to(kind)) if to_nearest else quotient
        count = count.maximum(1).to(kind if total.is_float else "int64")
        if self.averaging.counts_nans:
            count -= part[1]
        divisor = (divisor != 0).where(divisor.to(count.kind), count)
        if not total.is_float:
            return nearest_quotient(total, divisor) if to_nearest else mean(total, divisor)
        quotient = total / divisor
        if self.result_type.is_float:
            return quotient
        whole = quotient.apply("rint") if to_nearest else quotient
        return whole.to("int32" if bits_of(self.work) <= 32 else "int64")

    def finish(self, part: Partial, count: Value, divisor: Value, reciprocal: Reciprocal) -> Value:
        """The values to store for whole windows of `count` taps. A `divisor` of 0 stands for that count."""
        value = part[0]
        if self.anchored:
            value *= raise_to(part[1], 1 / self.power)
        elif self.power:
            value = raise_to(value, 1 / self.power)
        elif self.adds and self.averaging.quotient:
            value = self._average(part, count, divisor, reciprocal)
        raw = self._from_key(value) if self.uses_keys else encode(self.k, value, self.result_type)
        if self.skips_nan:  # a window of padding alone would give the NaN that stands for no taps
            return (count == 0).where(self._as_stored(self.identity, raw.lanes), raw)
        return raw
