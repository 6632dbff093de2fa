"""A filter's axes as kernels see them: in memory order, and with their borders as numbers."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.core.views import View
from tilewright.ops.filter.problem import Window


class FilterAxis(NamedTuple):
    """An axis with its window, and its strides in the arrays that are read and written.

    `number` is its place in the shape. Axes without a window merge, and keep the fastest one's number.
    """

    number: int
    extent: int
    source: int
    target: int
    window: Window = Window()

    @property
    def halo(self) -> int:
        return self.window.size - 1

    @property
    def period(self) -> int:
        """The length after which the extended axis repeats, or 0 if it does not."""
        periods = {"wrap": self.extent, "reflect": 2 * self.extent, "mirror": max(1, 2 * self.extent - 2)}
        return periods.get(self.window.mode, 0)

    @property
    def fold(self) -> int:
        """A position p in the second half of a period holds the element `fold` - p."""
        return self.period - 1 if self.window.mode == "reflect" else self.period

    def continues(self, faster: FilterAxis) -> bool:
        """Whether a step along this axis lands just past the end of a faster one, in both arrays."""
        return (self.source, self.target) == (faster.extent * faster.source, faster.extent * faster.target)


UNIT_AXIS = FilterAxis(-1, 1, 1, 1)


def filter_axes(source: View, target: View, windows: tuple[Window, ...]) -> list[FilterAxis]:
    """The axes that matter, in the target's memory order, fastest first. There is at least one."""
    merged: list[FilterAxis] = []
    for number in reversed(target.order):
        strides = source.strides[number], target.strides[number]
        axis = FilterAxis(number, source.shape[number], *strides, windows[number])
        if merged and not (axis.halo or merged[-1].halo) and axis.continues(merged[-1]):
            merged[-1] = merged[-1]._replace(extent=merged[-1].extent * axis.extent)
        elif axis.extent > 1 or axis.halo:
            merged.append(axis)
    return merged or [UNIT_AXIS]


def starts_with_channels(axes: list[FilterAxis], most: int) -> bool:
    """Whether the fastest axis has up to `most` unfiltered channels, interleaved along the next axis."""
    first, *others = axes
    is_pixel = not first.halo and first.source == first.target == 1 and first.extent <= most
    return is_pixel and bool(others) and others[0].continues(first)
