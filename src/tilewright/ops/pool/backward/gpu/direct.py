"""The variant that runs every problem: a lane owns one pixel, and loops over the windows that hold it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import GpuLaunch, Program, Static
from tilewright.ops.pool.backward.gpu.arguments import GradientArrays
from tilewright.ops.pool.backward.problem import BackwardProblem
from tilewright.ops.pool.gpu.arguments import LaneDividers


@dataclass(frozen=True)
class GradientDirect(Instance[BackwardProblem]):
    """The variant in which a lane takes `repeat` vectors of channels, and finds their windows once."""

    variant = "direct"
    pattern = "pool_backward_direct_v{vector}_r{repeat}_w{warps}"

    vector: int = knob(1, powers_of_two(16))
    repeat: int = knob(1, powers_of_two(16))
    warps: int = knob(4, powers_of_two(16))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(1), cls(1, 8), cls(4, 4), cls(8, 2))

    def objections(self, problem: BackwardProblem, device: Device) -> Iterable[str]:
        return GradientArrays.of(problem).channel_vector_objections(self.vector)

    def lower(self, problem: BackwardProblem, device: Device) -> Program:
        arrays = GradientArrays.of(problem)
        forward, axes = problem.forward, problem.forward.axes3
        threads = self.warps * device.warp_size
        vectors = ceil_div(forward.channels // self.vector, self.repeat)
        group, planes = (vectors, 1) if forward.channels_last else (1, vectors)
        dilated = any(axis.dilation > 1 for axis in axes)
        # At most so many windows along each axis may hold an element.
        if forward.adaptive:
            candidates = [min(axis.out, ceil_div(axis.out, axis.size) + 1) for axis in axes]
        else:
            candidates = [a.window if dilated else min(a.out, ceil_div(a.window, a.stride)) for a in axes]
        lanes = (problem.output.size // forward.channels) * vectors
        arguments = {
            **arrays.buffers(self.vector, self.vector),
            "params": arrays.geometry.params(fixed_window=True),
            "dividers": LaneDividers.of(1, group, *(axis.size for axis in reversed(axes)), planes),
            "candidates": (
                Static(candidates[0]) if len(forward.axes) < 3 else candidates[0],
                *candidates[1:],
            ),
            "REDUCER": arrays.reducer(device),
            "THREADS": Static(threads),
            "VECTOR": Static(self.vector),
            "REPEAT": Static(self.repeat),
            "DILATED": Static(dilated),
        }
        kernel = "tilewright.ops.pool.backward.gpu.direct_kernel:pool_backward_direct"
        wide = arrays.has_64bit_offsets(lanes * self.repeat * self.vector)
        return Program((GpuLaunch(kernel, ceil_div(lanes, threads), self.warps, arguments, wide),))
