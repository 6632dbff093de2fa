"""A footprint as a union of boxes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Box(NamedTuple):
    """A box of taps. `corner` is its first tap's position in the window."""

    corner: tuple[int, ...]
    shape: tuple[int, ...]


def boxes_of(footprint: np.ndarray) -> list[Box]:
    """Disjoint boxes that cover a footprint. They grow along its last axis first."""
    if footprint.ndim == 1:
        edges = np.flatnonzero(np.diff(footprint, prepend=False, append=False)).tolist()
        return [Box((start,), (stop - start,)) for start, stop in zip(edges[::2], edges[1::2], strict=True)]
    boxes = []
    growing: dict[Box, int] = {}  # the boxes of the previous layer, and the layer in which each began
    for at, layer in enumerate([*map(boxes_of, footprint), []]):
        continued = {box: growing.pop(box, at) for box in layer}
        boxes += [Box((start, *box.corner), (at - start, *box.shape)) for box, start in growing.items()]
        growing = continued
    return boxes
