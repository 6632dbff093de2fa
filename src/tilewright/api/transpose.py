"""Permutations of axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.core.instance import Config
from tilewright.core.op import Call
from tilewright.ops.transpose import TRANSPOSE
from tilewright.ops.transpose.problem import TransposeOptions
from tilewright.runtime.dispatch import operation


@operation(TRANSPOSE)
def transpose(x: Any, perm: Sequence[int] | None = None, *, out: Any = None, config: Config = None) -> Call:
    """Permute the axes of an array, and move its data to match.

    The result equals `np.transpose(x, perm)`, but is a new array and not a view.

    Args:
        x: A NumPy array, a torch tensor or a CuPy array, with any strides. Any type of 1, 2, 4, 8 or 16 bytes
            moves bit for bit.
        perm: For each axis of the result, the axis of x that it is. The default reverses the axes.
        out: An array to write the result into. It may be a slice of a larger array.
        config: The kernel instance to run: an `Instance`, its name, or a dict of knobs. The default is
            the one that `explain` shows.

    Returns:
        A C-contiguous array of x's kind, type and device.

    Examples:
        Split an image's pixels into one plane for each colour:

        >>> import numpy as np, tilewright as tw
        >>> image = np.uint8([[[9, 0, 0], [1, 7, 0]],
        ...                   [[2, 3, 8], [0, 2, 4]]])  # height, width, RGB
        >>> planes = tw.transpose(image, (2, 0, 1))
        >>> planes[0]  # red
        array([[9, 1],
               [2, 0]], dtype=uint8)
        >>> planes.shape, planes.flags.c_contiguous
        ((3, 2, 2), True)
    """
    return Call(TRANSPOSE, {"x": x}, TransposeOptions(perm=perm), out, config)


@operation(TRANSPOSE)
def convert_layout(x: Any, src: str, dst: str, *, out: Any = None, config: Config = None) -> Call:
    """A `transpose` whose axes are named by letters.

    Args:
        x: The array, as in `transpose`.
        src: A different letter for each axis of x, in either case, such as "NCHW".
        dst: The same letters, in the order that the result should have.
        out, config: As in `transpose`.

    Returns:
        A C-contiguous array of x's kind, type and device.

    Examples:
        Turn a batch of decoded photographs into the planes that a channels-first model takes:

        >>> import numpy as np, tilewright as tw
        >>> photographs = np.zeros((8, 48, 64, 3), np.uint8)
        >>> tw.convert_layout(photographs, "NHWC", "NCHW").shape
        (8, 3, 48, 64)
    """
    return Call(TRANSPOSE, {"x": x}, TransposeOptions(layouts=(src, dst)), out, config)
