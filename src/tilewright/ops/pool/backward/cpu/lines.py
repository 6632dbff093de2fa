"""The CPU variant: a task owns part of some rows of dx, and gathers from the windows that hold them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import CpuLaunch, Program
from tilewright.ops.pool.backward.problem import BackwardProblem
from tilewright.ops.pool.cpu.numbers import FP32_SUM_TAPS, Steps, Tasks, line_numbers

_MAX_SPAN = 1 << 12


@dataclass(frozen=True)
class Lines(Instance[BackwardProblem]):
    """A task takes up to `channels` channels, and about `line` elements."""

    variant = "lines"
    backend = "cpu"
    pattern = "pool_backward_lines_c{channels}_l{line}"

    channels: int = knob(512, powers_of_two(4096))
    line: int = knob(8192, powers_of_two(1 << 20))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(64, 2048))

    def lower(self, problem: BackwardProblem, device: Device) -> Program:
        forward, dx, indices = problem.forward, problem.output, problem.indices
        depth, height, width = forward.axes3
        inner = min(forward.channels, self.channels) if forward.channels_last else 1
        steps = [
            Steps(*forward.ncdhw(view.strides)) for view in (problem.input, indices or problem.input, dx)
        ]
        walk, gathers = "pixels", inner > 1 and any(each.c != 1 for each in steps)
        if inner == 1 and steps[2].w == 1:
            even = width.stride <= 2 and width.span <= _MAX_SPAN and not forward.adaptive
            neighbours = all(each.w == 1 for each in steps)
            walk = (
                f"stride {width.stride}"
                if even and neighbours
                else "windows"
                if width.dilation == 1
                else walk
            )
        tile = min(width.size, max(2, self.line // inner // 2 * 2))
        strip = max(1, min(height.size, self.line // (tile * inner)))
        counts = (ceil_div(forward.channels, inner), ceil_div(width.size, tile), ceil_div(height.size, strip))
        # At most so many windows reach a tile, and so many rows of windows a row.
        reach = [
            min(
                a.out,
                ceil_div(n * a.out, a.size) + 1 if forward.adaptive else (n + a.span - 2) // a.stride + 1,
            )
            for a, n in zip(forward.axes3, (1, 1, tile), strict=True)
        ]
        scalars = (
            *(number for each in steps for number in each),
            *forward.index_steps,
            *line_numbers(forward),
            *Tasks(forward.channels, inner, strip, tile, reach[2], forward.divisor or 0),
            reach[0] * reach[1],
            forward.batch,
        )
        long_sums = max(forward.taps, problem.input.size // dx.size) > FP32_SUM_TAPS
        work = "fp64" if forward.needs_fp64 or long_sums else "fp32"
        index = indices.dtype.name if indices else ""
        constants = (dx.dtype.name, work, index, forward.index_mode == "window", walk, gathers)
        kernel = "tilewright.ops.pool.backward.cpu.lines_kernel:pool_backward_lines"
        buffers, items = problem.operands.names, forward.batch * math.prod(counts) * depth.size
        return Program((CpuLaunch(kernel, constants, buffers, scalars, items, dx.size + problem.flops),))


VARIANTS = (Lines,)


def choose(problem: BackwardProblem, device: Device) -> Instance:
    return Lines()
