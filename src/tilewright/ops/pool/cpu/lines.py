"""The CPU variant: reduce the rows of a window into one line, then reduce along that line."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import CpuLaunch, Program
from tilewright.ops.pool.problem import PoolProblem

FP32_SUM_TAPS = 1 << 12  # past this many taps a running fp32 sum drifts, so fp64 takes over


def _work_type(problem: PoolProblem) -> str:
    dtype, adds = problem.input.dtype, problem.adds
    if dtype.is_float:
        return "float64" if problem.needs_fp64 or (adds and problem.taps > FP32_SUM_TAPS) else "float32"
    return "int64" if adds or dtype.itemsize == 8 else "int32"


def axis_numbers(problem: PoolProblem) -> list[int]:
    """Eight numbers for each of depth, height and width. A stride of 0 marks adaptive windows."""
    numbers: list[int] = []
    for a in problem.axes3:
        stride = 0 if problem.adaptive else a.stride
        numbers += [a.size, a.out, a.window, stride, a.dilation, a.left, *problem.counted_range(a)]
    return numbers


@dataclass(frozen=True)
class Lines(Instance):
    """A task is part of one output row: up to `channels` channels, and a line of about `line` elements."""

    variant = "lines"
    backend = "cpu"
    pattern = "pool_lines_c{channels}_l{line}"

    channels: int = knob(512, powers_of_two(4096))
    line: int = knob(8192, powers_of_two(1 << 20))

    def lower(self, problem: PoolProblem, device: Device) -> Program:
        depth, height, width = problem.axes3
        most = max(1, min(self.channels, 4 * self.line // min(width.span, width.size)))
        inner = min(problem.channels, most) if problem.channels_last else 1
        step = ceil_div(width.size, width.out) if problem.adaptive else width.stride
        tile = min(width.out, max(1, (self.line // inner - width.span) // step + 1, width.span // step))
        columns = min(width.size, (tile - 1) * step + width.span)
        counts = (ceil_div(problem.channels, inner), ceil_div(width.out, tile))
        items = problem.batch * math.prod(counts) * depth.out * height.out
        numbers = (
            *problem.ncdhw(problem.input.strides),
            *problem.ncdhw(problem.outputs[0].strides),
            *problem.index_steps,
            *axis_numbers(problem),
            *(problem.channels, inner, tile, columns, problem.divisor or 0, problem.index_mode == "window"),
        )
        dtype = problem.input.dtype
        traits = (
            problem.op,
            dtype.name,
            _work_type(problem),
            int(dtype.is_float and not problem.propagate_nan),
            problem.outputs[1].dtype.name if problem.indexed else "",
            problem.power,
        )
        work = problem.outputs[0].size * (depth.window * height.window * step + width.window)
        buffers = (0, 1, len(problem.outputs))
        return Program(
            (CpuLaunch("tilewright.ops.pool.cpu.lines_kernel:build", traits, buffers, numbers, items, work),)
        )
