"""The CPU variant: reduce the rows of a window into one line, then reduce along that line."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import CpuLaunch, Program
from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.cpu.numbers import FP32_SUM_TAPS, Steps, Tasks, line_numbers
from tilewright.ops.pool.gpu.by_reduce import ByReduce
from tilewright.ops.pool.problem import PoolProblem

_MOST_PADDED_SPAN = 1 << 12
_MOST_SHEET_COLUMNS = 256
_SPILL = 64  # elements that a partial vector may write past the end of a line
_MOST_INT32_CODE = 1 << 28


def _work_type(problem: PoolProblem) -> str:
    dtype, adds = problem.input.dtype, problem.adds
    if dtype.is_float:
        return "fp64" if problem.needs_fp64 or (adds and problem.taps > FP32_SUM_TAPS) else "fp32"
    return "int64" if adds or dtype.itemsize == 8 else "int32"


def _walk(problem: PoolProblem, width: Axis) -> str:
    if (problem.channels_last and problem.channels > 1) or width.window > 4 * width.size:
        return "pixels"
    if width.stride <= 2 and width.span <= _MOST_PADDED_SPAN and not problem.adaptive:
        return f"stride {width.stride}"
    return "table" if width.out >= 4 else "pixels"


def _suits_sheets(height: Axis, width: Axis) -> bool:
    overlaps = height.stride < height.window <= 64 and height.stride <= 2 and height.dilation == 1
    return overlaps and width.covered <= _MOST_SHEET_COLUMNS


@dataclass(frozen=True)
class Lines(Instance):
    """A task has up to `channels` channels, and lines of about `line` elements in all."""

    variant = "lines"
    backend = "cpu"
    pattern = "pool_lines_c{channels}_l{line}"

    channels: int = knob(512, powers_of_two(4096))
    line: int = knob(8192, powers_of_two(1 << 20))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(64, 2048), cls(2048, 32768))

    def lower(self, problem: PoolProblem, device: Device) -> Program:
        if not any(ByReduce().objections(problem, device)):
            return ByReduce().lower(problem, device)
        (depth, height, width), x_steps = problem.axes3, Steps(*problem.ncdhw(problem.input.strides))
        walk, most = (
            _walk(problem, width),
            max(1, min(self.channels, 4 * self.line // min(width.span, width.size))),
        )
        inner = min(problem.channels, most) if problem.channels_last else 1
        step = ceil_div(width.size, width.out) if problem.adaptive else width.stride
        tile = min(width.out, max(1, (self.line // inner - width.span) // step + 1, width.span // step))
        tile = ceil_div(width.out, ceil_div(width.out, tile))
        columns = (tile - 1) * step + width.span
        pitch = (columns if walk.startswith("stride") else min(columns, width.size)) * inner
        gathers = x_steps.c != 1 if inner > 1 else x_steps.w != 1 and width.size > 1
        sheets = (
            walk.startswith("stride") and not (gathers or problem.indexed) and _suits_sheets(height, width)
        )
        pitch = ceil_div(pitch, 2) * 2 if sheets else ceil_div(pitch, _SPILL) * _SPILL
        strip = max(1, min(height.out, self.line // (pitch * (1 + sheets))))
        counts = (ceil_div(problem.channels, inner), ceil_div(width.out, tile), ceil_div(height.out, strip))
        numbers_taps = problem.index_mode == "window"
        numbers = (
            *x_steps,
            *problem.ncdhw(problem.outputs[0].strides),
            *(Steps(0, 0, 0, 0, 1) if numbers_taps else problem.index_steps),
            *line_numbers(problem),
            *Tasks(problem.channels, inner, strip, tile, pitch, problem.divisor or 0),
        )
        dtype, reach = problem.input.dtype, math.prod(a.size + a.left + a.covered for a in problem.axes)
        code = "int32" if max(reach, problem.taps) < _MOST_INT32_CODE else "int64"
        skips_nan = dtype.is_float and not (problem.propagate_nan or problem.adds)
        traits: tuple[str | float, ...] = (
            problem.op,
            dtype.name,
            _work_type(problem),
            skips_nan,
            problem.power,
        )
        if sheets:
            kernel, traits = "sheets_kernel:pool_sheets", (*traits, width.stride)
        else:
            indices = (problem.outputs[1].dtype.name, code) if problem.indexed else ("", "")
            kernel, traits = "lines_kernel:pool_lines", (*traits, *indices, numbers_taps, walk, gathers)
        work = problem.outputs[0].size * (depth.window * height.window * step + width.window)
        buffers, items = (0, 1, len(problem.outputs)), problem.batch * math.prod(counts) * depth.out
        return Program(
            (CpuLaunch(f"tilewright.ops.pool.cpu.{kernel}", traits, buffers, numbers, items, work),)
        )
