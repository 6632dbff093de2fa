"""A checked call of a norm or of its gradient.

A cohort is the set of elements that share a mean and a variance. In a batch norm that is one channel of all
samples, and in a group norm one group of channels of one sample. `rstd` is 1 / sqrt(variance + eps).
An empty cohort has a mean and a variance of 0.
"""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilewright.core.arguments import as_choice, as_extent, as_flag
from tilewright.core.dtypes import BF16, FP16, FP32, FP64, DType
from tilewright.core.errors import ArgumentError, ArgumentTypeError, show
from tilewright.core.layout import read_layout
from tilewright.core.op import Options
from tilewright.core.operands import Operands
from tilewright.core.problem import Problem
from tilewright.core.views import View, dense_strides

ACTIVATIONS = ("relu", "silu")
RUNNING = ("running_mean", "running_var")
_PER_CHANNEL = ("weight", "bias", *RUNNING)


@dataclass(frozen=True, kw_only=True)
class _SharedOptions(Options):
    groups: Any = None  # None for a batch norm
    training: Any = True  # whether the statistics are x's own, and not the running ones
    eps: Any = 1e-5
    activation: Any = None
    layout: Any = "channels_first"


@dataclass(frozen=True, kw_only=True)
class NormOptions(_SharedOptions):
    """The options of the forward pass. With `statistics`, `mean` and `rstd` are outputs too."""

    momentum: Any = 0.1
    statistics: Any = False


@dataclass(frozen=True, kw_only=True)
class NormBackwardOptions(_SharedOptions):
    """The options of the backward pass. The two flags ask for the outputs `dweight` and `dbias`.

    It takes `mean` and `rstd`. If `training` is False, it may take the running statistics instead.
    """

    weight_gradient: Any = False
    bias_gradient: Any = False


@dataclass(frozen=True)
class NormProblem(Problem):
    """A norm, or its gradient if there is an input `dy`. Every operand is dense.

    `channels_last` is the order in memory, whichever axis `channel_axis` is.
    """

    groups: int | None
    training: bool
    eps: float
    activation: str | None
    channel_axis: int
    channels_last: bool
    momentum: float = 0.0

    @property
    def x(self) -> View:
        return self.inputs["x"]

    @property
    def is_backward(self) -> bool:
        return "dy" in self.inputs.names

    @property
    def batch(self) -> int:
        return self.x.shape[0]

    @property
    def channels(self) -> int:
        return self.x.shape[self.channel_axis]

    @property
    def pixels(self) -> int:
        """The elements of one channel of one sample."""
        return math.prod(size for axis, size in enumerate(self.x.shape) if axis not in (0, self.channel_axis))

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (self.channels,) if self.groups is None else (self.batch, self.groups)

    @property
    def cohorts(self) -> int:
        return math.prod(self.statistics_shape)

    @property
    def cohort_size(self) -> int:
        return self.pixels * (self.batch if self.groups is None else self.channels // self.groups)

    @property
    def work_type(self) -> DType:
        """The type of the arithmetic, and of `mean` and `rstd`."""
        return FP64 if self.x.dtype is FP64 else FP32

    @property
    def reads_running(self) -> bool:
        """Whether x is normalized with the running statistics."""
        return not self.training and "running_mean" in self.inputs.names

    @property
    def needs_sums(self) -> bool:
        """Whether anything is summed. If not, the problem is elementwise."""
        return self.training or (self.is_backward and len(self.outputs) > 1)

    @property
    def inputs_written(self) -> tuple[str, ...]:
        if self.training and "running_mean" in self.inputs.names and self.x.size > 0:
            return RUNNING
        return ()

    @property
    def independent_results(self) -> int:
        return self.cohorts if self.needs_sums else self.x.size

    @property
    def flops(self) -> int:
        return self.x.size * (7 if self.needs_sums else 3)

    @property
    def signature(self) -> dict[str, Any]:
        return {
            "dtype": self.x.dtype.name,
            "sizes": [self.batch, self.channels, self.pixels],
            "channels_last": self.channels_last,
            "groups": self.groups,
            "training": self.training,
            "sums": self.needs_sums,
            "activation": self.activation,
        }

    @property
    def fill(self) -> str:
        return "uniform"

    def sample_inputs(self) -> dict[str, np.ndarray]:
        random = np.random.default_rng(0)
        return {
            name: view.dtype.cast(random.uniform(0.25, 2, view.shape))
            for name, view in self.inputs.items()
            if name in ("running_var", "rstd")
        }


def _as_finite(name: str, value: Any) -> float:
    if isinstance(value, bool) or not (isinstance(value, numbers.Real) or type(value).__name__ == "SymFloat"):
        raise ArgumentTypeError(f"{name}={show(value)} is not a number; pass a float")
    if not 0 <= value < 1e38:
        raise ArgumentError(f"{name}={show(value)} is out of range; use a finite number that is not negative")
    return float(value)


def _as_groups(value: Any, channels: int) -> int | None:
    if value is None:
        return None
    groups = as_extent("groups", value, 1)
    if channels == 0 or channels % groups != 0:
        raise ArgumentError(f"groups={groups} does not divide x's {channels} channels; use a divisor")
    return groups


def _dense_input(
    name: str, view: View, shape: tuple[int, ...], types: tuple[DType, ...], order: list[int] | None = None
) -> View:
    """Check an input, and give the view that the kernels need of it."""
    if view.shape != shape:
        raise ArgumentError(f"{name} has shape {show(view.shape)}; pass one of shape {show(shape)}")
    if view.dtype not in types:
        names = " or ".join(dict.fromkeys(each.name for each in types))
        raise ArgumentTypeError(f"{name} has dtype {view.dtype}; convert it to {names}")
    strides = dense_strides(shape, order)
    if view.has_strides(strides):
        return replace(view, strides=strides)
    return View(shape, strides, view.dtype)


def _require_pair(inputs: Operands, first: str, second: str) -> None:
    if (first in inputs.names) != (second in inputs.names):
        raise ArgumentError(f"only one of {first} and {second} is given; pass both or neither")


def _describe_inputs(inputs: Operands, options: _SharedOptions, output: str) -> NormProblem:
    """The problem with only its first output, which is like x."""
    x = inputs["x"]
    layout = read_layout(options.layout, x.shape, op="a norm", min_spatial=0)
    axis = layout.channel_axis(len(x.shape))
    channels_last = layout.is_channels_last(x)
    order = layout.memory_order(len(x.shape), channels_last)
    problem = NormProblem(
        inputs,
        Operands({output: View.dense(x.shape, x.dtype, order)}),
        groups=_as_groups(options.groups, x.shape[axis]),
        training=as_flag("training", options.training),
        eps=_as_finite("eps", options.eps),
        activation=None
        if options.activation is None
        else as_choice("activation", options.activation, ACTIVATIONS),
        channel_axis=axis,
        channels_last=channels_last,
    )
    _require_pair(inputs, *RUNNING)
    if problem.groups is not None and (not problem.training or "running_mean" in inputs.names):
        raise ArgumentError("a group norm has no running statistics and no inference mode; leave them out")
    views = {}
    for name, view in inputs.items():
        if name == "x":
            views[name] = _dense_input(name, view, x.shape, (FP16, BF16, FP32, FP64), order)
        elif name == "dy":
            views[name] = _dense_input(name, view, x.shape, (x.dtype,), order)
        elif name in _PER_CHANNEL:
            views[name] = _dense_input(name, view, (problem.channels,), (x.dtype, problem.work_type))
        else:
            views[name] = _dense_input(name, view, problem.statistics_shape, (problem.work_type,))
    return replace(problem, inputs=Operands(views))


def describe(inputs: Operands, options: NormOptions) -> NormProblem:
    problem = _describe_inputs(inputs, options, "y")
    if not problem.training and not problem.reads_running:
        raise ArgumentError("inference needs running_mean and running_var; pass them, or training=True")
    if problem.training and problem.groups is None and problem.cohort_size == 1:
        raise ArgumentError(
            f"x has shape {show(problem.x.shape)}, so a channel has one value and no variance; "
            "train on a larger batch"
        )
    outputs = problem.outputs
    if as_flag("statistics", options.statistics):
        statistic = View.dense(problem.statistics_shape, problem.work_type)
        outputs |= Operands(mean=statistic, rstd=statistic)
    return replace(problem, outputs=outputs, momentum=_as_finite("momentum", options.momentum))


def for_training(problem: NormProblem, options: NormOptions) -> NormOptions:
    return replace(options, statistics=True)


def describe_backward(inputs: Operands, options: NormBackwardOptions) -> NormProblem:
    if "x" not in inputs.names:
        raise ArgumentError("the gradient of a norm needs the norm's input; pass x")
    problem = _describe_inputs(inputs, options, "dx")
    _require_pair(inputs, "mean", "rstd")
    if ("mean" in inputs.names) == ("running_mean" in inputs.names) or (
        problem.training and "mean" not in inputs.names
    ):
        raise ArgumentError(
            "pass mean and rstd, or with training=False the running statistics in their place"
        )

    def like(*names: str) -> View:
        """A gradient has its parameter's type. If that is absent, it has the type of another."""
        dtype = next(inputs[name].dtype for name in (*names, "running_mean", "x") if name in inputs.names)
        return View.dense((problem.channels,), dtype)

    parameters = Operands(
        dweight=like("weight", "bias") if as_flag("weight_gradient", options.weight_gradient) else None,
        dbias=like("bias", "weight") if as_flag("bias_gradient", options.bias_gradient) else None,
    )
    return replace(problem, outputs=problem.outputs | parameters)
