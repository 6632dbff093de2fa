"""Filter memory-mapped arrays slab by slab, so that no temporary has their size."""

from __future__ import annotations

import mmap
import os
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tilewright.core.integers import ceil_div
from tilewright.ndimage.passes import Halo, Passes
from tilewright.runtime.dispatch import Probe
from tilewright.runtime.plan import make_plan

_MIN_SLAB_BYTES = 2 << 20
_MAX_SLAB_BYTES = 64 << 20
_SLABS = 32  # of an array that is between those limits
_HALOS_PER_SLAB = 8  # which bounds the work that slabs repeat at a quarter


def _root(array: np.ndarray) -> np.ndarray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def is_mapped(array: Any) -> bool:
    return isinstance(array, np.ndarray) and isinstance(_root(array).base, mmap.mmap)


def _place(array: np.ndarray) -> tuple[Any, int, int]:
    """The file that holds an array, or None, and its range of bytes there. A file may be mapped twice."""
    root, (low, high) = _root(array), byte_bounds(array)
    if not isinstance(root, np.memmap) or root.filename is None:
        return None, low, high
    shift = root.offset - byte_bounds(root)[0]
    return os.path.realpath(root.filename), low + shift, high + shift


def _overlap(x: np.ndarray, out: np.ndarray) -> bool:
    if _root(x) is _root(out):
        return np.shares_memory(x, out)
    (x_file, x_low, x_high), (out_file, out_low, out_high) = _place(x), _place(out)
    return x_file == out_file and x_low < out_high and out_low < x_high


def _slab_axis(x: np.ndarray, halos: list[Halo]) -> tuple[int, int]:
    """The axis to cut, and a slab's length. It is the slowest axis that gives small slabs."""
    wanted = min(max(x.nbytes // _SLABS, _MIN_SLAB_BYTES), _MAX_SLAB_BYTES)
    layer_bytes = [x.nbytes // extent for extent in x.shape]
    lengths = [
        max(_HALOS_PER_SLAB * halo.depth, ceil_div(wanted, layer))
        for halo, layer in zip(halos, layer_bytes, strict=True)
    ]
    slowest_first = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))
    axis = min(slowest_first, key=lambda axis: max(lengths[axis] * layer_bytes[axis], 2 * wanted))
    return axis, lengths[axis]


def _filter_in_slabs(passes: Passes, x: np.ndarray, out: np.ndarray, in_place: bool) -> None:
    halos = passes.halos(x.shape)
    axis, length = _slab_axis(x, halos)
    (depth, wraps), extent = halos[axis], x.shape[axis]
    if length >= extent:
        out[...] = passes.run(x, out.dtype)
        return

    def along(start: int, stop: int) -> tuple[slice, ...]:
        return (*[slice(None)] * axis, slice(max(start, 0), stop))

    def filtered(start: int) -> np.ndarray:
        stop = min(start + length, extent)
        low, high = start - depth, stop + depth
        if wraps and (low < 0 or high > extent):
            parts = along(extent + low, extent), along(low, high), along(0, max(high - extent, 0))
            source = np.concatenate([x[part] for part in parts], axis)
        else:
            low, source = max(low, 0), x[along(low, high)]
        return passes.run(source, out.dtype)[along(start - low, stop - low)]

    first, *others = range(0, extent, length)
    if not in_place:
        for start in (first, *others):
            out[along(start, start + length)] = filtered(start)
        return
    # A slab is written once no other will read it: after the next one, and the first after the last.
    held, pending = filtered(first), filtered(others[0])
    for start in others:
        done, pending = pending, filtered(start + length) if start != others[-1] else pending
        out[along(start, start + length)] = done
    out[along(first, length)] = held


def _needs_temporary(passes: Passes, x: np.ndarray, out: np.ndarray) -> bool:
    if len(passes.steps) > 1:
        return True
    plan = make_plan(passes.run(Probe(x), out.dtype, out))
    return bool(plan.copies or plan.program.workspaces)


def filter_mapped(passes: Passes, x: np.ndarray, out: np.ndarray) -> None:
    """Write the result into `out`. One of the two arrays is memory-mapped."""
    in_place = _overlap(x, out)
    if not (in_place or _needs_temporary(passes, x, out)):
        passes.run(x, out.dtype, out)
    elif x.size <= 1 or (in_place and (_place(x), x.strides) != (_place(out), out.strides)):
        out[...] = passes.run(x, out.dtype)
    else:
        _filter_in_slabs(passes, x, out, in_place)
