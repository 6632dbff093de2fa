"""The CPU variant of the backward pass. It is the forward pass's, under a name of its own."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.ops.norm.cpu import tasks
from tilewright.ops.norm.problem import NormProblem


@dataclass(frozen=True)
class BackwardTasksInstance(tasks.TasksInstance):
    pattern = tasks.TasksInstance.pattern.replace("norm", "norm_backward")


VARIANTS = (BackwardTasksInstance,)


def choose(problem: NormProblem, device: Device) -> Instance:
    return BackwardTasksInstance(**tasks.choose(problem, device).knobs)
