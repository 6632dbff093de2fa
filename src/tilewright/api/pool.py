"""Pooling over one, two or three spatial axes."""

from __future__ import annotations

from typing import Any

from tilewright.core.arguments import as_flag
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
    """The maximum of each window.

    Args:
        x: A NumPy array, a torch tensor or a CuPy array, with one to three spatial axes. By default it
            also has a batch axis and a channel axis; see `layout`. It may have any strides.
        window: The window's size: an int, or one for each spatial axis.
        stride: The step from one window to the next, in the same form. The default is `window`.
        padding: An int; an int or a (left, right) pair for each axis; or "valid", "same" or "same_lower".
            Padding never wins a maximum.
        dilation: The step from one tap of a window to the next: an int, or one for each axis.
        layout: Which axis is which: "channels_first", "channels_last", or letters such as "NHWC". Letters
            may leave out N, C or both, as in "HW" and "HWC". Name the axes of a colour image: the default
            reads three axes as "NCW", and pools only the last. The order in memory is read from the strides.
        ceil_mode: Round the number of outputs up, so that the last window may overhang the input.
        propagate_nan: If True, a window that holds a NaN gives NaN. If False, NaNs are skipped.
        return_indices: Also return the position of each maximum. The first tap wins a tie.
        index_mode: What an index counts: "plane" (pixels of the image, as PyTorch), "flat" (elements of the
            whole input, as ONNX) or "window" (taps of the window).
        index_dtype: A signed integer type for the indices. The default is int64.
        out: An array to write the result into, or a pair of them with `return_indices`. It may be a slice
            of a larger array, such as some channels of a concatenation.
        config: The kernel instance to run: an `Instance`, its name, or a dict of knobs. The default is
            the one that `explain` shows.

    Returns:
        An array of x's kind, type, device and memory order. With `return_indices`, (values, indices).

    Examples:
        Halve an image, and find where each maximum was:

        >>> import numpy as np, tilewright as tw
        >>> image = np.float32([[1, 5, 2, 0],
        ...                     [3, 4, 8, 6],
        ...                     [9, 0, 1, 1],
        ...                     [2, 7, 3, 4]]).reshape(1, 1, 4, 4)  # batch, channel, height, width
        >>> values, indices = tw.max_pool(image, 2, return_indices=True)
        >>> values[0, 0]
        array([[5., 8.],
               [9., 4.]], dtype=float32)
        >>> indices[0, 0]  # row * 4 + column
        array([[ 1,  6],
               [ 8, 15]])

        ResNet's stem, on a batch of channels-last images:

        >>> batch = np.zeros((2, 112, 112, 64), np.float32)
        >>> tw.max_pool(batch, 3, stride=2, padding=1, layout="NHWC").shape
        (2, 56, 56, 64)

        One colour photograph, with no batch axis:

        >>> tw.max_pool(np.zeros((480, 640, 3), np.uint8), 2, layout="HWC").shape
        (240, 320, 3)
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
    """The minimum of each window.

    Args:
        x, window, stride, padding, dilation, layout, ceil_mode: The input and its windows, as in `max_pool`.
        propagate_nan, return_indices, index_mode, index_dtype, out, config: As in `max_pool`.

    Returns:
        An array of x's kind, type, device and memory order. With `return_indices`, (values, indices).

    Examples:
        Erode a mask with a 3 x 3 square. The padding is ignored, so the image's border erodes nothing:

        >>> import numpy as np, tilewright as tw
        >>> mask = np.uint8([[1, 1, 1, 0],
        ...                  [1, 1, 1, 0],
        ...                  [1, 1, 1, 1]]).reshape(1, 1, 3, 4)  # batch, channel, height, width
        >>> tw.min_pool(mask, 3, stride=1, padding="same")[0, 0]
        array([[1, 1, 0, 0],
               [1, 1, 0, 0],
               [1, 1, 0, 0]], dtype=uint8)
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
    dtype: Any = None,
    rounding: str = "toward_zero",
    propagate_nan: bool = True,
    out: Any = None,
    config: Config = None,
) -> Call:
    """The average of each window.

    Floats add in fp32 or wider, and round once. Integers add exactly, modulo 2^64.

    Args:
        x, window, stride, padding, dilation, layout, ceil_mode: The input and its windows, as in `max_pool`.
        count_include_pad: Whether taps in the padding count toward the divisor, as zeros. The overhang that
            `ceil_mode` adds never counts.
        divisor: A non-zero int to divide every sum by, in place of the count of taps.
        dtype: The result's type. The default is x's. A float type averages integers and bools, and a wider
            integer type with `divisor=1` gives exact sums.
        rounding: How an integer result rounds: "toward_zero", or "nearest" with ties to even. A float
            result always rounds to nearest.
        propagate_nan: If True, a window that holds a NaN gives NaN. If False, NaNs enter neither the sum
            nor the count.
        out, config: As in `max_pool`.

    Returns:
        An array of x's kind, device and memory order.

    Examples:
        Halve an image:

        >>> import numpy as np, tilewright as tw
        >>> image = np.float32([[1, 5, 2, 0],
        ...                     [3, 4, 8, 6],
        ...                     [9, 0, 1, 1],
        ...                     [2, 7, 3, 4]]).reshape(1, 1, 4, 4)  # batch, channel, height, width
        >>> tw.avg_pool(image, 2)[0, 0]
        array([[3.25, 4.  ],
               [4.5 , 2.25]], dtype=float32)

        Blur it with a 3 x 3 box. The corner averages its four real pixels, so the border does not darken:

        >>> blurred = tw.avg_pool(image, 3, stride=1, padding="same", count_include_pad=False)
        >>> blurred.shape, float(blurred[0, 0, 0, 0])
        ((1, 1, 4, 4), 3.25)

        Average pairs of bytes, and a signal that has gaps:

        >>> tw.avg_pool(np.uint8([1, 2, 254, 255]), 2, layout="W", rounding="nearest")
        array([  2, 254], dtype=uint8)
        >>> tw.avg_pool(np.float32([1, np.nan, 3, 5]), 2, stride=1, layout="W", propagate_nan=False)
        array([1., 3., 4.], dtype=float32)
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
        dtype=dtype,
        rounding=rounding,
        skip_nan=not as_flag("propagate_nan", propagate_nan),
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
    """The p-norm of each window: (sum of |x|^p)^(1/p).

    Args:
        x: An array of floats, as in `max_pool`.
        p: The power, from 1e-6 to 1e6.
        window, stride, padding, dilation, layout, ceil_mode: The windows, as in `max_pool`.
        out, config: As in `max_pool`.

    Returns:
        An array of x's kind, type, device and memory order.

    Examples:
        The energy of each 2 x 2 block of an edge image:

        >>> import numpy as np, tilewright as tw
        >>> edges = np.float32([[3,  0, 1, -1],
        ...                     [0, -4, 1,  1]]).reshape(1, 1, 2, 4)  # batch, channel, height, width
        >>> tw.lp_pool(edges, p=2, window=2)[0, 0]
        array([[5., 2.]], dtype=float32)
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
    """Average pooling to a given size, whatever the size of the input.

    The windows are PyTorch's. On an axis of n elements and m outputs, output i covers the elements from
    floor(i * n / m) up to ceil((i + 1) * n / m).

    Args:
        x, layout: The input and its axes, as in `max_pool`.
        output_size: The result's spatial shape: an int, or an entry for each axis. None keeps a size.
        out, config: As in `max_pool`.

    Returns:
        An array of x's kind, type, device and memory order.

    Examples:
        Average a whole image, and then each of its rows:

        >>> import numpy as np, tilewright as tw
        >>> image = np.float32([[1, 5, 2, 0],
        ...                     [3, 4, 8, 6],
        ...                     [9, 0, 1, 1],
        ...                     [2, 7, 3, 4]]).reshape(1, 1, 4, 4)  # batch, channel, height, width
        >>> tw.adaptive_avg_pool(image, 1)[0, 0]
        array([[3.5]], dtype=float32)
        >>> tw.adaptive_avg_pool(image, (None, 1))[0, 0, :, 0]
        array([2.  , 5.25, 2.75, 4.  ], dtype=float32)
    """
    options = PoolOptions(op="avg", output_size=_adaptive_size(output_size), layout=layout)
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
    """Max pooling to a given size, over the windows of `adaptive_avg_pool`.

    Args:
        x, layout: The input and its axes, as in `max_pool`.
        output_size: The result's spatial shape: an int, or an entry for each axis. None keeps a size.
        propagate_nan, return_indices, index_mode, index_dtype, out, config: As in `max_pool`.

    Returns:
        An array of x's kind, type, device and memory order. With `return_indices`, (values, indices).

    Examples:
        Shrink a 4 x 4 image to 3 x 3. Neighbouring windows overlap:

        >>> import numpy as np, tilewright as tw
        >>> image = np.float32([[1, 5, 2, 0],
        ...                     [3, 4, 8, 6],
        ...                     [9, 0, 1, 1],
        ...                     [2, 7, 3, 4]]).reshape(1, 1, 4, 4)  # batch, channel, height, width
        >>> tw.adaptive_max_pool(image, 3)[0, 0]
        array([[5., 8., 8.],
               [9., 8., 8.],
               [9., 7., 4.]], dtype=float32)
    """
    options = PoolOptions(
        op="max",
        output_size=_adaptive_size(output_size),
        layout=layout,
        propagate_nan=propagate_nan,
        return_indices=return_indices,
        index_mode=index_mode,
        index_dtype=index_dtype,
    )
    return Call(POOL, {"x": x}, options, out, config)


def _adaptive_size(output_size: OutputSize) -> OutputSize | str:
    """`PoolOptions` takes None to mean "not adaptive", so a caller's None, "keep every size", is "same"."""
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
    """Put pooled values back where they came from, with zeros everywhere else.

    Args:
        values: The pooled array.
        indices: Each value's position, as `max_pool` returns them. Of duplicates the last wins, and -1 is
            skipped. Any other index out of range raises on the CPU, and is skipped on a GPU.
        output_size: The result's spatial shape: an int, or one for each axis.
        layout: Which axis is which, as in `max_pool`.
        index_mode: What the indices count: "plane" or "flat", as in `max_pool`.
        out, config: As in `max_pool`.

    Returns:
        An array of the kind, type and device of `values`.

    Examples:
        Keep only the brightest pixel of each 2 x 2 block:

        >>> import numpy as np, tilewright as tw
        >>> image = np.float32([[1, 5, 2, 0],
        ...                     [3, 4, 8, 6],
        ...                     [9, 0, 1, 1],
        ...                     [2, 7, 3, 4]]).reshape(1, 1, 4, 4)  # batch, channel, height, width
        >>> values, indices = tw.max_pool(image, 2, return_indices=True)
        >>> tw.max_unpool(values, indices, (4, 4))[0, 0]
        array([[0., 5., 0., 0.],
               [0., 0., 8., 0.],
               [9., 0., 0., 0.],
               [0., 0., 0., 4.]], dtype=float32)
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
    """The gradient of a pooling's input, from the gradient of its result. Autograd calls this for you.

    Args:
        dy: The gradient of the pooling's result.
        op: The pooling: "max", "min" or "avg".
        input_size: The spatial shape of the pooling's input.
        window: The pooling's window, or None if the pooling was adaptive.
        stride, padding, dilation, layout, ceil_mode: As they were passed to the pooling.
        indices: For "max" and "min", the indices that the pooling returned.
        index_mode: What those indices count, as in `max_pool`.
        count_include_pad, divisor: For "avg", as they were passed to `avg_pool`.
        out, config: As in `max_pool`.

    Returns:
        An array with the shape of the pooling's input, and dy's kind, type, device and memory order.

    Examples:
        A 2 x 2 average gives each of its pixels a quarter of its gradient:

        >>> import numpy as np, tilewright as tw
        >>> dy = np.float32([[4, 8]]).reshape(1, 1, 1, 2)  # batch, channel, height, width
        >>> tw.pool_backward(dy, "avg", input_size=(2, 4), window=2)[0, 0]
        array([[1., 1., 2., 2.],
               [1., 1., 2., 2.]], dtype=float32)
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
