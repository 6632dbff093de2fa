"""The variant that runs every problem: a lane owns one pixel, and loops over the windows that hold it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import GpuLaunch, Program, Static
from tilewright.ops.pool.backward.gpu.arguments import Sides
from tilewright.ops.pool.backward.problem import BackwardProblem
from tilewright.ops.pool.gpu.arguments import Lanes


@dataclass(frozen=True)
class Direct(Instance[BackwardProblem]):
    """A lane takes `repeat` vectors of channels, which share the work of finding the windows."""

    variant = "direct"
    pattern = "pool_backward_direct_v{vector}_r{repeat}_w{warps}"

    vector: int = knob(1, powers_of_two(16))
    repeat: int = knob(1, powers_of_two(16))
    warps: int = knob(4, powers_of_two(16))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(1), cls(1, 8), cls(4, 4), cls(8, 2))

    def objections(self, problem: BackwardProblem, device: Device) -> Iterable[str]:
        return Sides.of(problem).channel_vector_objections(self.vector)

    def lower(self, problem: BackwardProblem, device: Device) -> Program:
        sides, forward, threads = Sides.of(problem), problem.forward, self.warps * device.warp_size
        axes, vectors = forward.axes3, ceil_div(forward.channels // self.vector, self.repeat)
        group, planes = (vectors, 1) if forward.channels_last else (1, vectors)
        dilated = any(axis.dilation > 1 for axis in axes)
        if forward.adaptive:
            tries = [min(axis.out, ceil_div(axis.out, axis.size) + 1) for axis in axes]
        else:
            tries = [a.window if dilated else min(a.out, ceil_div(a.window, a.stride)) for a in axes]
        lanes = problem.output.size // forward.channels * vectors
        arguments = {
            **sides.buffers(self.vector, self.vector),
            "frame": sides.geometry.frame(fixed_window=True),
            "lanes": Lanes.of(1, group, *(axis.size for axis in reversed(axes)), planes),
            "tries": (Static(tries[0]) if len(forward.axes) < 3 else tries[0], *tries[1:]),
            "RULE": sides.rule(device),
            **{"THREADS": Static(threads), "VECTOR": Static(self.vector), "REPEAT": Static(self.repeat)},
            "DILATED": Static(dilated),
        }
        kernel = "tilewright.ops.pool.backward.gpu.direct_kernel:pool_backward_direct"
        launch = GpuLaunch(
            kernel,
            ceil_div(lanes, threads),
            self.warps,
            arguments,
            sides.is_wide(lanes * self.repeat * self.vector),
        )
        return Program((launch,))
