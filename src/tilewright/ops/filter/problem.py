"""Filter problems: the maximum, minimum or mean of a window around each element, with SciPy's meanings."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tilewright.core.arguments import INT32_MAX, as_choice, as_flag, as_int, is_sequence
from tilewright.core.axes import as_axes
from tilewright.core.dtypes import DTypeLike, as_dtype, require_computable
from tilewright.core.errors import ArgumentError, ArgumentTypeError, show
from tilewright.core.integers import next_power_of_two
from tilewright.core.op import Options
from tilewright.core.operands import Operands
from tilewright.core.problem import Problem
from tilewright.core.views import View

FILTER_NAMES = ("max", "min", "mean")
MODES = ("reflect", "constant", "nearest", "mirror", "wrap")
_MODE_SYNONYMS = {"grid-mirror": "reflect", "grid-constant": "constant", "grid-wrap": "wrap"}
_MAX_WINDOW = 1 << 28
_MAX_MEAN_TAPS = 1 << 30  # sums of 32-bit halves then fit 63 bits


@dataclass(frozen=True, kw_only=True)
class FilterOptions(Options):
    """`size`, `origin` and `mode` are one value, or one for each of `axes`. `footprint` is nested lists.

    `flipped` turns the window about the element, as a dilation does.
    """

    op: str = "max"
    size: Any = None
    footprint: Any = None
    origin: Any = 0
    mode: Any = "reflect"
    cval: float = 0.0
    axes: Any = None
    flipped: bool = False
    dtype: DTypeLike = None


class Window(NamedTuple):
    """A window along one axis. It has `size` taps, of which `left` come before the element itself."""

    size: int = 1
    left: int = 0
    mode: str = "reflect"

    @property
    def right(self) -> int:
        return self.size - 1 - self.left


@dataclass(frozen=True)
class FilterProblem(Problem):
    """A checked filter, with a window for each axis of the input.

    `mask` has a byte for each tap, row-major, which is 1 if the tap counts. It is None if they all do.
    """

    accepts_strided_outputs = True

    op: str
    windows: tuple[Window, ...]
    mask: bytes | None
    cval: float

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(window.size for window in self.windows)

    @cached_property
    def footprint(self) -> np.ndarray:
        if self.mask is None:
            return np.broadcast_to(True, self.sizes)
        return np.frombuffer(self.mask, bool).reshape(self.sizes)

    @property
    def taps(self) -> int:
        return math.prod(self.sizes) if self.mask is None else self.mask.count(1)

    @property
    def reads_cval(self) -> bool:
        return any(window.mode == "constant" for window in self.windows)

    @property
    def independent_results(self) -> int:
        return max(1, self.output.size // self.taps)

    @property
    def fill(self) -> str:
        """Few distinct values would give nearly every large window the same maximum."""
        return "ties" if self.op == "mean" else "uniform" if self.input.dtype.is_float else "bits"

    @property
    def signature(self) -> dict[str, Any]:
        x, y = self.input, self.output
        return {
            "op": "mean" if self.op == "mean" else "extreme",
            "dtypes": [x.dtype.name, y.dtype.name],
            "shape": [extent if extent <= 4 else next_power_of_two(extent) for extent in x.shape],
            "orders": [x.order, y.order],
            "alignment": min(x.alignment, y.alignment, math.gcd(*x.shape[-1:], 16) * x.dtype.itemsize),
            "sizes": self.sizes,
            "taps": self.taps,
        }


def _for_each_axis(name: str, value: Any, count: int) -> Sequence[Any]:
    if not is_sequence(value):
        return [value] * count
    if len(value) != count:
        raise ArgumentError(
            f"{name}={show(value)} has {len(value)} entries; pass one, or one for each of {count} axes"
        )
    return value


def _read_size(size: Any) -> int:
    """As in SciPy, a fraction is cut off, and a size under 1 leaves its axis alone."""
    if isinstance(size, float) and math.isfinite(size):
        size = int(size)
    return max(1, as_int("size", size, -INT32_MAX, _MAX_WINDOW))


def _read_window(size: int, origin: Any, mode: Any, flipped: bool) -> Window:
    mode = as_choice("mode", mode, (*MODES, *_MODE_SYNONYMS))
    if size == 1:  # SciPy does not look at such an axis's origin
        return Window()
    left = size // 2 + as_int("origin", origin, -(size // 2), (size - 1) // 2)
    return Window(size, size - 1 - left if flipped else left, _MODE_SYNONYMS.get(mode, mode))


def _read_footprint(options: FilterOptions, axes: Sequence[int]) -> np.ndarray:
    try:
        footprint = np.asarray(options.footprint, bool)
    except (TypeError, ValueError):
        raise ArgumentTypeError(f"footprint={show(options.footprint)} is not an array of bools") from None
    if not footprint.any():
        raise ArgumentError("footprint has no true element; a window needs at least one")
    if footprint.ndim != len(axes):
        raise ArgumentError(
            f"footprint has {footprint.ndim} axes; it needs one for each of {len(axes)} filtered axes"
        )
    if options.op == "mean":
        raise ArgumentError("a mean takes no footprint; pass size")
    if not footprint.all() and is_sequence(options.mode):
        raise ArgumentError(
            f"mode={show(options.mode)} is a sequence; pass one mode with a footprint that has gaps"
        )
    return footprint


def _within_reach(window: Window, extent: int) -> Window:
    """The window of a maximum or minimum, without the far taps that only repeat nearer ones."""
    left, right = (min(taps, 2 * extent) for taps in (window.left, window.right))
    return Window(left + 1 + right, left, window.mode)


def describe(inputs: Operands, options: FilterOptions) -> FilterProblem:
    x = inputs["x"]
    require_computable(x.dtype)
    op, flipped = as_choice("op", options.op, FILTER_NAMES), as_flag("flipped", options.flipped)
    if not isinstance(options.cval, numbers.Real):
        raise ArgumentTypeError(f"cval={show(options.cval)} is not a real number")
    if (options.size is None) == (options.footprint is None):
        raise ArgumentError("a filter needs a size or a footprint; pass exactly one of them")
    rank = len(x.shape)
    axes = tuple(range(rank)) if options.axes is None else as_axes("axes", options.axes, x.shape)

    mask = None
    if options.footprint is None:
        sizes = dict(zip(axes, map(_read_size, _for_each_axis("size", options.size, len(axes))), strict=True))
    else:
        footprint = _read_footprint(options, axes)
        if not footprint.all():
            mask = (np.flip(footprint) if flipped else footprint).tobytes()
            # SciPy lays such a footprint on the axes in ascending order; its origins too, if all are named.
            axes = tuple(range(rank)) if len(axes) == rank else axes
        sizes = dict(zip(axes if mask is None else sorted(axes), footprint.shape, strict=True))

    windows = [Window()] * rank
    origins = _for_each_axis("origin", options.origin, len(axes))
    modes = _for_each_axis("mode", options.mode, len(axes))
    for axis, origin, mode in zip(axes, origins, modes, strict=True):
        windows[axis] = _read_window(sizes[axis], origin, mode, flipped)

    dtype = x.dtype if options.dtype is None else as_dtype("dtype", options.dtype)
    outputs = Operands(y=View.dense(x.shape, dtype))
    problem = FilterProblem(inputs, outputs, op, tuple(windows), mask, options.cval)
    if op == "mean" and problem.taps > _MAX_MEAN_TAPS:
        raise ArgumentError(f"size={show(options.size)} gives {problem.taps:,} taps; a mean has at most 2^30")
    return problem


def within_reach(problem: FilterProblem) -> FilterProblem:
    """A problem with the same result, whose windows are not much larger than the array if that can be."""
    if problem.op == "mean" or problem.mask is not None:
        return problem
    return replace(problem, windows=tuple(map(_within_reach, problem.windows, problem.input.shape)))
