"""Dask arrays, for which a function returns a lazy result. Nothing here imports Dask."""

from __future__ import annotations

import sys
from typing import Any

from tilewright.core.errors import ArgumentError


def is_dask_array(x: object) -> bool:
    dask_array = sys.modules.get("dask.array")  # whoever holds such an array has imported its library
    return isinstance(x, getattr(dask_array, "Array", ()))


def require_known_chunks(name: str, x: Any) -> None:
    if any(size != size for sizes in x.chunks for size in sizes):
        raise ArgumentError(f"{name} has chunks of unknown size; call {name}.compute_chunk_sizes() first")
