"""The variant for one window that is the whole image. It writes dx as one flat array."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import Divider, GpuLaunch, Program, Scalar, Static
from tilewright.ops.pool.backward.gpu.arguments import GradientArrays
from tilewright.ops.pool.backward.problem import BackwardProblem


def max_vector(problem: BackwardProblem) -> int:
    """The most elements that one store can take. Channels-first, it may span at most two planes."""
    if problem.forward.channels_last:
        return GradientArrays.of(problem).max_channel_vector()
    dx = problem.output
    return min(dx.vector_limit(dx.size), 1 << (problem.forward.taps.bit_length() - 1))


@dataclass(frozen=True)
class GradientWholeImage(Instance[BackwardProblem]):
    """The variant in which a lane stores `vector` neighbouring elements of dx."""

    variant = "global"
    pattern = "pool_backward_global_v{vector}_w{warps}"

    vector: int = knob(1, powers_of_two(16))
    warps: int = knob(4, powers_of_two(16))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(1), cls(4), cls(8))

    def objections(self, problem: BackwardProblem, device: Device) -> Iterable[str]:
        if not problem.forward.is_global:
            yield "the window is not the whole image"
        if problem.forward.index_mode == "flat":
            yield "the indices are flat"
        if self.vector > (limit := max_vector(problem)):
            yield f"the result is aligned for stores of {limit} element(s), not {self.vector}"

    def lower(self, problem: BackwardProblem, device: Device) -> Program:
        arrays = GradientArrays.of(problem)
        forward = problem.forward
        threads = self.warps * device.warp_size
        loaded = self.vector if forward.channels_last else 1
        lanes = problem.output.size // self.vector
        buffers = arrays.buffers(loaded, self.vector)
        arguments = {
            **{name: value for name, value in buffers.items() if name != "dx_strides"},
            "batch": forward.batch,
            "channels": Divider.of(forward.channels // loaded),
            "pixels": Divider.of(forward.taps),
            "divisor": Scalar(forward.divisor or forward.taps, "int64"),
            "REDUCER": arrays.reducer(device),
            "THREADS": Static(threads),
            "VECTOR": Static(self.vector),
            "CHANNELS_LAST": Static(forward.channels_last),
        }
        kernel = "tilewright.ops.pool.backward.gpu.whole_kernel:pool_backward_global"
        launch = GpuLaunch(
            kernel, ceil_div(lanes, threads), self.warps, arguments, arrays.has_64bit_offsets(lanes)
        )
        return Program((launch,))
