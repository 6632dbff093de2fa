"""Filter a Dask array lazily."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilewright.ndimage.passes import Halo


def map_with_halos(function: Callable[[Any], Any], x: Any, halos: list[Halo]) -> Any:
    """`function` of the whole array, from its value on each chunk with a halo. The result has x's chunks."""
    from dask.array.overlap import ensure_minimum_chunksize
    from dask.array.utils import meta_from_array

    chunks, depths, boundaries = [], {}, {}
    for axis, (halo, sizes, extent) in enumerate(zip(halos, x.chunks, x.shape, strict=True)):
        # A halo comes from the next chunk alone, so smaller chunks are merged.
        merged = ensure_minimum_chunksize(halo.depth, sizes) if halo.depth < extent else (extent,)
        chunks.append(merged)
        depths[axis] = halo.depth if len(merged) > 1 else 0
        boundaries[axis] = "periodic" if halo.wraps and depths[axis] else "none"
    meta = function(meta_from_array(x))  # an empty array, on which wrong arguments raise at once
    blocks = x.rechunk(tuple(chunks))
    return blocks.map_overlap(function, depth=depths, boundary=boundaries, meta=meta).rechunk(x.chunks)
