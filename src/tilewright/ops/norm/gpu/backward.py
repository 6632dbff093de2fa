"""The GPU variants of the backward pass. They are the forward pass's, under names of their own."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.ops.norm.gpu import heuristic
from tilewright.ops.norm.gpu.columns import ColumnsInstance
from tilewright.ops.norm.gpu.planes import ChannelsInstance, PlanesInstance
from tilewright.ops.norm.gpu.registers import RegistersInstance
from tilewright.ops.norm.problem import NormProblem


@dataclass(frozen=True)
class BackwardColumnsInstance(ColumnsInstance):
    pattern = ColumnsInstance.pattern.replace("norm", "norm_backward")


@dataclass(frozen=True)
class BackwardPlanesInstance(PlanesInstance):
    pattern = PlanesInstance.pattern.replace("norm", "norm_backward")


@dataclass(frozen=True)
class BackwardChannelsInstance(ChannelsInstance):
    pattern = ChannelsInstance.pattern.replace("norm", "norm_backward")


@dataclass(frozen=True)
class BackwardRegistersInstance(RegistersInstance):
    pattern = RegistersInstance.pattern.replace("norm", "norm_backward")


VARIANTS = (
    BackwardColumnsInstance,
    BackwardPlanesInstance,
    BackwardChannelsInstance,
    BackwardRegistersInstance,
)


def choose(problem: NormProblem, device: Device) -> Instance:
    chosen = heuristic.choose(problem, device)
    return next(each for each in VARIANTS if each.variant == chosen.variant)(**chosen.knobs)
