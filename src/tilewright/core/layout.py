"""Layouts: which axis is which, and in what order the axes lie in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tilewright.core.errors import ArgumentError, ArgumentTypeError, show, suggest
from tilewright.core.views import View, dense_strides

Item = TypeVar("Item")


@dataclass(frozen=True)
class Layout:
    """The roles of an array's axes. A batch axis comes first. A channel axis comes next, or last.

    An array that lacks one of them is treated as having it, with one element.
    """

    channels_at_end: bool = False
    has_batch: bool = True
    has_channels: bool = True

    def split(self, values: Sequence[Item], absent: Item) -> tuple[Item, Item, list[Item]]:
        """A value for each axis, as (batch's, channel's, spatial ones). A missing axis gets `absent`."""
        rest = list(values)
        batch = rest.pop(0) if self.has_batch else absent
        channel = rest.pop(-1 if self.channels_at_end else 0) if self.has_channels else absent
        return batch, channel, rest

    def join(self, batch: Item, channel: Item, spatial: Sequence[Item]) -> list[Item]:
        """The inverse of `split`."""
        channels = [channel] if self.has_channels else []
        image = [*spatial, *channels] if self.channels_at_end else [*channels, *spatial]
        return [batch, *image] if self.has_batch else image

    def spatial(self, values: Sequence[Item]) -> list[Item]:
        """The spatial axes' values, of those for all axes."""
        return self.split(values, values[0])[2]

    def channel_axis(self, rank: int) -> int:
        """The channels' position in the shape that `expanded` gives an array of this rank."""
        return rank - self.has_batch if self.channels_at_end else 1

    def expanded(self, array: Any) -> Any:
        """A view of a NumPy array or a tensor, with a unit axis for each one that the layout leaves out."""
        return array[tuple(slice(None) if has else None for has in (self.has_batch, self.has_channels))]

    def squeezed(self, array: Any) -> Any:
        """The inverse of `expanded`."""
        return array[tuple(slice(None) if has else 0 for has in (self.has_batch, self.has_channels))]

    def memory_order(self, rank: int, channels_last: bool) -> list[int]:
        """The axes from slowest to fastest."""
        in_memory = Layout(channels_last, self.has_batch, self.has_channels)
        return in_memory.join(*self.split(range(rank), 0))

    def is_channels_last(self, x: View) -> bool:
        """Whether the channels are faster in memory than the spatial axes. If both fit, the layout says."""
        declared = self.channels_at_end
        for last in (declared, not declared):
            if x.has_strides(dense_strides(x.shape, self.memory_order(len(x.shape), last))):
                return last
        strides = [abs(step) if extent > 1 else 0 for step, extent in zip(x.strides, x.shape, strict=True)]
        _, channel, spatial = self.split(strides, 0)
        fastest = min(filter(None, spatial), default=0)
        if not channel or not fastest or channel == fastest:
            return declared
        return bool(channel < fastest)


_WORDS = {"channels_first": Layout(), "channels_last": Layout(channels_at_end=True)}
_LETTERS = {
    f"{batch}{before}{spatial}{after}": Layout(bool(after), bool(batch), bool(before or after))
    for spatial in ("W", "L", "HW", "DHW")
    for batch in ("N", "")
    for before, after in (("C", ""), ("", "C"), ("", ""))
}
# What to call the axes of an array that is too small to have a batch axis and a channel axis.
_HINTS = {1: 'for one signal, pass layout="W"', 2: 'for one image, pass layout="HW"'}


def read_layout(
    name: object, shape: tuple[int, ...], *, any_rank: bool = False, op: str = "pooling", min_spatial: int = 1
) -> Layout:
    """The layout that a name gives an array of this shape. `op` is for error messages.

    An op that needs no spatial axis needs both of the others.
    """
    letters = {
        key: each for key, each in _LETTERS.items() if min_spatial or (each.has_batch and each.has_channels)
    }
    if not isinstance(name, str):
        raise ArgumentTypeError(f"layout={show(name)} is not a string. {suggest(None, _WORDS | letters)}")
    if layout := letters.get(name.upper()):
        if len(name) != len(shape):
            raise ArgumentError(
                f"layout={name!r} names {len(name)} axes but x has shape {shape}; name each axis"
            )
        return layout
    if name.upper() in _LETTERS:
        raise ArgumentError(f"layout={name!r} leaves out N or C, and {op} needs both; x[None] adds an axis")
    if name.lower() not in _WORDS:
        raise ArgumentError(f"layout={show(name)} is unknown; {suggest(name, _WORDS | letters)}")
    if len(shape) < 2 + min_spatial or (len(shape) > 5 and not any_rank):
        hint = _HINTS.get(len(shape)) if min_spatial else None
        raise ArgumentError(
            f"x has shape {show(shape)}; with layout={name!r}, {op} needs a batch axis, a channel axis and "
            f"{min_spatial} to 3 spatial axes ({hint or 'x[None] adds a batch axis'})"
        )
    return _WORDS[name.lower()]
