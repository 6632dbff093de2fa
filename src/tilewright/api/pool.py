"""Pooling over one, two or three spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.core.instance import Config
from tilewright.ops.pool import POOL
from tilewright.runtime.dispatch import call

PerAxis = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]


def max_pool(
    x: Any,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: bool = False,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> Any:
    """The maximum of each window, or (values, indices).

    `x` has a batch axis, a channel axis and 1 to 3 spatial axes; `layout` says which is which.
    `stride` defaults to the window. `padding` is an int, an int or (left, right) pair per axis,
    "valid", "same" or "same_lower", and never wins. The first tap wins a tie.

    `index_mode` is "plane" (position in the image), "flat" (in the whole input) or "window" (the
    tap's number). With `propagate_nan=False`, NaNs are skipped. `config` forces an instance.

    >>> import numpy as np
    >>> x = np.array([[[1, 5, 2, 2, 7]]])
    >>> max_pool(x, 2, ceil_mode=True, return_indices=True)
    (array([[[5, 2, 7]]]), array([[[1, 2, 4]]]))
    """
    numbers = (window, stride, padding, dilation, ceil_mode, propagate_nan, return_indices)
    return call(POOL, x, ("max", layout, index_mode, index_dtype), numbers, out, config)


def min_pool(
    x: Any,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: bool = False,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> Any:
    """The minimum of each window. The arguments are those of `max_pool`.

    >>> import numpy as np
    >>> min_pool(np.array([[[1, 5, 2, 2, 7]]]), 3, stride=1, padding="same")
    array([[[1, 1, 2, 2, 2]]])
    """
    numbers = (window, stride, padding, dilation, ceil_mode, propagate_nan, return_indices)
    return call(POOL, x, ("min", layout, index_mode, index_dtype), numbers, out, config)


def avg_pool(
    x: Any,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
    out: Any = None,
    config: Config = None,
) -> Any:
    """The average of each window. The geometry is that of `max_pool`.

    The divisor counts the real taps, and those in the padding if `count_include_pad`; `divisor`
    replaces it. Floats add in fp32 or wider and round once. Integers divide toward zero.

    >>> import numpy as np
    >>> avg_pool(np.array([[[2.0, 4.0, 9.0]]]), 2, padding=[(0, 1)], count_include_pad=False)
    array([[[3., 9.]]])
    """
    numbers = (window, stride, padding, dilation, ceil_mode, True, False, count_include_pad, divisor)
    return call(POOL, x, ("avg", layout, "plane", None), numbers, out, config)
