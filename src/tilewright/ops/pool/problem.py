"""A pooling request, checked: its windows, its shapes and its memory order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.core.arguments import INT32_MAX, INT64_MAX, as_choice, as_flag, as_int, is_sequence
from tilewright.core.dtypes import BOOL, as_index_dtype, require_computable
from tilewright.core.errors import ArgumentError, ArgumentTypeError, show, suggest
from tilewright.core.integers import ceil_div
from tilewright.core.op import Problem
from tilewright.core.views import View, dense_strides

OPS = ("max", "min", "avg")
INDEX_MODES = ("plane", "flat", "window")
_PADDING_WORDS = ("valid", "same", "same_lower")
_SPATIAL_LETTERS = {"W": 1, "L": 1, "HW": 2, "DHW": 3}
# name: (channels come last, spatial axes or None for any number)
_LAYOUTS: dict[str, tuple[bool, int | None]] = {
    "channels_first": (False, None),
    "channels_last": (True, None),
    **{f"NC{letters}": (False, rank) for letters, rank in _SPATIAL_LETTERS.items()},
    **{f"N{letters}C": (True, rank) for letters, rank in _SPATIAL_LETTERS.items()},
}
_MOST_OUTPUTS = 2**48


@dataclass(frozen=True)
class Axis:
    """One spatial axis. Window `o` has its taps at o * stride - left + k * dilation."""

    size: int = 1
    out: int = 1
    window: int = 1
    stride: int = 1
    dilation: int = 1
    left: int = 0
    right: int = 0

    @property
    def span(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def covered(self) -> int:
        """From the first window's first tap to the last window's last."""
        return (self.out - 1) * self.stride + self.span


@dataclass(frozen=True)
class PoolProblem(Problem):
    """`channel_axis` says which axis is which; `channels_last` is the order in memory."""

    op: str
    axes: tuple[Axis, ...]
    channel_axis: int
    channels_last: bool
    ceil_mode: bool
    propagate_nan: bool
    index_mode: str | None
    count_include_pad: bool
    divisor: int | None

    @property
    def batch(self) -> int:
        return self.input.shape[0]

    @property
    def channels(self) -> int:
        return self.input.shape[self.channel_axis]

    @property
    def taps(self) -> int:
        return math.prod(axis.window for axis in self.axes)

    @property
    def flops(self) -> int:
        return self.outputs[0].size * self.taps

    @property
    def signature(self) -> dict[str, Any]:
        return {
            "op": self.op,
            "dtype": self.input.dtype.name,
            "batch": self.batch,
            "channels": self.channels,
            "axes": [[a.size, a.out, a.window, a.stride, a.dilation, a.left] for a in self.axes],
            "strides": self.ncdhw(
                [step * (n > 1) for step, n in zip(self.input.strides, self.input.shape, strict=True)]
            ),
            "channels_last": self.channels_last,
            "indexed": self.indexed,
        }

    @property
    def indexed(self) -> bool:
        return self.index_mode is not None

    @property
    def axes3(self) -> tuple[Axis, ...]:
        """Depth, height and width, with unit axes for those that the problem lacks."""
        return (Axis(),) * (3 - len(self.axes)) + self.axes

    @property
    def is_global(self) -> bool:
        """Whether there is one window, and its taps are the whole image."""
        return all(a.out == 1 and a.left == 0 and a.window == a.span == a.size for a in self.axes)

    @property
    def fixed_divisor(self) -> int:
        """An average's divisor where every window has the same one, else 0."""
        unpadded = all(axis.left == axis.right == 0 for axis in self.axes)
        uniform = not self.ceil_mode and (self.count_include_pad or unpadded)
        return self.divisor or (self.taps if uniform else 0)

    def counted_range(self, axis: Axis) -> tuple[int, int]:
        """The coordinates whose taps count: for an average's divisor, or as a real tap."""
        padded = self.op == "avg" and self.count_include_pad
        return (-axis.left, axis.size + axis.right) if padded else (0, axis.size)

    def ncdhw(self, strides: Sequence[int]) -> tuple[int, ...]:
        """Strides over the caller's axes, as (batch, channel, depth, height, width)."""
        spatial = [step for axis, step in enumerate(strides) if axis not in (0, self.channel_axis)]
        return (strides[0], strides[self.channel_axis], *[0] * (3 - len(spatial)), *spatial)

    @property
    def index_steps(self) -> tuple[int, ...]:
        """What one step along each of (batch, channel, depth, height, width) adds to a position."""
        if self.index_mode == "flat":
            return self.ncdhw(dense_strides(self.input.shape))
        if self.index_mode == "plane":
            return (0, 0, *dense_strides([axis.size for axis in self.axes3]))
        return (0,) * 5


def _read_layout(layout: object, shape: tuple[int, ...]) -> bool:
    """Whether the channel axis is the last one."""
    if not isinstance(layout, str):
        raise ArgumentTypeError(f"layout={show(layout)} is not a string. {suggest(None, _LAYOUTS)}")
    found = _LAYOUTS.get(layout.lower()) or _LAYOUTS.get(layout.upper())
    if found is None:
        raise ArgumentError(f"layout={show(layout)} is unknown; {suggest(layout, _LAYOUTS)}")
    if not 3 <= len(shape) <= 5:
        raise ArgumentError(
            f"x has shape {show(shape)}; pooling needs a batch axis, a channel axis and 1 to 3 spatial axes "
            "(x[None] adds a batch axis)"
        )
    last, rank = found
    if rank is not None and rank + 2 != len(shape):
        raise ArgumentError(
            f"layout={layout!r} names {rank + 2} axes but x has shape {shape}; name each axis"
        )
    return last


def _per_axis(name: str, value: Any, rank: int) -> Sequence[Any]:
    if not is_sequence(value):
        return [value] * rank
    if len(value) != rank:
        raise ArgumentError(
            f"{name}={show(value)} has {len(value)} entries for {rank} spatial axes; "
            "pass an int or one per axis"
        )
    return value


def _positive(name: str, value: Any, rank: int) -> list[int]:
    return [as_int(name, entry, 1) for entry in _per_axis(name, value, rank)]


def _read_pads(padding: Any, size: int, stride: int, span: int) -> tuple[int, int]:
    if isinstance(padding, str):
        total = 0 if padding == "valid" else max(0, (ceil_div(size, stride) - 1) * stride + span - size)
        left = ceil_div(total, 2) if padding == "same_lower" else total // 2
        return left, total - left
    if not is_sequence(padding):
        padding = (padding, padding)
    if len(padding) != 2:
        raise ArgumentError(f"padding has the entry {show(padding)}; each is an int or a (left, right) pair")
    return as_int("padding", padding[0], 0), as_int("padding", padding[1], 0)


def _read_axes(
    sizes: Sequence[int], window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[Axis, ...]:
    rank = len(sizes)
    windows, dilations = _positive("window", window, rank), _positive("dilation", dilation, rank)
    strides = windows if stride is None else _positive("stride", stride, rank)
    if isinstance(padding, str):
        as_choice("padding", padding, _PADDING_WORDS)
    elif any(isinstance(entry, str) for entry in _per_axis("padding", padding, rank)):
        raise ArgumentTypeError(
            f"padding={show(padding)} has a word in it; a word stands alone, for all axes"
        )
    axes = []
    for size, taps, step, gap, pad in zip(
        sizes, windows, strides, dilations, _per_axis("padding", padding, rank), strict=True
    ):
        span = (taps - 1) * gap + 1
        if span > INT32_MAX:
            raise ArgumentError(f"window={taps} with dilation={gap} spans {span}; the limit is {INT32_MAX}")
        left, right = _read_pads(pad, size, step, span)
        slack = size + left + right - span
        out = (ceil_div(slack, step) if ceil_mode else slack // step) + 1
        if ceil_mode and (out - 1) * step >= size + left:
            out -= 1
        if out < 1:
            raise ArgumentError(
                f"window={show(window)} spans {span} on an axis of {size} with padding ({left}, {right}), "
                "which leaves no output; use a smaller window or more padding"
            )
        axes.append(Axis(size, out, taps, step, gap, left, right))
    if math.prod(windows) > INT32_MAX:
        raise ArgumentError(f"window={show(window)} has {math.prod(windows)} taps; the limit is {INT32_MAX}")
    return tuple(axes)


def _is_channels_last(x: View, channel_axis: int, orders: dict[bool, list[int]]) -> bool:
    declared = channel_axis != 1
    for last in (declared, not declared):
        if x.has_strides(dense_strides(x.shape, orders[last])):
            return last
    spatial = [abs(x.strides[axis]) for axis in orders[False][2:] if x.shape[axis] > 1 and x.strides[axis]]
    channel = abs(x.strides[channel_axis]) if x.shape[channel_axis] > 1 else 0
    return channel < min(spatial) if channel and spatial and channel != min(spatial) else declared


def describe(
    x: View,
    op: str,
    layout: Any = "channels_first",
    index_mode: Any = "plane",
    index_dtype: Any = None,
    window: Any = None,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
    propagate_nan: Any = True,
    return_indices: Any = False,
    count_include_pad: Any = True,
    divisor: Any = None,
) -> PoolProblem:
    """Check a call's arguments against its input."""
    require_computable(x.dtype)
    if as_choice("op", op, OPS) == "avg" and x.dtype is BOOL:
        raise ArgumentTypeError("x has dtype bool, which has no average; convert it to a float type")
    channel_axis = len(x.shape) - 1 if _read_layout(layout, x.shape) else 1
    spatial = [axis for axis in range(1, len(x.shape)) if axis != channel_axis]
    sizes = [x.shape[axis] for axis in spatial]
    if 0 in sizes:
        raise ArgumentError(
            f"x has shape {x.shape}, with an empty spatial axis; each needs at least 1 element"
        )
    ceil_mode = as_flag("ceil_mode", ceil_mode) and not (isinstance(padding, str) and padding != "valid")
    axes = _read_axes(sizes, window, stride, padding, dilation, ceil_mode)
    if divisor is not None and (divisor := as_int("divisor", divisor, -INT64_MAX, INT64_MAX)) == 0:
        raise ArgumentError("divisor=0 would divide by zero; pass a non-zero int, or None to count the taps")

    shape = list(x.shape)
    for position, axis in zip(spatial, axes, strict=True):
        shape[position] = axis.out
    if math.prod(max(extent, 1) for extent in shape) > _MOST_OUTPUTS:
        raise ArgumentError(f"the result would have shape {tuple(shape)}; the limit is 2^48 elements")
    orders = {False: [0, channel_axis, *spatial], True: [0, *spatial, channel_axis]}
    channels_last = _is_channels_last(x, channel_axis, orders)
    outputs = [View.dense(shape, x.dtype, orders[channels_last])]

    positions = {"plane": math.prod(sizes), "flat": x.size, "window": math.prod(a.window for a in axes)}
    as_choice("index_mode", index_mode, INDEX_MODES)
    indexed = as_flag("return_indices", return_indices)
    index_type = as_index_dtype(index_dtype, positions[index_mode] - 1 if indexed else 0)
    if indexed:
        if op == "avg":
            raise ArgumentError("an average has no indices; use max or min, or ask for no indices")
        outputs.append(View.dense(shape, index_type, orders[channels_last]))
    return PoolProblem(
        input=x,
        outputs=tuple(outputs),
        op=op,
        axes=axes,
        channel_axis=channel_axis,
        channels_last=channels_last,
        ceil_mode=ceil_mode,
        propagate_nan=as_flag("propagate_nan", propagate_nan),
        index_mode=index_mode if indexed else None,
        count_include_pad=as_flag("count_include_pad", count_include_pad),
        divisor=divisor,
    )
