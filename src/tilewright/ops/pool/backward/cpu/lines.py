"""The CPU variant of the gradient. A task owns a block of dx, and reads the windows that reach into it.

- `pixels`: a vector holds channels of one pixel, and reads each window that holds it. It runs any problem.
- `scatter`: each window of a maximum adds its gradient to the element that its index names.
- `planes`: a global average fills its plane with one number.
- `disjoint`: narrow windows that tile a row are repeated across their columns, in registers.

The gradient of an average is separable, and so is that of a maximum with a pooling's own indices. The other
walks spread each row of windows into a line, and add up lines.

- `images`: a small image that keeps its size is one flat run, with no loop over its rows.
- `sliding`: at stride 1, a line is a sum of shifted copies of the row.
- `rows`: a vector holds neighbouring columns, and each lane picks its own windows.
- `columns`: a line is summed one column at a time. It runs any separable gradient.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from tilewright.backends.cpu.walks import WalkingInstance
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import CpuLaunch, Program
from tilewright.ops.pool.backward.cpu.blocks import (
    MAX_INDEX_GAP,
    Block,
    block_of_rows,
    choose_block,
    index_steps_per_tap,
    max_taps,
    max_windows,
)
from tilewright.ops.pool.backward.problem import BackwardProblem
from tilewright.ops.pool.cpu.scalars import MAX_FP32_SUM_TAPS, Totals, axis_scalars
from tilewright.ops.pool.cpu.walks import MIN_TILED_OUTPUTS, image_objections, tiling_objections
from tilewright.ops.pool.problem import PoolProblem
from tilewright.ops.pool.strides import Strides

# Fastest first, unless `pixels` suits.
_WALKS = ("planes", "disjoint", "images", "sliding", "rows", "scatter", "columns", "pixels")
_MAX_SLIDING_SPAN = 1 << 12
_MAX_CODED_TAPS = 1 << 12
_KERNELS = "tilewright.ops.pool.backward.cpu"

# `pixels` needs enough channels for its vectors, and its cost grows with the windows that hold an element.
_MIN_PIXEL_CHANNELS = 16
_MAX_HOLDERS_OF_MAXIMA = 27
_MAX_HOLDERS_OF_WIDE_MAXIMA = 4  # fp32 at 5x5: `sliding` takes half the time
_MAX_HOLDERS_OF_AVERAGES = 9


def _has_short_codes(problem: BackwardProblem) -> bool:
    forward = problem.forward
    is_plain = all(a.dilation == 1 and max(a.left, a.right) < a.window for a in forward.axes)
    has_own_taps = problem.has_winners and forward.index_mode == "window"
    return has_own_taps and is_plain and forward.taps <= _MAX_CODED_TAPS


def _walk_objections(walk: str, problem: BackwardProblem) -> Iterator[str]:
    forward, width = problem.forward, problem.forward.axes[-1]
    if walk == "scatter" and problem.indices is None:
        yield "it needs indices"
    if walk == "planes" and problem.indices:
        yield "it is for averages"
    if walk in ("images", "sliding", "rows", "columns") and problem.indices and not _has_short_codes(problem):
        yield f"a maximum needs autograd's indices, no dilation, and at most {_MAX_CODED_TAPS} taps"
    if walk == "images":
        yield from image_objections(forward, *problem.operands)
    if walk == "disjoint":
        yield from tiling_objections(forward)
        if width.covered > width.size:
            yield "the last window passes the end of the row"
        if problem.indices and (forward.index_mode != "window" or any(a.dilation > 1 for a in forward.axes)):
            yield "a maximum needs indices that number a window's taps, and no dilation"
    if walk in ("planes", "disjoint", "images", "rows") and forward.has_pixels:
        yield "it needs channels-first memory"
    if walk == "planes" and not forward.is_global:
        yield "the window is not the whole image"
    if walk == "rows" and (width.dilation > 1 or (forward.adaptive and width.out > width.size)):
        yield "along the width, it takes no dilation, and no more adaptive windows than columns"
    if walk == "sliding":
        if forward.adaptive or width.stride > 1:
            yield "it needs fixed windows, with a stride of 1 along the width"
        if width.span > _MAX_SLIDING_SPAN:
            yield f"the window spans {width.span} columns, and the limit is {_MAX_SLIDING_SPAN}"


def _suits_pixels(problem: BackwardProblem) -> bool:
    forward = problem.forward
    holders = forward.taps * problem.input.size / max(1, problem.output.size)  # of an element, on average
    limit = _MAX_HOLDERS_OF_AVERAGES if problem.indices is None else _MAX_HOLDERS_OF_MAXIMA
    if (
        problem.indices
        and problem.input.dtype.itemsize >= 4
        and not any(_walk_objections("sliding", problem))
    ):
        limit = _MAX_HOLDERS_OF_WIDE_MAXIMA
    return forward.has_pixels and forward.channels >= _MIN_PIXEL_CHANNELS and holders <= limit


def default_walk(problem: BackwardProblem) -> str:
    if _suits_pixels(problem):
        return "pixels"
    width = problem.forward.axes[-1]
    has_short_rows = width.out < MIN_TILED_OUTPUTS
    walks = [walk for walk in _WALKS if not any(_walk_objections(walk, problem))]
    if has_short_rows and "disjoint" in walks:
        walks.remove("disjoint")
    # For a maximum, `rows` slows down on short rows and on overlapping windows, and `scatter` does not.
    if walks[0] == "rows" and problem.indices and (has_short_rows or width.window > width.stride):
        return "scatter"
    return walks[0]


def _scatter_scalars(forward: PoolProblem, block: Block) -> list[int]:
    """Each axis's index step per tap. Where a block holds one tap, it is larger than any gap."""
    pairs = zip(index_steps_per_tap(forward), max_taps(forward, block), strict=True)
    return [step if taps > 1 else MAX_INDEX_GAP for step, taps in pairs]


def _holder_steps(forward: PoolProblem) -> list[int]:
    """For each axis, how far apart the windows are that have a tap at one coordinate."""
    return [axis.dilation // math.gcd(axis.dilation, axis.stride) for axis in forward.axes3]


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

    def objections(self, problem: BackwardProblem, device: Device) -> Iterable[str]:
        return _walk_objections(self.walk, problem) if self.walk else ()

    def _block(self, forward: PoolProblem, walk: str) -> Block:
        if walk == "images":
            return Block(1, *(axis.size for axis in forward.axes3))
        if walk == "disjoint":  # `line` and the window are powers of two, so a block holds whole windows
            return block_of_rows(forward, 1, max(self.line, forward.axes[-1].window))
        return (block_of_rows if walk == "pixels" else choose_block)(forward, self.channels, self.line)

    def lower(self, problem: BackwardProblem, device: Device) -> Program:
        forward, dy, dx = problem.forward, problem.input, problem.output
        walk = self.walk or default_walk(problem)
        block = self._block(forward, walk)
        # Without indices, dy stands in for them.
        inputs = [Strides(*forward.ncdhw(view.strides)) for view in (dy, problem.indices or dy)]
        scalars = [
            *(stride for strides in inputs for stride in strides),
            *forward.ncdhw(dx.strides),
            *axis_scalars(forward),
            *Totals(forward.batch, forward.channels, forward.divisor or 0),
            *block,
            *max_windows(forward, block),
        ]
        has_long_sums = max(forward.taps, dy.size // dx.size) > MAX_FP32_SUM_TAPS
        work = "fp64" if forward.needs_fp64 or has_long_sums else "fp32"
        if block.channels > 1:
            gathers = any(strides.c != 1 for strides in inputs)
        else:
            gathers = walk != "pixels" and forward.axes[-1].out > 1 and any(each.w != 1 for each in inputs)
        constants: tuple[str | int, ...] = (dx.dtype.name, work, gathers)
        indexing = (
            (problem.indices.dtype.name, forward.index_mode == "window") if problem.indices else ("", False)
        )
        if walk == "scatter":
            kernel, constants = f"{_KERNELS}.scatter_kernel:pool_backward_scatter", (*constants, *indexing)
            scalars += (*forward.index_steps, *_scatter_scalars(forward, block))
        elif walk == "pixels":
            kernel, constants = f"{_KERNELS}.pixels_kernel:pool_backward_pixels", (*constants, *indexing)
            scalars += (*_holder_steps(forward), *forward.index_steps)
        elif walk == "disjoint":
            kernel = f"{_KERNELS}.disjoint_kernel:pool_backward_disjoint"
            constants += (indexing[0], forward.axes[-1].window)
            scalars += _holder_steps(forward)
        else:
            kernel, constants = (
                f"{_KERNELS}.lines_kernel:pool_backward_lines",
                (*constants, indexing[0], walk),
            )
            scalars += _holder_steps(forward)
        image = (forward.channels, *(axis.size for axis in forward.axes3))
        items = forward.batch * math.prod(map(ceil_div, image, block))
        operations = dx.size + dy.size * sum(axis.window for axis in forward.axes)
        return Program(
            (CpuLaunch(kernel, constants, problem.operands.names, tuple(scalars), items, operations),)
        )


VARIANTS = (GradientLines,)


def choose(problem: BackwardProblem, device: Device) -> Instance:
    """The CPU instance for a plain call."""
    walk = default_walk(problem)
    # `pixels` keeps no lines, and is up to 1.7 times as fast when its blocks hold whole rows.
    return GradientLines(line=1 << 16, walk=walk) if walk == "pixels" else GradientLines(walk=walk)
