"""The norm ops as functions with all of their outputs, and seeded inputs for them."""

import numpy as np
from support import numpy_type

from tilewright.core.op import Call
from tilewright.ops.norm import NORM, NORM_BACKWARD
from tilewright.ops.norm.problem import NormBackwardOptions, NormOptions
from tilewright.runtime.dispatch import operation


@operation(NORM)
def norm(
    x,
    weight=None,
    bias=None,
    running_mean=None,
    running_var=None,
    *,
    groups=None,
    training=True,
    activation=None,
    layout="channels_first",
    statistics=True,
    out=None,
    config=None,
):
    inputs = {
        "x": x,
        "weight": weight,
        "bias": bias,
        "running_mean": running_mean,
        "running_var": running_var,
    }
    options = NormOptions(
        groups=groups, training=training, activation=activation, layout=layout, statistics=statistics
    )
    return Call(NORM, inputs, options, out, config)


@operation(NORM_BACKWARD)
def norm_backward(
    dy,
    x=None,
    weight=None,
    bias=None,
    running_mean=None,
    running_var=None,
    mean=None,
    rstd=None,
    *,
    groups=None,
    training=True,
    activation=None,
    layout="channels_first",
    parameters=True,
    out=None,
    config=None,
):
    arrays = (dy, x, weight, bias, running_mean, running_var, mean, rstd)
    options = NormBackwardOptions(
        groups=groups,
        training=training,
        activation=activation,
        layout=layout,
        weight_gradient=parameters,
        bias_gradient=parameters,
    )
    return Call(NORM_BACKWARD, dict(zip(NORM_BACKWARD.inputs, arrays, strict=True)), options, out, config)


def normal(shape, dtype="fp32", seed=0, *, channels_last=False, mean=0.5):
    """Normal data whose axis 1 has the channels, in either memory order."""
    x = np.random.default_rng(seed).normal(mean, 1, shape).astype(numpy_type(dtype))
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if channels_last else x


def positive(shape, dtype="fp32", seed=0):
    return np.random.default_rng(seed).uniform(0.5, 2, shape).astype(numpy_type(dtype))


def affine(channels, dtype="fp32"):
    return {"weight": normal(channels, dtype, 11), "bias": normal(channels, dtype, 12)}


def running(channels, dtype="fp32"):
    return {"running_mean": normal(channels, dtype, 13), "running_var": positive(channels, dtype, 14)}


def saved_statistics(shape, groups, dtype):
    """A mean and an rstd for the backward pass, whose formula takes any."""
    shape = (shape[0], groups) if groups else (shape[1],)
    work = "fp64" if dtype == "fp64" else "fp32"
    return {"mean": normal(shape, work, 15), "rstd": positive(shape, work, 16)}
