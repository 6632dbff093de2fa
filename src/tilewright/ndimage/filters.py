"""The maximum, minimum and mean of a window around each element."""

from __future__ import annotations

from typing import Any

from tilewright.ndimage.arrays import run_filter
from tilewright.ndimage.passes import Pass, Passes
from tilewright.ndimage.windows import Modes, PerAxis, explainable, line_size, size_or_footprint

_MAX, _MIN, _MEAN = (Pass("max"),), (Pass("min"),), (Pass("mean"),)


@explainable
def maximum_filter(
    input: Any,
    size: PerAxis | None = None,
    footprint: Any = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: PerAxis = 0,
    *,
    axes: PerAxis | None = None,
) -> Any:
    """The maximum of a window around each element.

    Args:
        input: A NumPy, CuPy, torch or Dask array, or anything that `np.asarray` takes.
        size: The window's length: an int, or one for each filtered axis.
        footprint: The window as an array of bools, in place of `size`.
        output: None, the result's dtype, or an array to fill, which may be the input.
        mode: What lies past the border: "reflect", "constant", "nearest", "mirror" or "wrap".
            One, or one for each axis.
        cval: The value past the border in the mode "constant".
        origin: How far the window moves from the centre, toward lower indices. One, or one for each axis.
        axes: The axes to filter. None is all of them.

    Returns:
        An array of the input's shape and kind.

    Examples:
        Spread a bright pixel over its neighbours:

        >>> import numpy as np
        >>> from tilewright import ndimage
        >>> image = np.array([[0, 0, 0, 0], [0, 9, 0, 0], [0, 0, 0, 0]], np.uint8)
        >>> ndimage.maximum_filter(image, 3).tolist()
        [[9, 9, 9, 0], [9, 9, 9, 0], [9, 9, 9, 0]]
    """
    size, footprint = size_or_footprint(size, footprint)
    return run_filter(Passes(_MAX, size, footprint, origin, mode, cval, axes), input, output)


@explainable
def maximum_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Any:
    """The maximum of a window along one axis.

    Args:
        input: A NumPy, CuPy, torch or Dask array, or anything that `np.asarray` takes.
        size: The window's length.
        axis: The axis to filter.
        output: None, the result's dtype, or an array to fill, which may be the input.
        mode: What lies past the border: "reflect", "constant", "nearest", "mirror" or "wrap".
        cval: The value past the border in the mode "constant".
        origin: How far the window moves from the centre, toward lower indices.

    Returns:
        An array of the input's shape and kind.

    Examples:
        Spread a bright pixel along its row:

        >>> import numpy as np
        >>> from tilewright import ndimage
        >>> image = np.array([[0, 0, 0, 0], [0, 9, 0, 0], [0, 0, 0, 0]], np.uint8)
        >>> ndimage.maximum_filter1d(image, 3).tolist()
        [[0, 0, 0, 0], [9, 9, 9, 0], [0, 0, 0, 0]]
    """
    return run_filter(Passes(_MAX, line_size(size), None, origin, mode, cval, (axis,)), input, output)


@explainable
def minimum_filter(
    input: Any,
    size: PerAxis | None = None,
    footprint: Any = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: PerAxis = 0,
    *,
    axes: PerAxis | None = None,
) -> Any:
    """The minimum of a window around each element.

    Args:
        input: A NumPy, CuPy, torch or Dask array, or anything that `np.asarray` takes.
        size: The window's length: an int, or one for each filtered axis.
        footprint: The window as an array of bools, in place of `size`.
        output: None, the result's dtype, or an array to fill, which may be the input.
        mode: What lies past the border: "reflect", "constant", "nearest", "mirror" or "wrap".
            One, or one for each axis.
        cval: The value past the border in the mode "constant".
        origin: How far the window moves from the centre, toward lower indices. One, or one for each axis.
        axes: The axes to filter. None is all of them.

    Returns:
        An array of the input's shape and kind.

    Examples:
        Spread a dark pixel into a cross:

        >>> import numpy as np
        >>> from tilewright import ndimage
        >>> image = np.array([[9, 9, 9, 9], [9, 0, 9, 9], [9, 9, 9, 9]], np.uint8)
        >>> ndimage.minimum_filter(image, footprint=[[0, 1, 0], [1, 1, 1], [0, 1, 0]]).tolist()
        [[9, 0, 9, 9], [0, 0, 0, 9], [9, 0, 9, 9]]
    """
    size, footprint = size_or_footprint(size, footprint)
    return run_filter(Passes(_MIN, size, footprint, origin, mode, cval, axes), input, output)


@explainable
def minimum_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Any:
    """The minimum of a window along one axis.

    Args:
        input: A NumPy, CuPy, torch or Dask array, or anything that `np.asarray` takes.
        size: The window's length.
        axis: The axis to filter.
        output: None, the result's dtype, or an array to fill, which may be the input.
        mode: What lies past the border: "reflect", "constant", "nearest", "mirror" or "wrap".
        cval: The value past the border in the mode "constant".
        origin: How far the window moves from the centre, toward lower indices.

    Returns:
        An array of the input's shape and kind.

    Examples:
        Spread a dark pixel along its column:

        >>> import numpy as np
        >>> from tilewright import ndimage
        >>> image = np.array([[9, 9, 9, 9], [9, 0, 9, 9], [9, 9, 9, 9]], np.uint8)
        >>> ndimage.minimum_filter1d(image, 3, axis=0).tolist()
        [[9, 0, 9, 9], [9, 0, 9, 9], [9, 0, 9, 9]]
    """
    return run_filter(Passes(_MIN, line_size(size), None, origin, mode, cval, (axis,)), input, output)


@explainable
def uniform_filter(
    input: Any,
    size: PerAxis = 3,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    origin: PerAxis = 0,
    *,
    axes: PerAxis | None = None,
) -> Any:
    """The mean of a box around each element. An integer result is rounded once, to nearest even.

    Args:
        input: A NumPy, CuPy, torch or Dask array, or anything that `np.asarray` takes.
        size: The window's length: an int, or one for each filtered axis.
        output: None, the result's dtype, or an array to fill, which may be the input.
        mode: What lies past the border: "reflect", "constant", "nearest", "mirror" or "wrap".
            One, or one for each axis.
        cval: The value past the border in the mode "constant".
        origin: How far the window moves from the centre, toward lower indices. One, or one for each axis.
        axes: The axes to filter. None is all of them.

    Returns:
        An array of the input's shape and kind.

    Examples:
        Blur a bright pixel:

        >>> import numpy as np
        >>> from tilewright import ndimage
        >>> image = np.array([[0, 0, 0, 0], [0, 9, 0, 0], [0, 0, 0, 0]], np.uint8)
        >>> ndimage.uniform_filter(image, 3).tolist()
        [[1, 1, 1, 0], [1, 1, 1, 0], [1, 1, 1, 0]]
    """
    return run_filter(Passes(_MEAN, size, None, origin, mode, cval, axes), input, output)


@explainable
def uniform_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Any:
    """The mean of a window along one axis. An integer result is rounded to nearest even.

    Args:
        input: A NumPy, CuPy, torch or Dask array, or anything that `np.asarray` takes.
        size: The window's length.
        axis: The axis to filter.
        output: None, the result's dtype, or an array to fill, which may be the input.
        mode: What lies past the border: "reflect", "constant", "nearest", "mirror" or "wrap".
        cval: The value past the border in the mode "constant".
        origin: How far the window moves from the centre, toward lower indices.

    Returns:
        An array of the input's shape and kind.

    Examples:
        Blur a bright pixel along its row:

        >>> import numpy as np
        >>> from tilewright import ndimage
        >>> image = np.array([[0, 0, 0, 0], [0, 9, 0, 0], [0, 0, 0, 0]], np.uint8)
        >>> ndimage.uniform_filter1d(image, 3).tolist()
        [[0, 0, 0, 0], [3, 3, 3, 0], [0, 0, 0, 0]]
    """
    return run_filter(Passes(_MEAN, line_size(size), None, origin, mode, cval, (axis,)), input, output)
