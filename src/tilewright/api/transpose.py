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
    """`np.transpose(x, perm)` as a new C-contiguous array. The default `perm` reverses the axes.

    Any type of 1, 2, 4, 8 or 16 bytes moves bit for bit.

    >>> import numpy as np
    >>> transpose(np.array([[1, 2, 3], [4, 5, 6]]))
    array([[1, 4],
           [2, 5],
           [3, 6]])
    """
    return Call(TRANSPOSE, {"x": x}, TransposeOptions(perm=perm), out, config)


@operation(TRANSPOSE)
def convert_layout(x: Any, src: str, dst: str, *, out: Any = None, config: Config = None) -> Call:
    """The transpose that puts the axes named by `src`, a letter each, into the order of `dst`.

    >>> import numpy as np
    >>> convert_layout(np.zeros((8, 3, 32, 64), np.uint8), "NCHW", "NHWC").shape
    (8, 32, 64, 3)
    """
    return Call(TRANSPOSE, {"x": x}, TransposeOptions(layouts=(src, dst)), out, config)
