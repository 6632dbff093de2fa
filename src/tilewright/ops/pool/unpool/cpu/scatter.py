"""The CPU variant: one thread writes a group's values in order, so the last wins."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from tilewright.core.axes import flat_numbers
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import CpuLaunch, Program
from tilewright.ops.pool.unpool.problem import UnpoolProblem

_WORDS = {1: "int8", 2: "int16", 4: "int32", 8: "int64"}


class GroupScalars(NamedTuple):
    """The kernel's run-time arguments: counts, and each array's strides from one group to the next."""

    channels: Any
    task_channels: Any
    group_values: Any
    group_places: Any
    place_stride: Any
    value_c: Any
    value_n: Any
    result_c: Any
    result_n: Any
    index_c: Any
    index_n: Any


@dataclass(frozen=True)
class Scatter(Instance[UnpoolProblem]):
    """The variant in which a task takes one group, or in channels-last memory up to `channels` of them."""

    variant = "scatter"
    backend = "cpu"
    pattern = "unpool_scatter_c{channels}"

    channels: int = knob(64, powers_of_two(4096))

    def lower(self, problem: UnpoolProblem, device: Device) -> Program:
        result = problem.output
        channels, batch = problem.groups(result)
        task_channels = min(self.channels, channels.extent) if channels.source == 1 else 1
        place_stride = 1 if problem.flat or problem.group_places == 1 else problem.members(result)[0].source
        scalars = (
            *(channels.extent, task_channels, problem.group_values, problem.group_places, place_stride),
            *(run.source for view in problem.views for run in problem.groups(view)),
            *(number for view in problem.views for number in flat_numbers(problem.members(view))),
        )
        constants = (_WORDS[result.dtype.itemsize], problem.indices.dtype.name)
        items = batch.extent * ceil_div(channels.extent, task_channels)
        kernel = "tilewright.ops.pool.unpool.cpu.scatter_kernel:unpool_scatter"
        refusal = f"indices holds a value out of range; output_size allows -1 to {problem.group_places - 1}"
        return Program(
            (CpuLaunch(kernel, constants, problem.operands.names, scalars, items, 4 * result.size, refusal),)
        )


VARIANTS = (Scatter,)


def choose(problem: UnpoolProblem, device: Device) -> Instance:
    return Scatter()
