"""The arithmetic of a filter on the CPU: how taps become partial results, merge, and are finished."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.backends.cpu.elements import CpuRanking, decode, encode, storage
from tilewright.backends.cpu.kernel import KernelBuilder
from tilewright.backends.cpu.vectors import Value
from tilewright.core.dtypes import UINT16, UINT64, DType


def _short_quotient(total: Value, count: Value) -> Value:
    """A uint16 sum over `count`, with ties to even. It multiplies by the reciprocal, in 16 bits."""
    reciprocal, divisor = (count.coerce(0xFFFF)[1] // count).to("uint16"), count.to("uint16")
    raised = total + (divisor >> 1)
    quotient = ((raised.to("uint32") * reciprocal.broadcast(total.lanes).to("uint32")) >> 16).to("uint16")
    quotient = (raised - quotient * divisor >= divisor).where(quotient + 1, quotient)  # it may be 1 short
    return (quotient * divisor == raised).where(quotient & (divisor | 0xFFFE), quotient)


def _long_quotient(total: Value, high: Value, count: Value) -> Value:
    """A sum over `count`, with ties to even. `total` is the sum modulo 2^64; `high` adds high halves."""
    upper = high / count
    upper = (high < upper * count).where(upper - 1, upper)  # round down, and not toward zero
    lower, remainder = divmod(total - ((upper * count) << 32), count)
    quotient = (upper << 32) + lower
    return (2 * remainder + (quotient & 1) > count).where(quotient + 1, quotient)


@dataclass(frozen=True)
class CpuFilterReducer:
    """The emitter of one `Stage`'s arithmetic. A mean divides in the type `quotient`.

    A maximum or minimum of floats compares integer keys, which takes one instruction with NaNs too.
    """

    k: KernelBuilder
    op: str
    source: DType
    work: DType
    quotient: DType
    target: DType
    takes_high_half: bool
    epilogue: str

    @property
    def _uses_keys(self) -> bool:
        return self.op != "mean" and self.work.is_float

    @property
    def _ranking(self) -> CpuRanking:
        return CpuRanking(self.op == "max", "first")

    @property
    def adds_integers(self) -> bool:
        return self.op == "mean" and not self.work.is_float

    @property
    def kind(self) -> str:
        """The type of a partial result."""
        return f"int{8 * self.work.itemsize}" if self._uses_keys else self.work.name

    def _as_partial(self, stored: Value) -> Value:
        return self._ranking.key(stored.view(self.kind), self.work) if self._uses_keys else stored

    def tap(self, raw: Value) -> Value:
        """The partial result of one loaded element."""
        if self.takes_high_half:
            return (raw >> 32).to(self.kind)
        is_work = self.source is self.work
        return self._as_partial(raw if is_work else decode(self.k, raw, self.source, self.work.name))

    def constant_tap(self, bits: Value) -> Value:
        """The partial result of `cval`, from `Stage.cval_bits`."""
        return self._as_partial(encode(self.k, bits.view("fp64") if self.work.is_float else bits, self.work))

    def merge(self, a: Value, b: Value) -> Value:
        if self.op == "mean":
            return a + b
        return a.maximum(b) if self.op == "max" else a.minimum(b)

    def _convert(self, value: Value) -> Value:
        """A result as stored elements. A float is cut to an integer, which then wraps."""
        target = self.target
        if target.is_float and not value.is_float:
            value = value.to("fp64" if target.itemsize == 8 or value.kind.endswith("64") else "fp32")
        elif value.is_float and target.kind == "int" and target is not UINT64:
            value = value.to("int32" if target.itemsize < 4 else "int64")
        return encode(self.k, value, target)

    def _mean(self, total: Value, taps: Value, high: Value | None) -> Value:
        if self.quotient.is_float:
            mean = total.to(self.quotient.name) / taps.to(self.quotient.name)
            return mean if self.target.is_float else mean.apply("rint")
        if self.quotient is UINT16:
            return _short_quotient(total, taps)
        return _long_quotient(total, total >> 32 if high is None else high.view("int64"), taps)

    def finish(self, part: Value, taps: Value, high: Value | None) -> Value:
        """The elements to store for whole windows. A "wide_mean" gets the sums of `high` halves."""
        if self.epilogue == "sum":
            return part
        if self.op == "mean":
            return self._convert(self._mean(part, taps, high))
        if self._uses_keys:
            part = self._ranking.bits(part, self.work).view(storage(self.work))
        if self.target is self.work:
            return part
        is_half_float = self.work.is_float and self.work.itemsize == 2
        return self._convert(decode(self.k, part, self.work, "fp32" if is_half_float else part.kind))
