"""What a reduction computes on the CPU.

A partial result is (value,), (value, position) or (anchor, sum). An anchor is near the largest element. The
sum is of exp(x - anchor) for logsumexp, and of (x / anchor)^2 for norm2, whose anchors are powers of two.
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


@dataclass(frozen=True)
class Rule:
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
        """Its position is 0: it ties only if all elements are neutral, and then the first wins."""
        value = self.anchors[0] if self.anchored else self.neutral
        return tuple(self.k.constant(*pair, lanes) for pair in zip((value, 0), self.kinds, strict=False))

    def lift(self, raw: Value, position: Value) -> Partial:
        value = decode(self.k, raw, self.dtype, self.kinds[0])
        if self.op == "norm2" and self.anchored:
            anchor = floor_power_of_two(abs(value).maximum(self.anchors[0]).minimum(self.anchors[1]))
            return anchor, raise_to(value * reciprocal_of_power_of_two(anchor), 2)
        value = abs(value) if self.prepare == "abs" else value * value if self.prepare == "square" else value
        if self.op == "logsumexp":
            finite = abs(value) < math.inf
            return finite.where(value, self.empty(value.lanes)[0]), finite.where(
                1, (value < 0).where(0, value)
            )
        return value, *(position.to(kind).broadcast(value.lanes) for kind in self.kinds[1:])

    def merge(self, a: Partial, b: Partial, *, ordered: bool) -> Partial:
        if self.op == "norm2" and self.anchored:
            anchor = a[0].maximum(b[0])
            first, second = (raise_to(part[0] * reciprocal_of_power_of_two(anchor), 2) for part in (a, b))
            return anchor, a[1] * first + b[1] * second
        if self.combine in ("add", "mul"):
            return (a[0] + b[0] if self.combine == "add" else a[0] * b[0],)
        if self.op != "logsumexp":
            nan = "skip" if math.isnan(self.neutral) else "first"
            return CpuRanking(self.combine == "max", nan).best(a, b, ordered=ordered)
        leads = a[0] >= b[0]
        ahead, behind = leads.where(a[1], b[1]), leads.where(b[1], a[1])
        scaled = (behind == math.inf).where(behind, behind * exp_negative(abs(a[0] - b[0])))
        return leads.where(a[0], b[0]), ahead + scaled

    def folded(self, part: Partial, lanes: int) -> Partial:
        """Halves merged until so many lanes are left."""
        while (half := part[0].lanes // 2) >= lanes:
            low, high = (tuple(each.shuffle(range(at, at + half)) for each in part) for at in (0, half))
            part = self.merge(low, high, ordered=False)
        return part

    def of_neighbours(self, part: Partial, lanes: int, *, ordered: bool) -> Partial:
        """So many rows that lie end to end, each merged into one lane."""
        while (left := part[0].lanes // lanes) > 1:
            ways = left if left % 2 else 2
            part, *others = (tuple(v.shuffle(range(at, v.lanes, ways)) for v in part) for at in range(ways))
            for other in others:
                part = self.merge(part, other, ordered=ordered)
        return part

    def finish(self, part: Partial, count: Value, scaled: str) -> Value:
        if self.op == "norm2":
            norm = part[0] * part[1].apply("sqrt") if self.anchored else part[0].apply("sqrt")
            return norm.to(scaled)
        total = part[0].to(scaled)
        if self.op == "avg":
            return mean(total, count)
        if self.op == "logsumexp":
            return total + logarithm(part[1])
        return total
