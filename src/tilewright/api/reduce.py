"""Reductions over any set of axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.core.arguments import is_sequence
from tilewright.core.instance import Config
from tilewright.core.op import Call
from tilewright.ops.reduce import REDUCE
from tilewright.ops.reduce.problem import Axes, ReduceOptions
from tilewright.runtime.dispatch import operation


@operation(REDUCE)
def reduce(
    x: Any,
    op: str | Sequence[str],
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: bool = False,
    index_dtype: Any = None,
    dtype: Any = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> Call:
    """Reduce an array over any set of axes. The result is alpha * op(x) + beta * out.

    Floats accumulate in fp32 or wider, and integers modulo 2^64.

    Args:
        x: A NumPy array, a torch tensor or a CuPy array, with any strides.
        op: "sum", "prod", "min", "max", "absmax", "avg", "mean", "var", "std", "norm1", "norm2",
            "sum_square", "logsumexp", "any" or "all". Of integers, "avg" divides toward zero, and "mean"
            gives fp64. A tuple of ops gives a result for each, from one read of x. It takes no indices,
            alpha or beta.
        axis: The axis or axes to reduce. The default is all of them.
        keepdims: Keep the reduced axes, with length 1.
        propagate_nan: If False, NaNs are skipped, and do not count in a mean or a variance.
        return_indices: For "min", "max" and "absmax", also return each winner's row-major position within
            the reduced axes. The first wins a tie.
        index_dtype: A signed integer type for the indices. The default is int64.
        dtype: The result's type. The default is x's, but int64 for the sums, products and magnitudes of
            integers, fp64 for their variances, and bool for "any" and "all".
        alpha: A factor for the reduced value.
        beta: A factor for what `out` holds before the call. If it is 0, `out` is not read.
        correction: "var" and "std" divide by the number of elements less this. 0 is NumPy's default, and 1
            is PyTorch's.
        out: An array to write the result into, or a tuple of them with `return_indices` or a tuple of ops.
        config: The kernel instance to run: an `Instance`, its name, or a dict of knobs. The default is
            the one that `explain` shows.

    Returns:
        A C-contiguous array of x's kind, on x's device. With `return_indices`, (values, indices). With
        a tuple of ops, a tuple of arrays in the same order.

    Examples:
        The mean of each colour, and the strongest colour of each pixel:

        >>> import numpy as np, tilewright as tw
        >>> image = np.uint8([[[9, 0, 0], [1, 7, 0]],
        ...                   [[2, 3, 8], [0, 2, 4]]])  # height, width, RGB
        >>> tw.reduce(image, "mean", axis=(0, 1))
        array([3., 3., 3.])
        >>> strength, colour = tw.reduce(image, "max", axis=-1, return_indices=True)
        >>> strength.tolist(), colour.tolist()
        ([[9, 7], [8, 4]], [[0, 1], [2, 2]])

        The range of each colour, from one read:

        >>> tw.reduce(image, ("min", "max"), axis=(0, 1))
        (array([0, 0, 0], dtype=uint8), array([9, 7, 8], dtype=uint8))

        Update a running mean in place:

        >>> running = np.array([1.0, 5.0, 7.0])
        >>> tw.reduce(image, "mean", axis=(0, 1), alpha=0.5, beta=0.5, out=running)
        array([2., 4., 5.])
    """
    options = ReduceOptions(
        op=op,
        axis=axis,
        keepdims=keepdims,
        propagate_nan=propagate_nan,
        return_indices=return_indices,
        index_dtype=index_dtype,
        dtype=dtype,
        alpha=alpha,
        beta=beta,
        has_out=out is not None,
        correction=correction,
    )
    is_tuple_of_one = is_sequence(op) and len(op) == 1
    if is_tuple_of_one and isinstance(out, tuple | list) and len(out) == 1:
        out = out[0]
    return Call(REDUCE, {"x": x}, options, out, config, wraps_result=is_tuple_of_one)


@operation(REDUCE)
def argmax(
    x: Any,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> Call:
    """The position of the maximum, over any set of axes. The first wins a tie.

    Args:
        x: A NumPy array, a torch tensor or a CuPy array, with any strides.
        axis: The axis or axes to search. The default is all of them. Positions are row-major within them.
        keepdims: Keep the searched axes, with length 1.
        propagate_nan: If True, the first NaN wins. If False, NaNs are skipped.
        index_dtype: A signed integer type for the result. The default is int64.
        out, config: As in `reduce`.

    Returns:
        An array of integers of x's kind, on x's device.

    Examples:
        Find the peak of each colour of an image, as row * width + column:

        >>> import numpy as np, tilewright as tw
        >>> image = np.uint8([[[9, 0, 0], [1, 7, 0]],
        ...                   [[2, 3, 8], [0, 2, 4]]])  # height, width, RGB
        >>> tw.argmax(image, axis=(0, 1))
        array([0, 1, 2])
    """
    options = ReduceOptions(
        op="max",
        axis=axis,
        keepdims=keepdims,
        propagate_nan=propagate_nan,
        index_dtype=index_dtype,
        return_indices=True,
        has_values=False,
    )
    return Call(REDUCE, {"x": x}, options, out, config)


@operation(REDUCE)
def argmin(
    x: Any,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> Call:
    """The position of the minimum, over any set of axes. The first wins a tie.

    Args:
        x, axis, keepdims, propagate_nan, index_dtype, out, config: As in `argmax`.

    Returns:
        An array of integers of x's kind, on x's device.

    Examples:
        Find the nearest pixel of a depth image that has a hole:

        >>> import numpy as np, tilewright as tw
        >>> depth = np.float32([[3.0, np.nan, 2.5],
        ...                     [4.0, 1.5,    2.0]])
        >>> divmod(int(tw.argmin(depth, propagate_nan=False)), 3)  # row, column
        (1, 1)
    """
    options = ReduceOptions(
        op="min",
        axis=axis,
        keepdims=keepdims,
        propagate_nan=propagate_nan,
        index_dtype=index_dtype,
        return_indices=True,
        has_values=False,
    )
    return Call(REDUCE, {"x": x}, options, out, config)
