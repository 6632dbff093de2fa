"""Batch norm and group norm."""

from __future__ import annotations

from typing import Any

from tilewright.core.arguments import as_extent
from tilewright.core.errors import ArgumentError
from tilewright.core.instance import Config
from tilewright.core.op import Call
from tilewright.ops.norm import NORM
from tilewright.ops.norm.problem import RUNNING, NormOptions
from tilewright.runtime.dispatch import operation


@operation(NORM)
def batch_norm(
    x: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    *,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    activation: str | None = None,
    layout: str = "channels_first",
    out: Any = None,
    config: Config = None,
) -> Call:
    """Normalize each channel over the batch and the spatial axes, as PyTorch's `batch_norm` does.

    The result is activation((x - mean) / sqrt(variance + eps) * weight + bias), rounded once.

    Args:
        x: A NumPy array, a torch tensor or a CuPy array of fp16, bf16, fp32 or fp64. It has a batch axis, a
            channel axis and 0 to 3 spatial axes. If it is not dense in either memory order, it is copied.
        running_mean, running_var: One value for each channel. Inference normalizes with them. Training
            updates them in place if they are given, with the unbiased variance.
        weight, bias: One value for each channel. The defaults are 1 and 0. These and the running statistics
            have x's type, or fp32 if x has 16 bits.
        training: Normalize with the mean and the variance of x itself.
        momentum: The share that x gets in the updated running statistics.
        eps: A number that is added to the variance.
        activation: None, "relu" or "silu".
        layout: Which axis of x has the channels: "channels_first", "channels_last", or letters like "NHWC".
        out: An array to write the result into.
        config: The kernel instance to run: an `Instance`, its name, or a dict of knobs. The default is
            the one that `explain` shows.

    Returns:
        An array of x's kind, shape, type, device and memory order.

    Examples:
        Standardize two features over a batch, and track their statistics:

        >>> import numpy as np, tilewright as tw
        >>> features = np.array([[1.0, 10.0], [3.0, 50.0]])
        >>> mean, variance = np.zeros(2), np.ones(2)
        >>> tw.batch_norm(features, mean, variance, training=True, momentum=0.5).round(3)
        array([[-1., -1.],
               [ 1.,  1.]])
        >>> mean.tolist(), variance.tolist()
        ([1.0, 15.0], [1.5, 400.5])
    """
    inputs = {
        "x": x,
        "weight": weight,
        "bias": bias,
        "running_mean": running_mean,
        "running_var": running_var,
    }
    for name in RUNNING:
        if getattr(inputs[name], "requires_grad", False):
            raise ArgumentError(f"{name} requires grad, and running statistics have no gradient; detach it")
    options = NormOptions(training=training, momentum=momentum, eps=eps, activation=activation, layout=layout)
    return Call(NORM, inputs, options, out, config)


@operation(NORM, omits=RUNNING)
def group_norm(
    x: Any,
    groups: int,
    weight: Any = None,
    bias: Any = None,
    *,
    eps: float = 1e-5,
    activation: str | None = None,
    layout: str = "channels_first",
    out: Any = None,
    config: Config = None,
) -> Call:
    """Normalize each group of channels of each sample, as PyTorch's `group_norm` does.

    Args:
        x: The array, as in `batch_norm`.
        groups: The number of groups, which divides the number of channels. One group for each channel
            gives an instance norm.
        weight, bias, eps, activation, layout, out, config: As in `batch_norm`.

    Returns:
        An array of x's kind, shape, type, device and memory order.

    Examples:
        Give each colour of an image the same contrast:

        >>> import numpy as np, tilewright as tw
        >>> image = np.float32([[[0, 100], [2, 300]]])  # one sample, two pixels, two colours
        >>> tw.group_norm(image, 2, layout="channels_last").round(3)
        array([[[-1., -1.],
                [ 1.,  1.]]], dtype=float32)
    """
    options = NormOptions(
        groups=as_extent("groups", groups, 1), eps=eps, activation=activation, layout=layout
    )
    return Call(NORM, {"x": x, "weight": weight, "bias": bias}, options, out, config)
