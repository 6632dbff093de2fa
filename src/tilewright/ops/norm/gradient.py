"""The first and second derivatives of the norms."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor

from tilewright.backends.tensors import torch_dtype
from tilewright.core.op import Call
from tilewright.ops.norm import NORM_BACKWARD
from tilewright.ops.norm.problem import NormBackwardOptions, NormOptions, NormProblem
from tilewright.runtime.autograd.functions import apply
from tilewright.runtime.autograd.gradient import Buffers, Gradient, Tensors
from tilewright.runtime.chain import Chain


class NormGradient(Gradient[NormProblem, NormOptions]):
    """The gradient of a norm. It saves the inputs and the statistics, and recomputes the activation."""

    @cached_property
    def differentiable(self) -> tuple[str, ...]:
        return ("y",)

    @cached_property
    def _parameters(self) -> tuple[str, ...]:
        return tuple(name for name in ("weight", "bias") if name in self.problem.inputs.names)

    @property
    def saved(self) -> tuple[str, ...]:
        return ("x", *self._parameters, "mean", "rstd")

    @cached_property
    def _backward_options(self) -> NormBackwardOptions:
        options = self.options
        return NormBackwardOptions(
            groups=options.groups,
            training=options.training,
            activation=options.activation,
            layout=options.layout,
            weight_gradient="weight" in self._parameters,
            bias_gradient="bias" in self._parameters,
            eps=options.eps,
        )

    def backward(self, gradients: Tensors, saved: Tensors) -> Tensors:
        statistics = {name: saved[name].detach() for name in ("mean", "rstd")}
        call = Call(NORM_BACKWARD, {"dy": gradients["y"], **saved, **statistics}, self._backward_options)
        return dict(zip(("x", *self._parameters), apply(call), strict=True))

    def plan_backward(self, chain: Chain, gradients: Buffers, saved: Buffers) -> Buffers | None:
        inputs = {"dy": gradients["y"], **saved}
        needed = chain.describe(NORM_BACKWARD, inputs, self._backward_options).inputs
        if not all(inputs[name].view.has_strides(view.strides) for name, view in needed.items()):
            return None
        outputs = chain.add(NORM_BACKWARD, inputs, self._backward_options)
        return dict(zip(("x", *self._parameters), outputs.values(), strict=True))


def _activation_derivatives(activation: str | None, z: Tensor) -> tuple[Tensor | float, Tensor | float]:
    """The activation's first and second derivative at z."""
    if activation is None:
        return 1.0, 0.0
    if activation == "relu":
        return (~(z <= 0)).to(z.dtype), 0.0
    sigmoid = z.sigmoid()
    return sigmoid * (1 + z * (1 - sigmoid)), sigmoid * (1 - sigmoid) * (2 + z * (1 - 2 * sigmoid))


class NormSecondDerivative(Gradient[NormProblem, NormBackwardOptions]):
    """The gradient of the backward pass, in PyTorch's operators.

    In training, `mean` and `rstd` count as functions of x, so their share is part of x's gradient. Tensors
    are reshaped to broadcast against [batch, group, channel in group, pixel].
    """

    @property
    def saved(self) -> tuple[str, ...]:
        return self.problem.inputs.names

    @property
    def _groups(self) -> tuple[int, int]:
        """The number of groups, and the channels in each."""
        groups = self.problem.channels if self.problem.groups is None else self.problem.groups
        return groups, self.problem.channels // groups

    def _data(self, tensor: Tensor) -> Tensor:
        problem = self.problem
        planes = tensor.movedim(problem.channel_axis, 1).to(torch_dtype(problem.work_type))
        return planes.reshape(problem.batch, *self._groups, problem.pixels)

    def _per_channel(self, tensors: Tensors, name: str, default: float = 0.0) -> Tensor | float:
        if name not in tensors:
            return default
        return tensors[name].to(torch_dtype(self.problem.work_type)).reshape(*self._groups, 1)

    def _cohort_mean(self, tensor: Tensor) -> Tensor:
        return tensor.mean((0, 2, 3) if self.problem.groups is None else (2, 3), keepdim=True)

    def _normalized(self, saved: Tensors) -> tuple[Tensor, Tensor]:
        """(x - mean) * rstd, and rstd."""
        problem, x = self.problem, self._data(saved["x"])
        if problem.training:
            centred = x - self._cohort_mean(x)
            rstd = torch.rsqrt(self._cohort_mean(centred * centred) + problem.eps)
        elif problem.reads_running:
            centred = x - self._per_channel(saved, "running_mean")
            rstd = torch.rsqrt(self._per_channel(saved, "running_var") + problem.eps)
        else:
            centred = x - self._per_channel(saved, "mean")
            rstd = self._per_channel(saved, "rstd")
        return centred * rstd, rstd

    def backward(self, gradients: Tensors, saved: Tensors) -> Tensors:
        problem, mean = self.problem, self._cohort_mean
        normal, rstd = self._normalized(saved)

        def project(tensor: Tensor) -> Tensor:
            """The symmetric linear map in dx = rstd * project(weight * dz)."""
            if not problem.training:
                return tensor
            return tensor - mean(tensor) - normal * mean(tensor * normal)

        dy = self._data(saved["dy"])
        weight = self._per_channel(saved, "weight", 1.0)
        z = normal * weight + self._per_channel(saved, "bias")
        slope, curvature = _activation_derivatives(problem.activation, z)
        dz = dy * slope

        # Each of_NAME is the gradient with respect to NAME.
        of_dx = self._data(gradients["dx"])
        of_dweight = self._per_channel(gradients, "dweight")
        projected = rstd * project(of_dx)
        of_dz = projected * weight + of_dweight * normal + self._per_channel(gradients, "dbias")
        of_z = of_dz * dy * curvature
        of_normal = dz * of_dweight + of_z * weight
        if problem.training:
            weighted = dz * weight
            of_normal = of_normal - rstd * (of_dx * mean(weighted * normal) + weighted * mean(of_dx * normal))
            of_x = rstd * (project(of_normal) - normal * mean(weighted * projected))
        else:
            of_x = rstd * of_normal

        planes = saved["x"].movedim(problem.channel_axis, 1).shape
        found = {
            "dy": (of_dz * slope).reshape(planes).movedim(1, problem.channel_axis),
            "x": of_x.reshape(planes).movedim(1, problem.channel_axis),
            "weight": (dz * projected + of_z * normal).sum((0, 3)).flatten(),
            "bias": of_z.sum((0, 3)).flatten(),
        }
        return {name: each.to(saved[name].dtype) for name, each in found.items() if name in saved}
