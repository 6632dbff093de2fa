"""The norms' elementwise arithmetic on the CPU, and access to their operands.

In the backward pass, dz is the gradient before the activation, and `centred` is x - mean.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.backends.cpu.elements import decode, encode, exp_negative, storage
from tilewright.backends.cpu.kernel import KernelBuilder
from tilewright.backends.cpu.memory import Span
from tilewright.backends.cpu.vectors import Value
from tilewright.core.dtypes import DTYPES


class Coefficients(NamedTuple):
    """What the elementwise pass needs of a column.

    y is activation(centred * scale + bias), and dx is dz * scale - offset - centred * slope.
    """

    mean: Value
    scale: Value
    bias: Value
    offset: Value
    slope: Value


def _sigmoid(z: Value) -> Value:
    small = exp_negative(abs(z))
    return (z < 0).where(small, 1) / (small + 1)


class CpuNorm:
    """A kernel's operands, by name, and the formulas on them."""

    def __init__(self, k: KernelBuilder, types: Sequence[str], training: bool, activation: str) -> None:
        self._k = k
        self._types = {name: DTYPES[each] for name, each in zip(k.buffers, types, strict=True)}
        self._pointers = {name: k.buffer(name, storage(dtype)) for name, dtype in self._types.items()}
        self.training = training
        self.activation = activation
        self.work = "fp64" if self._types["x"].name == "fp64" else "fp32"
        self.is_backward = self.has("dy")
        self.result = "dx" if self.is_backward else "y"

    def has(self, name: str) -> bool:
        return name in self._types

    def load(self, name: str, start: Value, span: Span) -> Value:
        """Elements of an operand, in the work type."""
        return decode(self._k, (self._pointers[name] + start).load(span), self._types[name], self.work)

    def store(self, name: str, start: Value, span: Span, value: Value) -> None:
        (self._pointers[name] + start).store(span, encode(self._k, value, self._types[name]))

    def parameter(self, name: str, channel: Value, span: Span) -> Value:
        """The weight or the bias. An absent one changes nothing."""
        if self.has(name):
            return self.load(name, channel, span)
        return self._k.constant(name == "weight", self.work, span.lanes)

    def prefetch(self, start: Value, span: Span, *, result: bool = False) -> None:
        """Start to bring the inputs into the cache, and with `result` also the lines that it overwrites."""
        names = ["x", "dy"] if self.is_backward else ["x"]
        if result:
            names.append(self.result)
        for name in names:
            self._k.prefetch(self._pointers[name] + start, span)

    def statistics(self, cohort: Value, span: Span, eps: Value) -> tuple[Value, Value]:
        """The cohorts' mean and rstd."""
        if self.training or not self.has("running_mean"):
            return self.load("mean", cohort, span), self.load("rstd", cohort, span)
        deviation = (self.load("running_var", cohort, span) + eps.to(self.work)).apply("sqrt")
        return self.load("running_mean", cohort, span), self._k.constant(1, self.work) / deviation

    def gradient_terms(self, start: Value, span: Span, column: Coefficients) -> tuple[Value, Value]:
        """dz and `centred`. dz is 0 in masked lanes."""
        centred = self.load("x", start, span) - column.mean
        dz = self.load("dy", start, span)
        z = centred.apply("fmuladd", column.scale, column.bias)
        if self.activation == "relu":
            dz = (z <= 0).where(0, dz)
        elif self.activation == "silu":
            sigmoid = _sigmoid(z)
            dz *= sigmoid * (1 + z * (1 - sigmoid))
        return dz, centred

    def store_result(self, start: Value, span: Span, column: Coefficients) -> None:
        """Compute y or dx, and store it."""
        if self.is_backward:
            dz, centred = self.gradient_terms(start, span, column)
            result = dz * column.scale
            if self.training:
                result = result - column.offset - centred * column.slope
        else:
            result = (self.load("x", start, span) - column.mean).apply("fmuladd", column.scale, column.bias)
            if self.activation == "relu":
                result = (result < 0).where(0, result)
            elif self.activation == "silu":
                result *= _sigmoid(result)
        self.store(self.result, start, span, result)
