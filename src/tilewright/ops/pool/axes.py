"""Where the windows lie along each spatial axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.core.arguments import INT32_MAX, INT64_MAX, as_choice, as_extent, as_int, is_sequence
from tilewright.core.errors import ArgumentError, ArgumentTypeError, show
from tilewright.core.integers import ceil_div

PerAxis = int | Sequence[int]
OutputSize = int | Sequence[int | None] | None
Padding = int | str | Sequence[int | Sequence[int]]

_PADDING_WORDS = ("valid", "same", "same_lower")


@dataclass(frozen=True)
class Axis:
    """One spatial axis. Window `o` has its taps at o * stride - left + k * dilation.

    In an adaptive problem it runs from floor(o * size / out) to ceil((o + 1) * size / out) instead,
    and `window` is the longest.
    """

    size: int = 1
    out: int = 1
    window: int = 1
    stride: int = 1
    dilation: int = 1
    left: int = 0
    right: int = 0

    @property
    def span(self) -> int:
        """The elements from a window's first tap to its last."""
        return (self.window - 1) * self.dilation + 1

    @property
    def covered(self) -> int:
        """The elements from the first window's first tap to the last window's last."""
        return (self.out - 1) * self.stride + self.span


def per_axis(name: str, value: Any, rank: int) -> Sequence[Any]:
    """An argument as one entry for each spatial axis."""
    if not is_sequence(value):
        return [value] * rank
    if len(value) != rank:
        raise ArgumentError(
            f"{name}={show(value)} has {len(value)} entries for {rank} spatial axes; "
            "pass an int or one per axis"
        )
    return value


def _positive(name: str, value: Any, rank: int) -> list[int]:
    return [as_int(name, entry, 1) for entry in per_axis(name, value, rank)]


def _read_pads(padding: Any, size: int, stride: int, span: int) -> tuple[int, int]:
    """One axis's padding as (left, right)."""
    if isinstance(padding, str):
        total = 0 if padding == "valid" else max(0, (ceil_div(size, stride) - 1) * stride + span - size)
        left = ceil_div(total, 2) if padding == "same_lower" else total // 2
        return left, total - left
    if not is_sequence(padding):
        padding = (padding, padding)
    if len(padding) != 2:
        raise ArgumentError(f"padding has the entry {show(padding)}; each is an int or a (left, right) pair")
    return as_int("padding", padding[0], 0), as_int("padding", padding[1], 0)


def read_axes(
    sizes: Sequence[int], window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[Axis, ...]:
    """The axes of plain windows, checked."""
    rank = len(sizes)
    windows = _positive("window", window, rank)
    dilations = _positive("dilation", dilation, rank)
    strides = windows if stride is None else _positive("stride", stride, rank)
    if isinstance(padding, str):
        as_choice("padding", padding, _PADDING_WORDS)
    elif any(isinstance(entry, str) for entry in per_axis("padding", padding, rank)):
        raise ArgumentTypeError(
            f"padding={show(padding)} has a word in it; a word stands alone, for all axes"
        )
    axes = []
    for size, taps, step, gap, pad in zip(
        sizes, windows, strides, dilations, per_axis("padding", padding, rank), strict=True
    ):
        span = (taps - 1) * gap + 1
        if span > INT32_MAX:
            raise ArgumentError(f"window={taps} with dilation={gap} spans {span}; the limit is {INT32_MAX}")
        left, right = _read_pads(pad, size, step, span)
        slack = size + left + right - span
        out = (ceil_div(slack, step) if ceil_mode else slack // step) + 1
        if ceil_mode and (out - 1) * step >= size + left:
            out -= 1  # the last window may not start in the right padding
        if out < 1:
            raise ArgumentError(
                f"window={show(window)} spans {span} on an axis of {size} with padding ({left}, {right}), "
                "which leaves no output; use a smaller window or more padding"
            )
        axes.append(Axis(size, out, taps, step, gap, left, right))
    return tuple(axes)


def adaptive_axes(sizes: Sequence[int], output_size: Any) -> tuple[tuple[Axis, ...], bool]:
    """The axes, and whether they are adaptive: evenly spaced windows of one length are plain ones."""
    if isinstance(output_size, str) and output_size == "same":
        output_size = None
    entries = zip(sizes, per_axis("output_size", output_size, len(sizes)), strict=True)
    pairs = [(size, size if out is None else as_extent("output_size", out, 0)) for size, out in entries]
    if not all(type(number) is int for pair in pairs for number in pair):
        # A tracer needs only the shapes and a bound on the taps. Branches on its symbols cost recompiles.
        return tuple(Axis(size, out, size // (out or 1) + 2) for size, out in pairs), True
    if all(0 < out <= size and size % out <= 1 for size, out in pairs):
        return tuple(Axis(size, out, size // out + size % out, size // out) for size, out in pairs), False
    if any(size * (out + 1) > INT64_MAX // 2 for size, out in pairs):
        raise ArgumentError(f"output_size={show(output_size)} times the input's size is past 2^62; use less")
    longest = [ceil_div(size + out - math.gcd(size, out), out) if out else 1 for size, out in pairs]
    return tuple(Axis(*pair, window) for pair, window in zip(pairs, longest, strict=True)), True
