"""Grey morphology with flat windows."""

from __future__ import annotations

from typing import Any

from tilewright.ndimage.arrays import run_filter
from tilewright.ndimage.passes import Pass, Passes
from tilewright.ndimage.windows import Modes, PerAxis, explainable, size_or_footprint

_DILATE, _ERODE = Pass("max", flipped=True), Pass("min")


@explainable
def grey_dilation(
    input: Any,
    size: PerAxis | None = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: PerAxis = 0,
    *,
    axes: PerAxis | None = None,
) -> Any:
    """A maximum filter whose window is turned about the element.

    Args:
        input: A NumPy, CuPy, torch or Dask array, or anything that `np.asarray` takes.
        size: The window's length: an int, or one for each filtered axis.
        footprint: The window as an array of bools, in place of `size`.
        structure: Only a flat one, of zeros, is taken. It gives the window's shape.
        output: None, the result's dtype, or an array to fill, which may be the input.
        mode: What lies past the border: "reflect", "constant", "nearest", "mirror" or "wrap".
            One, or one for each axis.
        cval: The value past the border in the mode "constant".
        origin: How far the window moves from the centre, toward higher indices. One, or one for each axis.
        axes: The axes to filter. None is all of them.

    Returns:
        An array of the input's shape and kind.

    Examples:
        Grow a bright pixel into a square:

        >>> import numpy as np
        >>> from tilewright import ndimage
        >>> image = np.array([[0, 0, 0, 0], [0, 9, 0, 0], [0, 0, 0, 0]], np.uint8)
        >>> ndimage.grey_dilation(image, (2, 2)).tolist()
        [[9, 9, 0, 0], [9, 9, 0, 0], [0, 0, 0, 0]]
    """
    size, footprint = size_or_footprint(size, footprint, structure)
    return run_filter(Passes((_DILATE,), size, footprint, origin, mode, cval, axes), input, output)


@explainable
def grey_erosion(
    input: Any,
    size: PerAxis | None = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: PerAxis = 0,
    *,
    axes: PerAxis | None = None,
) -> Any:
    """A minimum filter.

    Args:
        input: A NumPy, CuPy, torch or Dask array, or anything that `np.asarray` takes.
        size: The window's length: an int, or one for each filtered axis.
        footprint: The window as an array of bools, in place of `size`.
        structure: Only a flat one, of zeros, is taken. It gives the window's shape.
        output: None, the result's dtype, or an array to fill, which may be the input.
        mode: What lies past the border: "reflect", "constant", "nearest", "mirror" or "wrap".
            One, or one for each axis.
        cval: The value past the border in the mode "constant".
        origin: How far the window moves from the centre, toward lower indices. One, or one for each axis.
        axes: The axes to filter. None is all of them.

    Returns:
        An array of the input's shape and kind.

    Examples:
        Grow a dark pixel into a square:

        >>> import numpy as np
        >>> from tilewright import ndimage
        >>> image = np.array([[9, 9, 9, 9], [9, 0, 9, 9], [9, 9, 9, 9]], np.uint8)
        >>> ndimage.grey_erosion(image, (2, 2)).tolist()
        [[9, 9, 9, 9], [9, 0, 0, 9], [9, 0, 0, 9]]
    """
    size, footprint = size_or_footprint(size, footprint, structure)
    return run_filter(Passes((_ERODE,), size, footprint, origin, mode, cval, axes), input, output)


def grey_opening(
    input: Any,
    size: PerAxis | None = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: PerAxis = 0,
    *,
    axes: PerAxis | None = None,
) -> Any:
    """An erosion and then a dilation. It removes bright details that are smaller than the window.

    Args:
        input: A NumPy, CuPy, torch or Dask array, or anything that `np.asarray` takes.
        size: The window's length: an int, or one for each filtered axis.
        footprint: The window as an array of bools, in place of `size`.
        structure: Only a flat one, of zeros, is taken. It gives the window's shape.
        output: None, the result's dtype, or an array to fill, which may be the input.
        mode: What lies past the border: "reflect", "constant", "nearest", "mirror" or "wrap".
            One, or one for each axis.
        cval: The value past the border in the mode "constant".
        origin: How far the erosion's window moves from the centre, toward lower indices.
            One, or one for each axis.
        axes: The axes to filter. None is all of them.

    Returns:
        An array of the input's shape and kind.

    Examples:
        Remove a bright speck:

        >>> import numpy as np
        >>> from tilewright import ndimage
        >>> image = np.array([[0, 0, 0, 0], [0, 9, 0, 0], [0, 0, 0, 0]], np.uint8)
        >>> ndimage.grey_opening(image, 3).tolist()
        [[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]]
    """
    size, footprint = size_or_footprint(size, footprint, structure)
    return run_filter(Passes((_ERODE, _DILATE), size, footprint, origin, mode, cval, axes), input, output)


def grey_closing(
    input: Any,
    size: PerAxis | None = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: PerAxis = 0,
    *,
    axes: PerAxis | None = None,
) -> Any:
    """A dilation and then an erosion. It fills dark details that are smaller than the window.

    Args:
        input: A NumPy, CuPy, torch or Dask array, or anything that `np.asarray` takes.
        size: The window's length: an int, or one for each filtered axis.
        footprint: The window as an array of bools, in place of `size`.
        structure: Only a flat one, of zeros, is taken. It gives the window's shape.
        output: None, the result's dtype, or an array to fill, which may be the input.
        mode: What lies past the border: "reflect", "constant", "nearest", "mirror" or "wrap".
            One, or one for each axis.
        cval: The value past the border in the mode "constant".
        origin: How far the erosion's window moves from the centre, toward lower indices.
            One, or one for each axis.
        axes: The axes to filter. None is all of them.

    Returns:
        An array of the input's shape and kind.

    Examples:
        Fill a dark speck:

        >>> import numpy as np
        >>> from tilewright import ndimage
        >>> image = np.array([[9, 9, 9, 9], [9, 0, 9, 9], [9, 9, 9, 9]], np.uint8)
        >>> ndimage.grey_closing(image, 3).tolist()
        [[9, 9, 9, 9], [9, 9, 9, 9], [9, 9, 9, 9]]
    """
    size, footprint = size_or_footprint(size, footprint, structure)
    return run_filter(Passes((_DILATE, _ERODE), size, footprint, origin, mode, cval, axes), input, output)
