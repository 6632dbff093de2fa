"""The arithmetic of a reduction on the CPU.

A partial result has the same three forms as on a GPU, which `ops.reduce.gpu.parts` explains: (value,),
(value, position) or (anchor, sum).
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from tilewright.backends.cpu.elements import (
    CpuRanking,
    decode,
    exp_negative,
    floor_power_of_two,
    logarithm,
    mean,
    raise_to,
    reciprocal_of_power_of_two,
)
from tilewright.backends.cpu.kernel import KernelBuilder, Partial
from tilewright.backends.cpu.vectors import Value
from tilewright.core.dtypes import DTYPES, DType
from tilewright.ops.reduce.problem import anchor_range


def _shuffled(part: Partial, order: range) -> Partial:
    return tuple(field.shuffle(order) for field in part)


@dataclass(frozen=True)
class CpuReducer:
    """Emits the code that makes, merges and finishes partial results. `kinds` are their fields' types."""

    k: KernelBuilder
    op: str
    prepare: str
    combine: str
    neutral: float
    dtype: DType
    kinds: list[str]

    @property
    def anchored(self) -> bool:
        return self.op in ("logsumexp", "norm2") and len(self.kinds) == 2

    @property
    def anchors(self) -> tuple[float, float]:
        return anchor_range(self.op, DTYPES[self.kinds[0]])

    def empty(self, lanes: int) -> Partial:
        """The partial result of no elements.

        Its position is 0. It ties only if every element is neutral, and then the first one should win.
        """
        value = self.anchors[0] if self.anchored else self.neutral
        zeros = (self.k.constant(0, kind, lanes) for kind in self.kinds[1:])
        return self.k.constant(value, self.kinds[0], lanes), *zeros

    def as_partial(self, raw: Value, position: Value) -> Partial:
        """Stored elements as partial results of one element each."""
        value = decode(self.k, raw, self.dtype, self.kinds[0])
        if self.op == "norm2" and self.anchored:
            anchor = floor_power_of_two(abs(value).maximum(self.anchors[0]).minimum(self.anchors[1]))
            return anchor, raise_to(value * reciprocal_of_power_of_two(anchor), 2)
        if self.op == "logsumexp":
            # An anchor is finite, so -inf, +inf and NaN go into the sum, as 0, +inf and NaN.
            finite = abs(value) < math.inf
            anchor = finite.where(value, self.anchors[0])
            return anchor, finite.where(1, (value < 0).where(0, value))
        if self.prepare == "abs":
            value = abs(value)
        elif self.prepare == "square":
            value = value * value
        if len(self.kinds) == 1:
            return (value,)
        return value, position.to(self.kinds[1]).broadcast(value.lanes)

    def merge(self, a: Partial, b: Partial, *, ordered: bool) -> Partial:
        """Merge two partial results. `ordered` says that all of b's elements come after all of a's."""
        if self.op == "norm2" and self.anchored:
            anchor = a[0].maximum(b[0])
            a_scale, b_scale = (raise_to(part[0] * reciprocal_of_power_of_two(anchor), 2) for part in (a, b))
            return anchor, a[1] * a_scale + b[1] * b_scale
        if self.op == "logsumexp":
            a_leads = a[0] >= b[0]
            leading = a_leads.where(a[1], b[1])
            trailing = a_leads.where(b[1], a[1])
            rescaled = (trailing == math.inf).where(trailing, trailing * exp_negative(abs(a[0] - b[0])))
            return a_leads.where(a[0], b[0]), leading + rescaled
        if self.combine == "add":
            return (a[0] + b[0],)
        if self.combine == "mul":
            return (a[0] * b[0],)
        nan = "skip" if math.isnan(self.neutral) else "first"
        return CpuRanking(self.combine == "max", nan).best(a, b, ordered=ordered)

    def merge_halves(self, part: Partial, lanes: int) -> Partial:
        """Merge a vector's upper half into its lower half, until `lanes` lanes are left."""
        while (half := part[0].lanes // 2) >= lanes:
            low = _shuffled(part, range(half))
            high = _shuffled(part, range(half, 2 * half))
            part = self.merge(low, high, ordered=False)
        return part

    def merge_rows(self, part: Partial, rows: int, *, ordered: bool) -> Partial:
        """Reduce a vector that holds `rows` rows, end to end, to one lane for each row."""
        while (length := part[0].lanes // rows) > 1:
            ways = 2 if length % 2 == 0 else length  # merge neighbours in pairs, or an odd number at once
            lanes = part[0].lanes
            part, *others = [_shuffled(part, range(first, lanes, ways)) for first in range(ways)]
            for other in others:
                part = self.merge(part, other, ordered=ordered)
        return part

    def finish(self, part: Partial, count: Value, accumulator: str) -> Value:
        """The result of `count` terms in the type `accumulator`, before alpha and beta."""
        if self.op == "norm2":
            norm = part[0] * part[1].apply("sqrt") if self.anchored else part[0].apply("sqrt")
            return norm.to(accumulator)
        total = part[0].to(accumulator)
        if self.op == "avg":
            return mean(total, count)
        if self.op == "logsumexp":
            return total + logarithm(part[1])
        return total
