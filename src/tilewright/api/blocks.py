"""Reductions of the blocks that tile an array. They run as poolings and reductions of views."""

from __future__ import annotations

import sys
from typing import Any

from tilewright.api.block_runner import block_runner, pooling_call, traced_result
from tilewright.api.blocking import Blocking
from tilewright.api.lazy import is_dask_array
from tilewright.api.lazy_blocks import lazy_result
from tilewright.backends.arrays import kind_of
from tilewright.ops.pool import POOL
from tilewright.ops.pool.axes import PerAxis
from tilewright.runtime.cache import find, find_or_make, key_of
from tilewright.runtime.dispatch import FUNCTIONS, Probe


def block_reduce(
    x: Any,
    block: PerAxis,
    op: str = "mean",
    *,
    edge: str = "partial",
    propagate_nan: bool = True,
    dtype: Any = None,
    rounding: str = "toward_zero",
    out: Any = None,
) -> Any:
    """Shrink an array by reducing each block of it to one element.

    Args:
        x: A NumPy array, a torch tensor or a CuPy array, of any rank and with any strides. A Dask array
            gives a lazy result.
        block: The block's size: an int, or one for each axis. Pass 1 for an axis that stays, such as colour.
        op: "mean", "sum", "max" or "min".
        edge: What becomes of an axis's last block if it is incomplete. With "partial" it is reduced over
            the elements that it has, and with "trim" it is dropped.
        propagate_nan: If True, a block that holds a NaN gives NaN. If False, NaNs are skipped.
        dtype: The result's type. The default is that of `reduce`: x's, except that integers have a 64-bit
            sum and an fp64 mean.
        rounding: How a mean with an integer `dtype` rounds: "toward_zero", or "nearest" with ties to even.
        out: An array to write the result into. It may have any strides.

    Returns:
        An array of x's kind and device, with its axes in the same order in memory.

    Examples:
        The last column of blocks is one element wide:

        >>> import numpy as np, tilewright as tw
        >>> image = np.uint8([[1, 5, 2, 0, 7],
        ...                   [3, 4, 8, 6, 8]])
        >>> tw.block_reduce(image, 2)
        array([[3.25, 4.  , 7.5 ]])
        >>> tw.block_reduce(image, 2, "max", edge="trim")
        array([[5, 8]], dtype=uint8)

        Halve a colour photograph, and keep its type:

        >>> photograph = np.zeros((480, 640, 3), np.uint8)
        >>> tw.block_reduce(photograph, (2, 2, 1), dtype=np.uint8, rounding="nearest").shape
        (240, 320, 3)
    """
    options = {"edge": edge, "propagate_nan": propagate_nan, "dtype": dtype, "rounding": rounding}
    torch = sys.modules.get("torch")
    if torch is not None and torch.compiler.is_dynamo_compiling() and isinstance(x, torch.Tensor):
        from tilewright.runtime.autograd.compiling import trace

        return trace(_NAME, (x, block, op), {**options, "out": out})

    def read(shape: tuple[int, ...], source: Any) -> Blocking:
        return Blocking.read(shape, source, block, op, **options)

    arguments, words = (block, propagate_nan), (op, edge, dtype, rounding)
    try:
        runner = find(key_of(_NAME, (x, out), arguments, words))
    except TypeError:  # an argument cannot be hashed
        runner = None
    if runner is None:
        if isinstance(x, Probe):
            return pooling_call(x.array, read, out)
        if is_dask_array(x):
            return lazy_result(x, read, out)
        if kind_of("x", x).is_traced(x):
            return traced_result(x, read, out)
        runner = find_or_make(_NAME, (x, out), arguments, words, lambda: block_runner(x, read, out))
    return runner((x,), out)


# What `operation` does for other functions, so that torch.compile and `explain` know this one.
_NAME = f"{__name__}.block_reduce"
FUNCTIONS[_NAME] = block_reduce
block_reduce.op = POOL  # type: ignore[attr-defined]
