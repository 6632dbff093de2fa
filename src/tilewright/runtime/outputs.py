"""Checks on the arrays that a caller passes as `out`."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from tilewright.backends.arrays import ArrayKind, kind_of
from tilewright.core.errors import ArgumentError, ArgumentTypeError, OverlapError
from tilewright.core.operands import Operands

_OVERLAP_EFFORT = 1 << 20  # exact answers are NP-hard; past this many steps we assume an overlap
_MAX_KNOWN_GAPS = 1024


def _names(count: int) -> list[str]:
    return ["out"] if count == 1 else [f"out[{position}]" for position in range(count)]


def as_arrays(out: Any) -> Sequence[Any]:
    return out if isinstance(out, tuple | list) else (out,)


def require_companion(kind: ArrayKind, x: Any, name: str, array: Any) -> None:
    """Refuse an array of another library or device than the first input's, x."""
    if kind_of(name, array) is not kind:
        raise ArgumentTypeError(
            f"{name} is a {kind_of(name, array).label}; pass a {kind.label}, like the input"
        )
    kind.check(name, array, written=False)
    if (found := kind.device(array)) != (needed := kind.device(x)):
        raise ArgumentError(f"{name} has device {found}; pass one on the input's device, {needed}")


def check_writable(kind: ArrayKind, name: str, array: Any) -> None:
    kind.check(name, array, written=True)
    view = kind.view(array)
    if _overlaps_itself(view.shape, kind.byte_strides(array), view.dtype.itemsize):
        raise ArgumentError(f"{name} overlaps itself (strides {view.strides}); pass a dense array")


def check_outputs(kind: ArrayKind, x: Any, out: Any, wanted: Operands) -> None:
    """Everything that stays true for arrays with the same fingerprints."""
    arrays = as_arrays(out)
    if len(arrays) != len(wanted) or (len(wanted) == 1 and arrays is out):
        form = {1: "one array", 2: "a pair"}.get(len(wanted), f"a tuple of {len(wanted)}")
        form += f", for {' and '.join(wanted.names)}" if len(wanted) > 1 else ""
        raise ArgumentTypeError(f"out is a {type(out).__name__} of {len(arrays)} array(s); pass {form}")
    for name, array, view in zip(_names(len(wanted)), arrays, wanted, strict=True):
        require_companion(kind, x, name, array)
        check_writable(kind, name, array)
        given = kind.view(array)
        for what, found, needed in (
            ("shape", given.shape, view.shape),
            ("dtype", given.dtype, view.dtype),
        ):
            if found != needed:
                raise ArgumentError(f"{name} has {what} {found}; pass one with the result's {what}, {needed}")


def _overlaps_itself(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> bool:
    if 0 in shape:
        return False
    axes = sorted((abs(stride), extent) for stride, extent in zip(strides, shape, strict=True) if extent > 1)
    covered = itemsize
    for stride, extent in axes:
        if stride < covered:
            break
        covered += stride * (extent - 1)
    else:
        return False
    if np.prod(shape, dtype=float) > _OVERLAP_EFFORT:
        return True
    offsets = sum(np.ix_(*(np.arange(extent) * stride for stride, extent in axes)))
    return bool((np.diff(np.sort(offsets, axis=None)) < itemsize).any())


class OverlapCheck:
    """Refuses outputs that share memory with an input or each other. It depends on the addresses."""

    def __init__(self, kind: ArrayKind, inputs: Mapping[str, Any], outputs: Sequence[Any]) -> None:
        arrays = [*inputs.values(), *outputs]
        self._names = [*inputs, *_names(len(outputs))]
        self._layouts = []
        self._spans = []
        for array in arrays:
            view, strides = kind.view(array), kind.byte_strides(array)
            steps = [(extent - 1) * stride for extent, stride in zip(view.shape, strides, strict=True)]
            low, high = sum(min(step, 0) for step in steps), sum(max(step, 0) for step in steps)
            self._spans.append((low, high + view.dtype.itemsize))
            self._layouts.append(
                {"shape": view.shape, "strides": strides, "typestr": f"|V{view.dtype.itemsize}"}
            )
        filled = [position for position, layout in enumerate(self._layouts) if 0 not in layout["shape"]]
        self._pairs = [pair for pair in itertools.combinations(filled, 2) if pair[1] >= len(inputs)]
        # Slices of one array interleave, and the exact test is slow. Its answer depends only on their gap.
        self._known_apart: set[tuple[int, int, int]] = set()

    def __call__(self, addresses: Sequence[int]) -> None:
        spans = self._spans
        for first, second in self._pairs:
            gap = addresses[second] - addresses[first]
            near = gap + spans[second][0] < spans[first][1] and spans[first][0] < gap + spans[second][1]
            if not near or (first, second, gap) in self._known_apart:
                continue
            if self._share_memory(addresses, first, second):
                raise OverlapError(
                    f"{self._names[second]} overlaps {self._names[first]}; pass a separate array"
                )
            if len(self._known_apart) >= _MAX_KNOWN_GAPS:
                self._known_apart.clear()
            self._known_apart.add((first, second, gap))

    def _share_memory(self, addresses: Sequence[int], *pair: int) -> bool:
        # NumPy only does arithmetic on these addresses, so they may be a GPU's.
        interfaces = ({**self._layouts[at], "data": (addresses[at], True), "version": 3} for at in pair)
        first, second = (np.asarray(SimpleNamespace(__array_interface__=each)) for each in interfaces)
        try:
            return np.shares_memory(first, second, _OVERLAP_EFFORT)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True
