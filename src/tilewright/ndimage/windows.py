"""SciPy's ways to name a window."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from tilewright.core.errors import IgnoredWarning, show
from tilewright.ndimage.arrays import FilterError
from tilewright.ops.filter import FILTER

PerAxis = int | Sequence[int]
Modes = str | Sequence[str]
Function = TypeVar("Function", bound=Callable[..., Any])


def explainable(function: Function) -> Function:
    """Mark a function as one call of the op, so that `tw.explain` and `tw.tune` take it."""
    function.op = FILTER  # type: ignore[attr-defined]
    return function


def _as_lists(array: Any) -> Any:
    """An array of any library and device as nested lists, which a plan's key can hold."""
    return array.tolist() if hasattr(array, "tolist") else array


def size_or_footprint(size: Any, footprint: Any, structure: Any = None) -> tuple[Any, Any]:
    """The pair, of which SciPy's order of precedence leaves at most one."""
    if structure is not None:
        heights = np.asarray(_as_lists(structure))
        if heights.any():
            raise FilterError(
                "structure has a height other than 0, and only flat windows are offered; "
                "to give just a shape, pass it as footprint"
            )
        if footprint is None:
            footprint = np.ones(heights.shape, bool)
        elif np.shape(_as_lists(footprint)) != heights.shape:
            raise FilterError(f"structure has shape {heights.shape}; pass one of the footprint's shape")
    if footprint is None:
        return size, None
    if size is not None:
        warnings.warn("size is ignored, because a footprint gives the window", IgnoredWarning, stacklevel=3)
    return None, _as_lists(footprint)


def line_size(size: Any) -> tuple[Any]:
    """The size of a 1-D filter, which unlike the others may not be 0."""
    if isinstance(size, Real) and size < 1:
        raise FilterError(f"size={show(size)} is too small; a window needs at least one element")
    return (size,)
