"""The CPU variant: a task owns part of one row of dx, and gathers from the rows of windows that hold it."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import CpuLaunch, Program
from tilewright.ops.pool.backward.problem import BackwardProblem
from tilewright.ops.pool.cpu.lines import FP32_SUM_TAPS, axis_numbers


@dataclass(frozen=True)
class Lines(Instance):
    """A task takes up to `channels` channels, and a line of about `line` elements."""

    variant = "lines"
    backend = "cpu"
    pattern = "pool_backward_lines_c{channels}_l{line}"

    channels: int = knob(512, powers_of_two(4096))
    line: int = knob(8192, powers_of_two(1 << 20))

    def lower(self, problem: BackwardProblem, device: Device) -> Program:
        forward, dx = problem.forward, problem.outputs[0]
        depth, height, width = forward.axes3
        inner = min(forward.channels, self.channels) if forward.channels_last else 1
        tile = min(width.size, max(1, self.line // inner))
        counts = (ceil_div(forward.channels, inner), ceil_div(width.size, tile), depth.size, height.size)
        views = (problem.input, problem.index_input or problem.input, dx)
        numbers = (
            *(step for view in views for step in forward.ncdhw(view.strides)),
            *forward.index_steps,
            *axis_numbers(forward),
            *(forward.channels, inner, tile, forward.divisor or 0, forward.index_mode == "window"),
        )
        long_sums = max(forward.taps, problem.input.size // dx.size) > FP32_SUM_TAPS
        work = "float64" if forward.needs_fp64 or long_sums else "float32"
        traits = (dx.dtype.name, work, problem.index_input.dtype.name if problem.index_input else "")
        kernel = "tilewright.ops.pool.backward.cpu.lines_kernel:build"
        buffers, items = (0, 2 if problem.index_input else 0, 1), forward.batch * math.prod(counts)
        return Program((CpuLaunch(kernel, traits, buffers, numbers, items, dx.size + problem.flops),))
