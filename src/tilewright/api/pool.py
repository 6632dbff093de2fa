"""Pooling over one, two or three spatial axes."""

from __future__ import annotations

from typing import Any

from tilewright.core.instance import Config
from tilewright.core.op import Call
from tilewright.ops.pool import POOL
from tilewright.ops.pool.axes import OutputSize, Padding, PerAxis
from tilewright.ops.pool.backward import POOL_BACKWARD
from tilewright.ops.pool.backward.problem import BackwardOptions
from tilewright.ops.pool.problem import PoolOptions
from tilewright.ops.pool.unpool import UNPOOL
from tilewright.ops.pool.unpool.problem import UnpoolOptions
from tilewright.runtime.dispatch import operation


@operation(POOL)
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
) -> Call:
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
    options = PoolOptions(
        op="max",
        window=window,
        stride=stride,
        padding=padding,
        dilation=dilation,
        layout=layout,
        ceil_mode=ceil_mode,
        propagate_nan=propagate_nan,
        return_indices=return_indices,
        index_mode=index_mode,
        index_dtype=index_dtype,
    )
    return Call(POOL, {"x": x}, options, out, config)


@operation(POOL)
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
) -> Call:
    """The minimum of each window. The arguments are those of `max_pool`.

    >>> import numpy as np
    >>> min_pool(np.array([[[1, 5, 2, 2, 7]]]), 3, stride=1, padding="same")
    array([[[1, 1, 2, 2, 2]]])
    """
    options = PoolOptions(
        op="min",
        window=window,
        stride=stride,
        padding=padding,
        dilation=dilation,
        layout=layout,
        ceil_mode=ceil_mode,
        propagate_nan=propagate_nan,
        return_indices=return_indices,
        index_mode=index_mode,
        index_dtype=index_dtype,
    )
    return Call(POOL, {"x": x}, options, out, config)


@operation(POOL)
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
) -> Call:
    """The average of each window. The geometry is that of `max_pool`.

    The divisor counts the real taps, and those in the padding if `count_include_pad`; `divisor`
    replaces it. Floats add in fp32 or wider and round once. Integers divide toward zero.

    >>> import numpy as np
    >>> avg_pool(np.array([[[2.0, 4.0, 9.0]]]), 2, padding=[(0, 1)], count_include_pad=False)
    array([[[3., 9.]]])
    """
    options = PoolOptions(
        op="avg",
        window=window,
        stride=stride,
        padding=padding,
        dilation=dilation,
        layout=layout,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor=divisor,
    )
    return Call(POOL, {"x": x}, options, out, config)


@operation(POOL)
def lp_pool(
    x: Any,
    p: float,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    out: Any = None,
    config: Config = None,
) -> Call:
    """(sum of |x|^p)^(1/p) over each window, for p > 0. The geometry is that of `max_pool`.

    >>> import numpy as np
    >>> lp_pool(np.array([[[3.0, -4.0, 5.0, 12.0]]]), 2, 2)
    array([[[ 5., 13.]]])
    """
    options = PoolOptions(
        op="lp",
        p=p,
        window=window,
        stride=stride,
        padding=padding,
        dilation=dilation,
        layout=layout,
        ceil_mode=ceil_mode,
    )
    return Call(POOL, {"x": x}, options, out, config)


@operation(POOL)
def adaptive_avg_pool(
    x: Any, output_size: OutputSize, *, layout: str = "channels_first", out: Any = None, config: Config = None
) -> Call:
    """Averages over windows that split each axis into `output_size` parts, as PyTorch's do.

    `output_size` is an int or one entry per axis. None keeps an axis's size.

    >>> import numpy as np
    >>> adaptive_avg_pool(np.array([[[1.0, 3.0, 8.0, 4.0, 6.0]]]), 3)
    array([[[2., 5., 5.]]])
    """
    options = PoolOptions(op="avg", output_size=_or_same(output_size), layout=layout)
    return Call(POOL, {"x": x}, options, out, config)


@operation(POOL)
def adaptive_max_pool(
    x: Any,
    output_size: OutputSize,
    *,
    layout: str = "channels_first",
    propagate_nan: bool = True,
    return_indices: bool = False,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> Call:
    """Maxima over the windows of `adaptive_avg_pool`. The other arguments are those of `max_pool`.

    >>> import numpy as np
    >>> adaptive_max_pool(np.array([[[1, 3, 8, 4, 6]]]), 3, return_indices=True)
    (array([[[3, 8, 6]]]), array([[[1, 2, 4]]]))
    """
    options = PoolOptions(
        op="max",
        output_size=_or_same(output_size),
        layout=layout,
        propagate_nan=propagate_nan,
        return_indices=return_indices,
        index_mode=index_mode,
        index_dtype=index_dtype,
    )
    return Call(POOL, {"x": x}, options, out, config)


def _or_same(output_size: OutputSize) -> OutputSize | str:
    return "same" if output_size is None else output_size


@operation(UNPOOL)
def max_unpool(
    values: Any,
    indices: Any,
    output_size: PerAxis,
    *,
    layout: str = "channels_first",
    index_mode: str = "plane",
    out: Any = None,
    config: Config = None,
) -> Call:
    """Zeros of the spatial shape `output_size`, with each value at its index.

    `index_mode` is "plane" or "flat". Of duplicates the last wins, and -1 is skipped.

    >>> import numpy as np
    >>> max_unpool(*max_pool(np.array([[[1, 5, 2, 2]]]), 2, return_indices=True), [4])
    array([[[0, 5, 2, 0]]])
    """
    options = UnpoolOptions(output_size=output_size, layout=layout, index_mode=index_mode)
    return Call(UNPOOL, {"values": values, "indices": indices}, options, out, config)


@operation(POOL_BACKWARD)
def pool_backward(
    dy: Any,
    op: str,
    input_size: PerAxis,
    window: PerAxis | None = None,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    indices: Any = None,
    index_mode: str = "plane",
    layout: str = "channels_first",
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
    out: Any = None,
    config: Config = None,
) -> Call:
    """The gradient of the input of a "max", "min" or "avg" pooling, from `dy`, that of its result.

    Autograd calls this for you. `input_size` is the input's spatial shape, and the other arguments are the
    forward call's; with no window, that was adaptive. Max and min need its `indices`.

    >>> import numpy as np
    >>> pool_backward(np.array([[[3.0, 6.0]]]), "avg", [4], 3, stride=1)
    array([[[1., 3., 3., 2.]]])
    """
    options = BackwardOptions(
        op=op,
        input_size=input_size,
        window=window,
        stride=stride,
        padding=padding,
        dilation=dilation,
        layout=layout,
        ceil_mode=ceil_mode,
        index_mode=index_mode,
        count_include_pad=count_include_pad,
        divisor=divisor,
    )
    return Call(POOL_BACKWARD, {"dy": dy, "indices": indices}, options, out, config)
