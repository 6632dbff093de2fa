"""The norms and their gradient in NumPy, in fp64, with a bound on each result's rounding error."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tilewright.core.op import Expected
from tilewright.ops.norm.problem import NormProblem

_CHANNEL_AXES = (0, 3)


class _Grouped:
    """Reshapes a problem's arrays so that they broadcast against [batch, group, channel in group, pixel]."""

    def __init__(self, problem: NormProblem) -> None:
        self.problem = problem
        self.groups = problem.groups or problem.channels
        self.group_size = problem.channels // self.groups
        self.cohort_axes = (0, 2, 3) if problem.groups is None else (2, 3)
        self.unit = 2.0**-problem.work_type.mantissa_bits
        # The relative error of a sum. Narrower types add in trees or in fp64, and fp64 may add in order.
        self.sum_error = 32 * self.unit + 2.0**-50 * math.sqrt(
            problem.batch * problem.pixels * self.group_size
        )

    def data(self, x: np.ndarray) -> np.ndarray:
        problem = self.problem
        planes = np.moveaxis(x, problem.channel_axis, 1).astype(np.float64, order="C")
        return planes.reshape(problem.batch, self.groups, self.group_size, problem.pixels)

    def parameter(self, values: np.ndarray | None, default: float) -> Any:
        if values is None:
            return default
        return values.astype(np.float64).reshape(self.groups, self.group_size, 1)

    def statistic(self, values: np.ndarray) -> np.ndarray:
        return values.astype(np.float64).reshape(*self.problem.statistics_shape, 1, 1)

    def cohort_mean(self, values: np.ndarray) -> np.ndarray:
        return values.sum(self.cohort_axes, keepdims=True) / max(1, self.problem.cohort_size)

    def running(self, arrays: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the rstd of inference."""
        variance = self.statistic(arrays["running_var"])
        return self.statistic(arrays["running_mean"]), 1 / np.sqrt(variance + self.problem.eps)

    def like_x(self, label: str, values: np.ndarray, error: np.ndarray) -> Expected:
        problem = self.problem
        shape = np.moveaxis(np.broadcast_to(0, problem.x.shape), problem.channel_axis, 1).shape
        values, error = (
            np.moveaxis(each.reshape(shape), 1, problem.channel_axis) for each in (values, error)
        )
        return Expected(label, values, error)

    def small(self, name: str, values: np.ndarray, error: np.ndarray) -> Expected:
        shape = self.problem.outputs[name].shape
        return Expected(name, values.reshape(shape), error.reshape(shape))


def _sigmoid(z: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-z))


def _magnitude(values: np.ndarray) -> np.ndarray:
    """Absolute values for an error bound. A NaN or an infinity adds nothing, since it must match exactly."""
    return np.where(np.isfinite(values), np.abs(values), 0)


@np.errstate(all="ignore")
def reference(problem: NormProblem, x: np.ndarray, **arrays: np.ndarray) -> tuple[Expected, ...]:
    grouped = _Grouped(problem)
    x = grouped.data(x)
    weight = grouped.parameter(arrays.get("weight"), 1.0)
    bias = grouped.parameter(arrays.get("bias"), 0.0)
    if problem.training:
        mean = grouped.cohort_mean(x)
        mean += grouped.cohort_mean(x - mean)  # this also turns an infinite mean into NaN
        variance = grouped.cohort_mean((x - mean) ** 2)
        rstd = 1 / np.sqrt(variance + problem.eps)
        mean_error = grouped.unit * np.abs(mean) + grouped.sum_error * np.sqrt(variance)
    else:
        mean, rstd = grouped.running(arrays)
        mean_error = np.zeros_like(mean)
    y = (x - mean) * (rstd * weight)
    error = grouped.sum_error * (_magnitude(y) + np.abs(bias)) + mean_error * np.abs(rstd * weight)
    y += bias
    if problem.activation == "relu":
        y = np.where(y < 0, 0, y)
    elif problem.activation == "silu":
        y *= _sigmoid(y)
        error *= 2
    result = grouped.like_x("value", y, error)
    if "mean" not in problem.outputs.names:
        return (result,)
    return (
        result,
        grouped.small("mean", mean, mean_error),
        grouped.small("rstd", rstd, grouped.sum_error * rstd),
    )


@np.errstate(all="ignore")
def backward_reference(
    problem: NormProblem, dy: np.ndarray, x: np.ndarray, **arrays: np.ndarray
) -> tuple[Expected, ...]:
    grouped = _Grouped(problem)
    dy = grouped.data(dy)
    weight = grouped.parameter(arrays.get("weight"), 1.0)
    bias = grouped.parameter(arrays.get("bias"), 0.0)
    if problem.reads_running:
        mean, rstd = grouped.running(arrays)
    else:
        mean, rstd = grouped.statistic(arrays["mean"]), grouped.statistic(arrays["rstd"])
    normal = (grouped.data(x) - mean) * rstd
    # The size of `normal` for error bounds, with room for a mean that was rounded to its type.
    size = _magnitude(normal) + 1 + np.abs(mean * rstd) / 16

    # dz is the gradient before the activation.
    dz = dy
    dz_error = grouped.sum_error * _magnitude(dy)
    if problem.activation is not None:
        z = normal * weight + bias
        z_error = grouped.sum_error * (size * np.abs(weight) + np.abs(bias))
        if problem.activation == "relu":
            dz = np.where(z <= 0, 0, dy)
            dz_error += np.where(np.abs(z) < z_error, _magnitude(dy), 0)  # rounding may flip the sign of z
        else:
            sigmoid = _sigmoid(z)
            dz = dy * (sigmoid * (1 + z * (1 - sigmoid)))
            dz_error += z_error * _magnitude(dy)

    dx = dz * weight
    dx_error = dz_error * np.abs(weight)
    if problem.training:
        dx = dx - grouped.cohort_mean(dx) - normal * grouped.cohort_mean(dx * normal)
        dx_error = dx_error + grouped.cohort_mean(dx_error) + size * grouped.cohort_mean(dx_error * size)
    results = [grouped.like_x("gradient", dx * rstd, dx_error * np.abs(rstd))]
    if "dweight" in problem.outputs.names:
        error = (dz_error * size).sum(_CHANNEL_AXES)
        results.append(grouped.small("dweight", (dz * normal).sum(_CHANNEL_AXES), error))
    if "dbias" in problem.outputs.names:
        results.append(grouped.small("dbias", dz.sum(_CHANNEL_AXES), dz_error.sum(_CHANNEL_AXES)))
    return tuple(results)
