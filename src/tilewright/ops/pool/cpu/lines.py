"""The CPU variant: reduce the rows of a window into one line, then reduce along that line."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from tilewright.backends.cpu.host import CACHE_LINE_BYTES
from tilewright.core.device import Device
from tilewright.core.dtypes import FP32, FP64
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import CpuLaunch, Program
from tilewright.ops.pool.cpu.numbers import (
    FP32_SUM_TAPS,
    MIN_AHEAD_BYTES,
    OutputAhead,
    PixelFlags,
    Steps,
    Tasks,
    line_numbers,
)
from tilewright.ops.pool.gpu.by_reduce import ByReduce
from tilewright.ops.pool.problem import PoolProblem

_MAX_PADDED_SPAN = 1 << 12
_MAX_SHEET_COLUMNS = 256
_NARROW_PIXEL_BYTES = 32
_WIDE_WINDOW = 16
_MIN_PLANES, _MAX_PLANES = 32, 128
_MAX_PLANE_MOVES = 80  # up to here, gathering and scattering cost less than starting each short row
_MIN_STREAMED_BYTES = 8 << 20  # a smaller result is likely to be read from the cache
_SPILL = 64  # elements that a partial vector may write past the end of a line
_MAX_INT32_CODE = 1 << 28


def _work_type(problem: PoolProblem) -> str:
    dtype, adds = problem.input.dtype, problem.adds
    if dtype.is_float:  # where fp64 holds a norm's powers, widening costs less than an anchor
        long_sum = adds and problem.taps > FP32_SUM_TAPS
        return "fp64" if problem.needs_fp64 or problem.needs_anchor(FP32) or long_sum else "fp32"
    return "int64" if adds or dtype.itemsize == 8 else "int32"


def _has_one_field(problem: PoolProblem) -> bool:
    """Whether a partial window is a single number."""
    return not (problem.indexed or problem.needs_anchor(FP64))


def _output_steps(problem: PoolProblem) -> list[Steps]:
    """The strides of y and of the indices, or of y twice. Those of unit axes are 0."""
    views = (problem.output, problem.outputs[-1])
    strides = ([step if n > 1 else 0 for step, n in zip(v.strides, v.shape, strict=True)] for v in views)
    return [Steps(*problem.ncdhw(each)) for each in strides]


def _scatters(problem: PoolProblem, walk: str) -> bool:
    """Whether the elements of a stored vector lie apart in memory."""
    outputs = _output_steps(problem)
    if walk == "narrow pixels":
        return any(steps.w not in (0, problem.channels) for steps in outputs)
    if walk == "planes":
        return True
    if walk.endswith("pixels"):
        return problem.channels_last and any(steps.c not in (0, 1) for steps in outputs)
    return any(steps.w not in (0, 1) for steps in outputs)


def _output_ahead(problem: PoolProblem) -> OutputAhead:
    """In a channel slice the distance is a number of whole pixels, so that no gap is fetched."""
    distances = []
    for view, steps in zip((problem.output, problem.outputs[-1]), _output_steps(problem), strict=True):
        elements = MIN_AHEAD_BYTES // view.dtype.itemsize
        if steps.c == 1 and steps.w > problem.channels:
            elements = ceil_div(elements, problem.channels) * steps.w
        distances.append(elements)
    return OutputAhead(*distances)


def _walk(problem: PoolProblem, steps: Steps, inner: int) -> str:
    depth, height, width = problem.axes3
    pads = width.span <= _MAX_PADDED_SPAN and width.window <= 4 * width.size and not problem.adaptive
    wide = width.window >= _WIDE_WINDOW and (problem.adaptive or 2 * width.stride >= width.span)
    if problem.channels_last and problem.channels > 1:
        narrow = problem.channels * min(problem.input.dtype.itemsize, 4) <= _NARROW_PIXEL_BYTES
        abutting = (steps.c, steps.w, inner) == (1, problem.channels, problem.channels)
        stores_channels = all(each.c == 1 for each in _output_steps(problem))
        if narrow and pads and abutting and stores_channels and width.stride <= 4:
            return "narrow pixels"
        alone = problem.taps == width.window >= 4 and width.stride >= width.span  # a line would only copy
        return "wide pixels" if (wide or alone) and steps.c == 1 else "pixels"
    moves = depth.out * height.out * (depth.window * height.window * width.size + width.out)
    if moves <= _MAX_PLANE_MOVES and problem.channels >= _MIN_PLANES:
        return "planes"
    if wide and steps.w == width.dilation == 1:
        return "wide rows"
    if not (pads and width.stride <= 4):
        return "table" if width.out >= 4 and width.window <= 4 * width.size else "pixels"
    overlaps = height.stride < height.window <= min(64, 2 * height.size) and height.dilation == 1
    short = max(height.stride, width.stride) <= 2 and width.covered <= _MAX_SHEET_COLUMNS
    plain = _has_one_field(problem) and (steps.w == 1 or width.size == 1)
    return f"{'sheets' if overlaps and short and plain else 'stride'} {width.stride}"


def _pixel_flags(problem: PoolProblem, inner: int) -> PixelFlags:
    height, result = problem.axes3[1], problem.output
    y = _output_steps(problem)[0]
    whole_lines = (
        math.gcd(inner, problem.channels, y.n, y.d, y.h, y.w) * result.dtype.itemsize % CACHE_LINE_BYTES == 0
    )
    return PixelFlags(
        height.stride == height.dilation == 1 < height.window
        and not problem.adaptive
        and _has_one_field(problem),
        problem.channels_last and whole_lines and result.nbytes >= _MIN_STREAMED_BYTES,
    )


@dataclass(frozen=True)
class Lines(Instance[PoolProblem]):
    """A task has up to `channels` channels, and lines of about `line` elements in all."""

    variant = "lines"
    backend = "cpu"
    pattern = "pool_lines_c{channels}_l{line}"
    writes_strided = True

    channels: int = knob(512, powers_of_two(4096))
    line: int = knob(8192, powers_of_two(1 << 20))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(64, 2048), cls(2048, 32768))

    def lower(self, problem: PoolProblem, device: Device) -> Program:
        if not any(ByReduce().objections(problem, device)):
            return ByReduce().lower(problem, device)
        (depth, height, width), x_steps = problem.axes3, Steps(*problem.ncdhw(problem.input.strides))
        inner = min(problem.channels, self.channels) if problem.channels_last else 1
        walk = _walk(problem, x_steps, inner)
        if walk == "planes":
            inner = min(problem.channels, self.channels, _MAX_PLANES)
        if walk == "pixels":
            inner = max(1, min(inner, 4 * self.line // min(width.span, width.size)))
        step = ceil_div(width.size, width.out) if problem.adaptive else width.stride
        tile = min(width.out, max(1, (self.line // inner - width.span) // step + 1, width.span // step))
        if walk.startswith("wide"):  # it has no line to keep in the cache
            tile = min(width.out, max(1, 16 * self.line // (step * inner)))
        tile = ceil_div(width.out, ceil_div(width.out, tile))
        columns, sheets = (tile - 1) * step + width.span, walk.startswith("sheets")
        pitch = (min(columns, width.size) if walk in ("pixels", "planes", "table") else columns) * inner
        gathers = x_steps.c != 1 if inner > 1 else x_steps.w != 1 and width.size > 1
        pitch = ceil_div(pitch, 2) * 2 if sheets else ceil_div(pitch, _SPILL) * _SPILL
        strip = max(1, min(height.out, self.line // (pitch * (1 + sheets))))
        flags = _pixel_flags(problem, inner) if walk == "pixels" else PixelFlags(False, False)
        if flags.pairs:
            strip = max(2, strip // 2 * 2)
        if walk.startswith("wide"):
            strip, pitch = 1, 0
        counts = (ceil_div(problem.channels, inner), ceil_div(width.out, tile), ceil_div(height.out, strip))
        numbers_taps = problem.index_mode == "window"
        scalars = (
            *x_steps,
            *(step for steps in _output_steps(problem) for step in steps),
            *(Steps(0, 0, 0, 0, 1) if numbers_taps else problem.index_steps),
            *_output_ahead(problem),
            *line_numbers(problem),
            *Tasks(problem.channels, inner, strip, tile, pitch, problem.divisor or 0),
            *flags,
            problem.batch,
        )
        dtype, reach = problem.input.dtype, math.prod(a.size + a.left + a.covered for a in problem.axes)
        code = "int32" if max(reach, problem.taps) < _MAX_INT32_CODE else "int64"
        skips_nan = dtype.is_float and not (problem.propagate_nan or problem.adds)
        indices = (problem.outputs["indices"].dtype.name, code) if problem.indexed else ("", "")
        rule = (
            problem.op,
            dtype.name,
            _work_type(problem),
            skips_nan,
            problem.power,
            problem.needs_anchor(FP64),
        )
        kernel = "tilewright.ops.pool.cpu.kernels:pool_lines"
        constants = (*rule, *indices, numbers_taps, walk, gathers, _scatters(problem, walk))
        work = problem.output.size * (depth.window * height.window * step + width.window)
        buffers, items = problem.operands.names, problem.batch * math.prod(counts) * depth.out
        return Program((CpuLaunch(kernel, constants, buffers, scalars, items, work),))


VARIANTS = (Lines,)


def choose(problem: PoolProblem, device: Device) -> Instance:
    return Lines(line=16384 if problem.channels_last else 4096)
