"""The arithmetic of each kind of reducer on the CPU. `ops.reduce.definitions` lists their fields."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from tilewright.backends.cpu.elements import (
    CpuRanking,
    exp_negative,
    logarithm,
    raise_to,
    reciprocal_of_power_of_two,
)
from tilewright.backends.cpu.kernel import Partial
from tilewright.backends.cpu.vectors import Value, constant
from tilewright.ops.reduce.definitions import Reducer


@dataclass(frozen=True)
class CpuReducer(ABC):
    """Emits the code that makes and merges one reducer's partial results."""

    reducer: Reducer

    @property
    def empty(self) -> tuple[float, ...]:
        """The first fields of the partial result of no elements. The others are 0."""
        return (self.reducer.neutral,)

    def without_nans(self, value: Value) -> Value:
        """The elements, with the neutral one in place of each NaN that is skipped."""
        if self.reducer.skips_nan and not math.isnan(self.reducer.neutral):
            return (value == value).where(value, self.reducer.neutral)
        return value

    def as_partial(self, value: Value) -> Partial:
        """Elements as partial results of one element each."""
        return (self.without_nans(value),)

    @abstractmethod
    def merge(self, a: Partial, b: Partial, *, ordered: bool) -> Partial:
        """Merge two partial results. `ordered` says that all of b's elements come after all of a's."""

    def add(self, earlier: Partial, element: Partial) -> Partial:
        """Merge in the partial result of at most one element, which comes later. Inner loops use this."""
        return self.merge(earlier, element, ordered=True)

    def total(self, part: Partial) -> Value:
        """The reduced value."""
        return part[0]


class Sum(CpuReducer):
    """A sum of elements, of their magnitudes or of their squares, or a count of those that are not NaN."""

    @property
    def empty(self) -> tuple[float, ...]:
        return (0,)

    def as_partial(self, value: Value) -> Partial:
        value = self.without_nans(value)
        match self.reducer.mode:
            case "abs":
                return (abs(value),)
            case "square":
                return (value * value,)
            case "count":
                return (_count(value),)
        return (value,)

    def merge(self, a: Partial, b: Partial, *, ordered: bool) -> Partial:
        return (a[0] + b[0],)


class Product(CpuReducer):
    def merge(self, a: Partial, b: Partial, *, ordered: bool) -> Partial:
        return (a[0] * b[0],)


class Truth(CpuReducer):
    """Whether any element, or every element, is not zero. A partial result is 0 or 1."""

    def as_partial(self, value: Value) -> Partial:
        return ((self.without_nans(value) != 0).to("int32"),)

    def merge(self, a: Partial, b: Partial, *, ordered: bool) -> Partial:
        return (a[0] | b[0] if self.reducer.mode == "any" else a[0] & b[0],)


class Extreme(CpuReducer):
    """A minimum, a maximum or the largest magnitude.

    The position of an empty partial result is 0. It ties only if every element is neutral, and then the
    first one should win.
    """

    def as_partial(self, value: Value) -> Partial:
        return (abs(value) if self.reducer.mode == "absmax" else value,)

    def merge(self, a: Partial, b: Partial, *, ordered: bool) -> Partial:
        ranking = CpuRanking(self.reducer.mode != "min", "skip" if self.reducer.skips_nan else "first")
        return ranking.best(a, b, ordered=ordered)


class LogSumExp(CpuReducer):
    """A sum of exp(x - anchor)."""

    @property
    def empty(self) -> tuple[float, ...]:
        return (self.reducer.anchors[0],)

    def as_partial(self, value: Value) -> Partial:
        # An anchor is finite, so -inf, +inf and NaN go into the sum, as 0, +inf and NaN.
        value = self.without_nans(value)
        finite = abs(value) < math.inf
        return finite.where(value, self.reducer.anchors[0]), finite.where(1, (value < 0).where(0, value))

    def merge(self, a: Partial, b: Partial, *, ordered: bool) -> Partial:
        a_leads = a[0] >= b[0]
        leading = a_leads.where(a[1], b[1])
        trailing = a_leads.where(b[1], a[1])
        rescaled = (trailing == math.inf).where(trailing, trailing * exp_negative(abs(a[0] - b[0])))
        return a_leads.where(a[0], b[0]), leading + rescaled

    def total(self, part: Partial) -> Value:
        return part[0] + logarithm(part[1])


class ScaledNorm(CpuReducer):
    """An fp64 norm by Blue's algorithm, which sums the squares of small, medium and large elements apart.

    Small and large elements are scaled into range first. The scales are fixed, so merging only adds.
    """

    _LIMIT = 2.0**480  # medium is from 1 / _LIMIT to _LIMIT, where a sum of 2^63 squares stays in range
    _SCALE = 2.0**600  # scaled by this, even a subnormal has a normal square

    def _scale(self, is_small: Value, is_large: Value) -> Value:
        one = constant(is_small.builder, 1, "fp64", is_small.lanes)
        return is_large.where(1 / self._SCALE, is_small.where(self._SCALE, one))

    def as_partial(self, value: Value) -> Partial:
        value = abs(self.without_nans(value))
        is_small, is_large = value < 1 / self._LIMIT, value > self._LIMIT  # a NaN is medium
        square = raise_to(value * self._scale(is_small, is_large), 2)
        return is_small.where(square, 0), (is_small | is_large).where(0, square), is_large.where(square, 0)

    def merge(self, a: Partial, b: Partial, *, ordered: bool) -> Partial:
        return tuple(first + second for first, second in zip(a, b, strict=True))

    def total(self, part: Partial) -> Value:
        small, medium, large = part
        # Rescale the medium sum and add it to the large or the small one. A dropped sum is negligible.
        is_small, is_large = medium < 1 / self._LIMIT, large > 0
        scale = self._scale(is_small, is_large)
        squares = is_large.where(large, is_small.where(small, 0)) + medium * scale * scale
        return squares.apply("sqrt") * reciprocal_of_power_of_two(scale)


class Moments(CpuReducer):
    """The sum of squared deviations from the mean (M2), in fp64.

    M2 is squares - sum^2 / count for any shift, and cancels least if the shift is near the mean. Within a
    block, a lane's shift is its first element. If that is an outlier, rounding errors grow by at most the
    block's length, for which fp64 has room. Every merge moves the shift to the mean.
    """

    def as_partial(self, value: Value) -> Partial:
        _, zero = value.coerce(0)
        count = _count(value) if self.reducer.skips_nan else zero + 1
        return count, self.without_nans(value), zero, zero

    def add(self, earlier: Partial, element: Partial) -> Partial:
        count, shift, deviations, squares = earlier
        shift = (count == 0).where(element[1], shift)
        deviation = (element[0] == 0).where(0, element[1] - shift)
        return count + element[0], shift, deviations + deviation, squares + deviation * deviation

    def merge(self, a: Partial, b: Partial, *, ordered: bool) -> Partial:
        count = a[0] + b[0]
        # Measuring from one part's shift keeps the mean of equal elements exact.
        base = (a[0] >= b[0]).where(a[1], b[1])
        shift = base + (_shifted(a, base)[2] + _shifted(b, base)[2]) / count.maximum(1)
        a = _shifted(a, shift)
        b = _shifted(b, shift)
        return count, shift, a[2] + b[2], a[3] + b[3]

    def total(self, part: Partial) -> Value:
        count, shift, deviations, squares = part
        offset = deviations / count
        m2 = squares - deviations * offset
        # Squares that overflow may leave any of NaN, inf and -inf. The mean is finite if the elements are.
        m2 = (abs(m2) < math.inf).where(m2.maximum(0), math.inf)
        return (abs(shift + offset) < math.inf).where(m2, math.nan)


def _count(value: Value) -> Value:
    """0 for each NaN and 1 for each number, in the type of the values."""
    _, one = value.coerce(1)
    return (value == value).where(one, 0)


def _shifted(moments: Partial, shift: Value) -> Partial:
    """The moments of the same elements, measured from another shift."""
    count, earlier_shift, deviations, squares = moments
    step = earlier_shift - shift
    moved = deviations + count * step
    return count, shift, moved, squares + step * (deviations + moved)


_KINDS: dict[str, type[CpuReducer]] = {
    "sum": Sum,
    "product": Product,
    "truth": Truth,
    "extreme": Extreme,
    "moments": Moments,
}


def cpu_reducer(reducer: Reducer) -> CpuReducer:
    if reducer.kind == "anchored":
        return LogSumExp(reducer) if reducer.mode == "exp" else ScaledNorm(reducer)
    return _KINDS[reducer.kind](reducer)
