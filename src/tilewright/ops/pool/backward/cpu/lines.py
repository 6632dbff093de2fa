"""The CPU variant of the gradient. A task owns a block of dx, and gathers from the windows that hold it.

It has three walks:

- `pixels`: a vector holds channels of one pixel. It runs any problem.
- `rows`: a vector holds the same tap of neighbouring windows, at a stride of 1 or 2.
- `windows`: a vector holds neighbouring taps of one window, for larger strides and adaptive windows.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tilewright.backends.cpu.walks import WalkingInstance
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import CpuLaunch, Program
from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.backward.problem import BackwardProblem
from tilewright.ops.pool.cpu.scalars import MAX_FP32_SUM_TAPS, Totals, axis_scalars
from tilewright.ops.pool.strides import Strides

_WALKS = ("rows", "windows", "pixels")  # fastest first
_MAX_ROWS_SPAN = 1 << 12


class GradientTaskShape(NamedTuple):
    """The most channels, rows and columns of dx in one task, and bounds on the windows that hold them."""

    channels: Any
    rows: Any
    columns: Any
    window_columns: Any  # along the width, for all of the task's columns
    window_rows: Any  # in depth and height, for one row


def _strides(problem: BackwardProblem) -> list[Strides]:
    """The strides of dy, the indices and dx. Without indices, dy stands in for them."""
    views = (problem.input, problem.indices or problem.input, problem.output)
    return [Strides(*problem.forward.ncdhw(view.strides)) for view in views]


def _max_windows_over(axis: Axis, elements: int, adaptive: bool) -> int:
    """At most how many windows span any of this many neighbouring elements."""
    if adaptive:
        return min(axis.out, ceil_div(elements * axis.out, axis.size) + 1)
    return min(axis.out, (elements + axis.span - 2) // axis.stride + 1)


@dataclass(frozen=True)
class GradientLines(WalkingInstance[BackwardProblem]):
    """The variant in which a task takes up to `channels` channels, and about `line` elements in all."""

    variant = "lines"
    pattern = "pool_backward_lines_c{channels}_l{line}"

    channels: int = knob(512, powers_of_two(4096))
    line: int = knob(8192, powers_of_two(1 << 20))
    walk: str | None = knob(None, (None, *_WALKS))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(64, 2048), *(cls(walk=walk) for walk in _WALKS))

    def _task_channels(self, problem: BackwardProblem) -> int:
        forward = problem.forward
        return min(forward.channels, self.channels) if forward.channels_last else 1

    def _walk_objections(self, walk: str, problem: BackwardProblem) -> Iterator[str]:
        if walk == "pixels":
            return
        width = problem.forward.axes[-1]
        *inputs, dx = _strides(problem)
        if self._task_channels(problem) != 1 or dx.w != 1:
            yield "it needs channels-first memory"
        if walk == "windows" and width.dilation > 1:
            yield "the window is dilated along the width"
        if walk == "rows":
            if problem.forward.adaptive or width.stride > 2:
                yield "it needs fixed windows, with a stride of 1 or 2 along the width"
            if width.span > _MAX_ROWS_SPAN:
                yield f"the window spans {width.span} columns, and the limit is {_MAX_ROWS_SPAN}"
            if any(strides.w != 1 for strides in inputs):
                yield "the elements of a row are not neighbours in memory"

    def default_walk(self, problem: BackwardProblem) -> str:
        return next(walk for walk in _WALKS if not any(self._walk_objections(walk, problem)))

    def objections(self, problem: BackwardProblem, device: Device) -> Iterable[str]:
        return self._walk_objections(self.walk, problem) if self.walk else ()

    def _task_shape(self, problem: BackwardProblem) -> GradientTaskShape:
        adaptive = problem.forward.adaptive
        depth, height, width = problem.forward.axes3
        channels = self._task_channels(problem)
        columns = min(width.size, max(2, self.line // channels // 2 * 2))
        return GradientTaskShape(
            channels=channels,
            rows=max(1, min(height.size, self.line // (columns * channels))),
            columns=columns,
            window_columns=_max_windows_over(width, columns, adaptive),
            window_rows=_max_windows_over(depth, 1, adaptive) * _max_windows_over(height, 1, adaptive),
        )

    def lower(self, problem: BackwardProblem, device: Device) -> Program:
        forward, dx = problem.forward, problem.output
        depth, height, width = forward.axes3
        walk = self.walk or self.default_walk(problem)
        task = self._task_shape(problem)
        arrays = _strides(problem)
        scalars = (
            *(stride for strides in arrays for stride in strides),
            *forward.index_steps,
            *axis_scalars(forward),
            *Totals(forward.batch, forward.channels, forward.divisor or 0),
            *task,
        )
        has_long_sums = max(forward.taps, problem.input.size // dx.size) > MAX_FP32_SUM_TAPS
        work = "fp64" if forward.needs_fp64 or has_long_sums else "fp32"
        index_type = problem.indices.dtype.name if problem.indices else ""
        compiled_stride = width.stride if walk == "rows" else 0
        gathers = task.channels > 1 and any(strides.c != 1 for strides in arrays)
        types = (dx.dtype.name, work, index_type)
        constants = (*types, forward.index_mode == "window", walk, compiled_stride, gathers)
        per_slab = (
            ceil_div(forward.channels, task.channels)
            * ceil_div(height.size, task.rows)
            * ceil_div(width.size, task.columns)
        )
        items = forward.batch * depth.size * per_slab
        kernel = "tilewright.ops.pool.backward.cpu.lines_kernel:pool_backward_lines"
        launch = CpuLaunch(kernel, constants, problem.operands.names, scalars, items, dx.size + problem.flops)
        return Program((launch,))


VARIANTS = (GradientLines,)


def choose(problem: BackwardProblem, device: Device) -> Instance:
    """The CPU instance for a plain call."""
    return GradientLines(walk=GradientLines().default_walk(problem))
