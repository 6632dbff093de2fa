"""Copies that change the memory order, as transposes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.core.program import GpuLaunch
from tilewright.core.views import View, dense_strides
from tilewright.runtime.chain import Buffer
from tilewright.runtime.native.plans import Declined
from tilewright.torch.aten.site import Planner, Site, squeezed

_VECTORISED_ROW_BYTES = 64  # PyTorch's CPU kernel copies rows of this size at full speed
_MIN_PROGRAM_BYTES = 1536  # below this, as for a batch of tiny matrices, our GPU tiles are mostly empty
_SHORT_ROW = 32  # our CPU kernels do not fill their vectors on shorter rows


def _shared_row_bytes(source: View, target: View) -> int:
    """The length of the axis that is contiguous on both sides, or 0 if there is none."""
    axes = zip(source.shape, source.strides, target.strides, strict=True)
    return next((extent * source.dtype.itemsize for extent, *steps in axes if steps == [1, 1]), 0)


def _transpose(site: Site, source: Buffer, target: Buffer) -> None:
    site.leave_if_in_cache(source)
    if site.is_on_cpu:  # on a GPU, PyTorch moves one element per thread unless both sides are dense
        site.leave_if_slower(_shared_row_bytes(source.view, target.view) >= _VECTORISED_ROW_BYTES)
    site.copy(source, target)
    if not site.is_on_cpu:
        launches = site.chain.steps[-1].plan.program.launches
        programs = sum(launch.programs for launch in launches if isinstance(launch, GpuLaunch))
        site.leave_if_slower(source.view.nbytes < _MIN_PROGRAM_BYTES * programs)


def _copy(site: Site, target: Buffer, source: Buffer, non_blocking: bool) -> Sequence[Buffer]:
    target, source = squeezed(target), squeezed(source)
    if 0 in source.view.strides:
        raise Declined("it repeats its source")
    if source.view.strides == target.view.strides or (
        site.is_on_cpu and source.view.order == target.view.order
    ):
        raise Declined("it keeps the memory order")
    _transpose(site, source, target)
    site.written = [target]
    return ()


def _split(buffer: Buffer, axis: int, *extents: int) -> Buffer:
    """A view with several axes in place of one, which is counted from the end. One extent may be -1."""
    shape, strides = list(buffer.view.shape), list(buffer.view.strides)
    at, known = len(shape) + axis, math.prod(each for each in extents if each > 0)
    parts = [shape[at] // known if each < 0 else each for each in extents]
    shape[at : at + 1], strides[at : at + 1] = parts, [strides[at] * step for step in dense_strides(parts)]
    return buffer.viewed(shape, strides)


def _as_blocks(fine: Buffer, coarse: Buffer, factor: int) -> tuple[Buffer, Buffer]:
    """An image and its unshuffled form, both with the axes (..., channel, row, column, dy, dx)."""
    fine = _split(_split(fine, -2, -1, factor), -1, -1, factor)  # channel, row, dy, column, dx
    coarse = _split(coarse, -3, -1, factor, factor)  # channel, dy, dx, row, column
    leading = range(-len(fine.view.shape), -4)
    return fine.permuted([*leading, -4, -2, -3, -1]), coarse.permuted([*leading, -2, -1, -4, -3])


def _pixel_shuffle(site: Site, x: Buffer, factor: int) -> Sequence[Buffer]:
    y = site.chain.allocate(site.wanted[0])
    target, source = _as_blocks(y, x, factor)
    site.leave_if_slower(site.is_on_cpu)
    _transpose(site, source, target)
    return (y,)


def _pixel_unshuffle(site: Site, x: Buffer, factor: int) -> Sequence[Buffer]:
    y = site.chain.allocate(site.wanted[0])
    site.leave_if_slower(site.is_on_cpu and x.view.shape[-1] < _SHORT_ROW)
    _transpose(site, *_as_blocks(x, y, factor))
    return (y,)


def _channel_shuffle(site: Site, x: Buffer, groups: int) -> Sequence[Buffer]:
    y, rank = site.chain.allocate(site.wanted[0]), len(x.view.shape)
    source = _split(x, 1 - rank, groups, -1).permuted([0, 2, 1, *range(3, rank + 1)])
    _transpose(site, source, _split(y, 1 - rank, -1, groups))
    return (y,)


PLANNERS: dict[str, Planner] = {
    "aten::copy_": _copy,
    "aten::pixel_shuffle": _pixel_shuffle,
    "aten::pixel_unshuffle": _pixel_unshuffle,
    "aten::channel_shuffle": _channel_shuffle,
}
