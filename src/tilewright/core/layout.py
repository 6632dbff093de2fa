"""Layouts: which axis holds the channels, and in what order the axes lie in memory."""

from __future__ import annotations

from tilewright.core.errors import ArgumentError, ArgumentTypeError, show, suggest
from tilewright.core.views import View, dense_strides

_SPATIAL_LETTERS = {"W": 1, "L": 1, "HW": 2, "DHW": 3}
# name: (channels come last, spatial axes or None for any number)
_LAYOUTS: dict[str, tuple[bool, int | None]] = {
    "channels_first": (False, None),
    "channels_last": (True, None),
    **{f"NC{letters}": (False, rank) for letters, rank in _SPATIAL_LETTERS.items()},
    **{f"N{letters}C": (True, rank) for letters, rank in _SPATIAL_LETTERS.items()},
}


def read_layout(
    layout: object,
    shape: tuple[int, ...],
    *,
    any_rank: bool = False,
    op: str = "pooling",
    min_spatial: int = 1,
) -> int:
    """The channel axis that a layout's name gives an array of this shape. `op` is for error messages."""
    if not isinstance(layout, str):
        raise ArgumentTypeError(f"layout={show(layout)} is not a string. {suggest(None, _LAYOUTS)}")
    found = _LAYOUTS.get(layout.lower()) or _LAYOUTS.get(layout.upper())
    if found is None:
        raise ArgumentError(f"layout={show(layout)} is unknown; {suggest(layout, _LAYOUTS)}")
    if len(shape) < 2 + min_spatial or (len(shape) > 5 and not any_rank):
        raise ArgumentError(
            f"x has shape {show(shape)}; {op} needs a batch axis, a channel axis and "
            f"{min_spatial} to 3 spatial axes (x[None] adds a batch axis)"
        )
    last, rank = found
    if rank is not None and rank + 2 != len(shape):
        raise ArgumentError(
            f"layout={layout!r} names {rank + 2} axes but x has shape {shape}; name each axis"
        )
    return len(shape) - 1 if last else 1


def spatial_axes(rank: int, channel_axis: int) -> list[int]:
    return [axis for axis in range(1, rank) if axis != channel_axis]


def memory_order(rank: int, channel_axis: int, channels_last: bool) -> list[int]:
    """The axes from slowest to fastest."""
    spatial = spatial_axes(rank, channel_axis)
    return [0, *spatial, channel_axis] if channels_last else [0, channel_axis, *spatial]


def is_channels_last(x: View, channel_axis: int) -> bool:
    """Whether the channels are faster in memory than the spatial axes. If both fit, the layout decides."""
    declared = channel_axis != 1
    rank = len(x.shape)
    for last in (declared, not declared):
        if x.has_strides(dense_strides(x.shape, memory_order(rank, channel_axis, last))):
            return last
    strides = [abs(stride) if extent > 1 else 0 for stride, extent in zip(x.strides, x.shape, strict=True)]
    channel = strides[channel_axis]
    spatial = [strides[axis] for axis in spatial_axes(rank, channel_axis) if strides[axis]]
    if not channel or not spatial or channel == min(spatial):
        return declared
    return bool(channel < min(spatial))
