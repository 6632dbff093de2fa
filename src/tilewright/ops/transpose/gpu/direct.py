"""The variant for permutations that keep the last axis: each load is stored as it is."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from tilewright.core.axes import digits
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import GpuLaunch, Program, Static
from tilewright.ops.transpose.gpu.arguments import has_64bit_offsets, pointers
from tilewright.ops.transpose.matrices import launch_order
from tilewright.ops.transpose.problem import TransposeProblem


@dataclass(frozen=True)
class Direct(Instance[TransposeProblem]):
    """The variant in which each thread moves `loads` vectors.

    It runs any problem, but loads scattered words unless the last axis stays.
    """

    variant = "direct"
    pattern = "transpose_direct_l{loads}_w{warps}"
    writes_strided = True

    loads: int = knob(4, powers_of_two(32))
    warps: int = knob(4, powers_of_two(16))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(loads) for loads in (1, 2, 4, 8))

    def lower(self, problem: TransposeProblem, device: Device) -> Program:
        transpose = problem.in_words
        vector = min(transpose.load_vector, transpose.store_vector) if transpose.keeps_last_axis else 1
        first, *rest = transpose.runs
        runs = [first, *launch_order(rest, first.extent, first.extent)]
        lanes = self.loads * self.warps * device.warp_size
        count = transpose.count // vector
        arguments = {
            **pointers(transpose, vector, vector),
            "source": digits(runs, "source", vector, along=True),
            "target": digits(runs, "target", vector, along=True),
            "count": count,
            "LANES": Static(lanes),
            "VECTOR": Static(vector),
        }
        kernel = "tilewright.ops.transpose.gpu.direct_kernel:transpose_direct"
        return Program(
            (GpuLaunch(kernel, ceil_div(count, lanes), self.warps, arguments, has_64bit_offsets(transpose)),)
        )
