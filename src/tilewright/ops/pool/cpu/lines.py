"""The CPU's pooling variant, and its heuristic. `walks` describes the kernels."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from tilewright.backends.cpu.host import CACHE_LINE_BYTES
from tilewright.backends.cpu.walks import WalkingInstance
from tilewright.core.device import Device
from tilewright.core.dtypes import FP32, FP64, INT16, INT32, UINT16, DType
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, even_part, powers_of_two
from tilewright.core.program import CpuLaunch, Program
from tilewright.ops.pool.by_reduce import CpuByReduce
from tilewright.ops.pool.cpu.scalars import (
    MAX_FP32_SUM_TAPS,
    MIN_PREFETCH_BYTES,
    OutputPrefetch,
    PixelFlags,
    Reciprocal,
    TaskShape,
    Totals,
    axis_scalars,
)
from tilewright.ops.pool.cpu.walks import (
    ROW_WALKS,
    WALKS,
    default_walk,
    has_one_field,
    input_strides,
    output_strides,
    pixel_channels,
    walk_objections,
)
from tilewright.ops.pool.problem import PoolProblem
from tilewright.ops.pool.strides import Strides

_MAX_PLANES = 128  # in one task of the `planes` walk
_CHANNEL_GRANULE = 64  # fewer would share cache lines between threads
_MIN_STREAMED_BYTES = 8 << 20  # a smaller result is likely to be read from the cache
_LINE_PADDING = 64  # elements that a partial vector may write past the end of a line
_MAX_INT32_CODE = 1 << 28


def _sum_type(problem: PoolProblem) -> DType:
    """The narrowest type that holds every sum of a window's integers."""
    source = problem.input.dtype
    fitting = (
        dtype
        for dtype in (UINT16, INT16, INT32)
        if dtype.lowest <= problem.taps * source.lowest and problem.taps * source.highest <= dtype.highest
    )
    return next(fitting, source.sum_type)


def _work_type(problem: PoolProblem, walk: str) -> str:
    """The type that taps are added or compared in."""
    dtype = problem.input.dtype
    if problem.adds_integers:
        return _sum_type(problem).name
    if not (dtype.is_float or problem.adds):
        return dtype.name if dtype.itemsize >= 4 else "int32"
    # A tree's error hardly grows with its terms, but the count of NaNs must stay exact.
    is_tree = walk == "doubling" and problem.taps < 1 << FP32.mantissa_bits
    running_terms = problem.taps // problem.axes[-1].window if is_tree else problem.taps
    long_sum = problem.adds and running_terms > MAX_FP32_SUM_TAPS
    # Where fp64 holds a norm's powers, widening costs less than an anchor.
    return "fp64" if problem.needs_fp64 or problem.needs_anchor(FP32) or long_sum else "fp32"


def _quotient_type(problem: PoolProblem, work: str) -> str:
    """The type in which an average divides, or "" if it need not.

    Processors divide vectors only of floats. While a sum fits the mantissa, the quotient's error is too small
    to carry it across a whole number or a half, so it rounds to the right integer.
    """
    if not problem.adds_integers:
        return "" if problem.divisor == 1 else work
    if problem.output.dtype.is_float:
        return "fp64" if problem.needs_fp64 else "fp32"
    if problem.divisor == 1:
        return ""
    if work == "uint16" and 1 < problem.fixed_divisor <= UINT16.highest:
        return work  # by a `Reciprocal`
    return next((each.name for each in (FP32, FP64) if problem.largest_sum < 1 << each.mantissa_bits), work)


def _reducer_constants(problem: PoolProblem, walk: str) -> tuple[str | float, ...]:
    """The compile-time arguments of the kernel's arithmetic."""
    dtype = problem.input.dtype
    skips_nan = dtype.is_float and not (problem.propagate_nan or problem.adds)
    index_type = code_type = ""
    if problem.indexed:
        index_type = problem.outputs["indices"].dtype.name
        max_code = max(problem.taps, math.prod(a.size + a.left + a.covered for a in problem.axes))
        code_type = "int32" if max_code < _MAX_INT32_CODE else "int64"
    work = _work_type(problem, walk)
    values = (problem.op, dtype.name, work, skips_nan)
    result = (problem.output.dtype.name, _quotient_type(problem, work))
    averaging = (*result, problem.rounds_to_nearest, problem.counts_nans)
    norm = (problem.power, problem.needs_anchor(FP64))
    return (*values, *norm, *averaging, index_type, code_type, problem.index_mode == "window")


def _gathers(problem: PoolProblem, task: TaskShape) -> bool:
    """Whether the elements of a loaded vector lie apart in memory."""
    x = input_strides(problem)
    if task.channels > 1:
        return x.c != 1
    return x.w != 1 and problem.axes[-1].size > 1


def _scatters(problem: PoolProblem, walk: str) -> bool:
    """Whether the elements of a stored vector lie apart in memory."""
    outputs = output_strides(problem)
    if walk in ROW_WALKS:
        return any(strides.w not in (0, 1) for strides in outputs)
    if walk in ("packed_pixels", "blocks", "doubling"):
        return any(strides.w not in (0, pixel_channels(problem)) for strides in outputs)
    if walk == "planes":
        return True
    return problem.channels_last and any(strides.c not in (0, 1) for strides in outputs)


def _output_prefetch(problem: PoolProblem) -> OutputPrefetch:
    distances = []
    for view, strides in zip((problem.output, problem.outputs[-1]), output_strides(problem), strict=True):
        elements = MIN_PREFETCH_BYTES // view.dtype.itemsize
        if strides.c == 1 and strides.w > problem.channels:
            # In a channel slice the distance is a number of whole pixels, so that no gap is fetched.
            elements = ceil_div(elements, problem.channels) * strides.w
        distances.append(elements)
    return OutputPrefetch(*distances)


def _makes_row_pairs(problem: PoolProblem, walk: str) -> bool:
    """Whether neighbouring output rows share all but one input row, and are best made together."""
    height = problem.axes3[1]
    slides = height.stride == 1 and height.dilation == 1 and height.window > 1 and not problem.adaptive
    return walk == "pixels" and slides and has_one_field(problem)


def _streams(problem: PoolProblem, walk: str, task: TaskShape) -> bool:
    """Whether to write past the caches. Each task must then write whole cache lines."""
    nbytes = sum(view.nbytes for view in problem.outputs)
    if walk != "pixels" or not problem.channels_last or nbytes < _MIN_STREAMED_BYTES:
        return False
    # Results of several fields gain only in a slice, where plain stores make the processor fetch the gaps.
    if not (has_one_field(problem) or problem.strided_outputs):
        return False
    for view in problem.outputs:
        strides = problem.strides_of(view)
        granule = math.gcd(task.channels, problem.channels, strides.n, strides.d, strides.h, strides.w)
        if (granule * view.dtype.itemsize) % CACHE_LINE_BYTES:
            return False
    return True


def _compiled_steps(problem: PoolProblem, walk: str) -> tuple[int, int]:
    """The stride and the channels that a kernel's shuffles need at compile time. 0 is for one that varies."""
    stride = problem.axes[-1].stride
    if walk == "blocks":
        return stride, pixel_channels(problem)
    return stride if walk in ("rows", "flat_rows") else 0, 0


def _column_step(problem: PoolProblem) -> int:
    """At most how many input columns lie between the starts of neighbouring windows."""
    width = problem.axes[-1]
    return ceil_div(width.size, width.out) if problem.adaptive else width.stride


@dataclass(frozen=True)
class Lines(WalkingInstance[PoolProblem]):
    """The variant in which a task takes up to `channels` channels, and lines of about `line` elements in all.

    With no `walk` it runs any problem as the heuristic would, global windows as reductions included.
    """

    variant = "lines"
    pattern = "pool_lines_c{channels}_l{line}"
    writes_strided = True

    channels: int = knob(512, powers_of_two(4096))
    line: int = knob(8192, powers_of_two(1 << 20))
    walk: str | None = knob(None, (None, *WALKS))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(64, 2048), cls(2048, 32768), *(cls(walk=walk) for walk in WALKS))

    def resolved(self, problem: PoolProblem, device: Device) -> Instance:
        """The instance that says what runs: this one with a walk, or the reductions."""
        if self.walk:
            return self
        if not any(CpuByReduce().objections(problem, device)):
            return CpuByReduce()
        return Lines(self.channels, self.line, walk=default_walk(problem, self.channels))

    def objections(self, problem: PoolProblem, device: Device) -> Iterable[str]:
        return walk_objections(self.walk, problem, self.channels) if self.walk else ()

    def _task_channels(self, problem: PoolProblem, device: Device) -> int:
        width = problem.axes[-1]
        if self.walk == "planes":
            return min(problem.channels, self.channels, _MAX_PLANES)
        channels = min(pixel_channels(problem), self.channels)
        if self.walk == "direct_pixels":  # a few large windows must still give every thread a task
            parts = ceil_div(device.cores, max(1, problem.output.size // max(1, problem.channels)))
            return min(channels, ceil_div(problem.channels, parts * _CHANNEL_GRANULE) * _CHANNEL_GRANULE)
        if self.walk == "pixels":  # one window must not make the line far too long
            return max(1, min(channels, 4 * self.line // min(width.span, width.size)))
        return channels

    def _task_shape(self, problem: PoolProblem, walk: str, device: Device) -> TaskShape:
        _, height, width = problem.axes3
        if walk == "images":
            return TaskShape(1, height.out, width.out, pitch=width.out)
        channels = self._task_channels(problem, device)
        step = _column_step(problem)
        has_line = walk not in ("direct_pixels", "direct_rows", "blocks")
        if walk == "doubling":  # neighbouring tasks repeat a window's work, so each takes several spans
            max_columns = max(1, max(self.line // channels, 3 * min(width.span, width.size)) // step)
        elif has_line:
            max_columns = max(1, (self.line // channels - width.span) // step + 1, width.span // step)
        else:
            max_columns = max(1, 16 * self.line // (step * channels))
        columns = even_part(width.out, max_columns)
        if not has_line:
            rows = max(1, min(height.out, 4 * self.line // (columns * step * channels)))
            return TaskShape(channels, rows if walk == "blocks" else 1, columns, pitch=0)

        line_columns = (columns - 1) * step + width.span
        if walk == "doubling":
            line_columns = min(line_columns, 2 * (columns - 1) * step + width.size + width.dilation)
        if walk in ("pixels", "planes", "gathered_rows"):  # their lines hold no padding
            line_columns = min(line_columns, width.size)
        if walk == "flat_rows":  # it keeps two copies of its rows
            pitch = ceil_div(line_columns, 2) * 2
            max_rows = self.line // (2 * pitch)
        else:
            pitch = ceil_div(line_columns * channels, _LINE_PADDING) * _LINE_PADDING
            max_rows = self.line // pitch
        rows = max(1, min(height.out, max_rows))
        if _makes_row_pairs(problem, walk):
            rows = max(2, rows // 2 * 2)
        return TaskShape(channels, rows, columns, pitch)

    def lower(self, problem: PoolProblem, device: Device) -> Program:
        if (walk := self.walk) is None:
            return self.resolved(problem, device).lower(problem, device)
        depth, height, width = problem.axes3
        task = self._task_shape(problem, walk, device)
        y_strides, indices_strides = output_strides(problem)
        index_steps = Strides(0, 0, 0, 0, 1) if problem.index_mode == "window" else problem.index_steps
        scalars = (
            *input_strides(problem),
            *index_steps,
            *axis_scalars(problem),
            *Totals(problem.batch, problem.channels, problem.fixed_divisor),
            *Reciprocal.of(max(2, problem.fixed_divisor)),
            *task,
            *PixelFlags(_makes_row_pairs(problem, walk), _streams(problem, walk, task)),
            *y_strides,
            *indices_strides,
            *_output_prefetch(problem),
        )
        accesses = (_gathers(problem, task), _scatters(problem, walk))
        constants = (*_reducer_constants(problem, walk), walk, *_compiled_steps(problem, walk), *accesses)
        per_slab = (
            ceil_div(problem.channels, task.channels)
            * ceil_div(height.out, task.rows)
            * ceil_div(width.out, task.columns)
        )
        items = problem.batch * (1 if walk == "images" else depth.out) * per_slab
        work = problem.output.size * (depth.window * height.window * _column_step(problem) + width.window)
        kernel = "tilewright.ops.pool.cpu.kernels:pool_lines"
        return Program((CpuLaunch(kernel, constants, problem.operands.names, scalars, items, work),))


VARIANTS = (Lines, CpuByReduce)


def _suits_short_lines(problem: PoolProblem) -> bool:
    """Whether lines that fit in L1 are faster.

    Short lines repeat no work if the windows are disjoint. Types over 16 bits wait for memory either way.
    """
    is_disjoint = not problem.adaptive and all(axis.span <= axis.stride for axis in problem.axes)
    is_plain_16bit = problem.input.dtype.itemsize == 2 and has_one_field(problem)
    return is_disjoint and is_plain_16bit and default_walk(problem, Lines.channels) == "pixels"


def choose(problem: PoolProblem, device: Device) -> Instance:
    """The CPU instance for a plain call."""
    line = 4096
    if problem.channels_last:
        line = 2048 if _suits_short_lines(problem) else 16384
    return Lines(line=line).resolved(problem, device)
