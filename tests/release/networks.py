"""The models that were pickled and exported. The pickle names these classes, so they must stay here."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.functional import avg_pool2d


class Direct(nn.Module):
    """The release relinked this method."""

    def forward(self, x):
        return F.max_pool2d(x, 2)


class Indirect(nn.Module):
    """The release ran this method under a function mode, and gave the child hooks that lift it."""

    def __init__(self):
        super().__init__()
        self.child = nn.Conv2d(2, 2, 1)

    def forward(self, x):
        return avg_pool2d(self.child(x), 2)


def network():
    """It has each form that `accelerate` knows. Its weights are seeded."""
    model = nn.Sequential(nn.Conv2d(2, 2, 1), nn.MaxPool2d(2), Direct(), Indirect())
    for number, parameter in enumerate(model.parameters()):
        parameter.data = torch.arange(1.0, 1 + parameter.numel()).reshape(parameter.shape).add(number).cos()
    return model


def images(batch=2, side=16):
    """No two values are equal, so that every maximum has one gradient."""
    return torch.arange(batch * 2.0 * side * side).sin().reshape(batch, 2, side, side)


class EveryOperator(nn.Module):
    """A call of each operator in `torch.ops.tilewright`. One has an argument that depends on the shape."""

    def forward(self, x):
        import tilewright as tw

        values, indices = tw.max_pool(x, 2, return_indices=True)
        return (
            tw.max_unpool(values, indices, x.shape[2:]),
            tw.pool_backward(values, "avg", x.shape[2:], 2),
            tw.convert_layout(x, "NCHW", "NHWC"),
            tw.reduce(x, "sum", (2, 3)),
        )


def every_operator_in_pytorch(x):
    values, indices = F.max_pool2d(x, 2, return_indices=True)
    return (
        F.max_unpool2d(values, indices, 2),
        F.interpolate(values, scale_factor=2) / 4,
        x.permute(0, 2, 3, 1),
        x.sum((2, 3)),
    )
