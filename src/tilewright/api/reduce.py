"""Reductions over any set of axes."""

from __future__ import annotations

from typing import Any

from tilewright.core.instance import Config
from tilewright.core.op import Call
from tilewright.ops.reduce import REDUCE
from tilewright.ops.reduce.problem import Axes, ReduceOptions
from tilewright.runtime.dispatch import operation


@operation(REDUCE)
def reduce(
    x: Any,
    op: str,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: bool = False,
    index_dtype: Any = None,
    dtype: Any = None,
    alpha: float = 1,
    beta: float = 0,
    out: Any = None,
    config: Config = None,
) -> Call:
    """alpha * op(x over `axis`) + beta * out, or (values, indices). The default `axis` is all of them.

    `op` is "sum", "prod", "min", "max", "absmax", "avg", "mean", "norm1", "norm2", "sum_square" or
    "logsumexp". Floats accumulate in fp32 or wider, and integers modulo 2^64; `dtype` is the result's.
    An index is the row-major position within the reduced axes. The first wins a tie.

    >>> import numpy as np
    >>> x = np.array([[1.0, -7.0, 3.0], [4.0, 0.0, 2.0]])
    >>> reduce(x, "sum", 0)
    array([ 5., -7.,  5.])
    >>> reduce(x, "absmax", 1, return_indices=True)
    (array([7., 4.]), array([1, 0]))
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
    )
    return Call(REDUCE, {"x": x}, options, out, config)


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
    """The position of the first maximum within the reduced axes, or of the first NaN if NaNs propagate.

    >>> import numpy as np
    >>> argmax(np.array([[[1, 9], [9, 2]], [[0, 0], [0, 5]]]), (1, 2))
    array([1, 3])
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
    """The position of the first minimum. The arguments are those of `argmax`.

    >>> import numpy as np
    >>> argmin(np.array([3.0, np.nan, 1.0]), propagate_nan=False)
    array(2)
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
