"""A pooling's options, and the checked problem: its windows, its shapes and its memory order."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from tilewright.core.arguments import INT32_MAX, INT64_MAX, as_choice, as_flag, as_int
from tilewright.core.dtypes import (
    BOOL,
    FP32,
    FP64,
    INDEX_DTYPES,
    DType,
    DTypeLike,
    as_dtype,
    as_index_dtype,
    require_computable,
)
from tilewright.core.errors import ArgumentError, ArgumentTypeError, show
from tilewright.core.layout import Layout, read_layout
from tilewright.core.op import Options
from tilewright.core.operands import Operands
from tilewright.core.problem import Problem
from tilewright.core.views import View, dense_strides
from tilewright.ops.pool.axes import Axis, OutputSize, Padding, PerAxis, adaptive_axes, read_axes
from tilewright.ops.pool.strides import Strides

POOL_OPS = ("max", "min", "avg")
INDEX_MODES = ("plane", "flat", "window")
ROUNDINGS = ("toward_zero", "nearest")
_MAX_OUTPUTS = 2**48
_MIN_POWER = 1e-6
_MIN_FP32_POWER = 0.25  # the root multiplies a sum's rounding error by 1 / p


@dataclass(frozen=True, kw_only=True)
class WindowOptions(Options):
    """The options that a pooling shares with its gradient. `tw.max_pool` and `tw.avg_pool` explain them."""

    op: str
    layout: str = "channels_first"
    index_mode: str = "plane"
    window: PerAxis | None = None
    stride: PerAxis | None = None
    padding: Padding = 0
    dilation: PerAxis = 1
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor: int | None = None

    @property
    def shared(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(WindowOptions)}


@dataclass(frozen=True, kw_only=True)
class PoolOptions(WindowOptions):
    """The options of a pooling. `output_size` takes the place of the window, and "same" keeps every size.

    As in CK, `propagate_nan` governs only maxima and minima. An average has `skip_nan`.
    """

    index_dtype: DTypeLike | None = None
    propagate_nan: bool = True
    return_indices: bool = False
    p: float | None = None
    output_size: OutputSize | str = None
    dtype: DTypeLike | None = None
    rounding: str = "toward_zero"
    skip_nan: bool = False


@dataclass(frozen=True)
class PoolProblem(Problem):
    """A pooling of x into y, and perhaps indices.

    `layout` says which axis of a shape is which. `channels_last` says whether the channels are the fastest
    axis in memory, which is a separate matter.
    """

    accepts_strided_outputs = True

    op: str
    axes: tuple[Axis, ...]
    layout: Layout
    channels_last: bool
    ceil_mode: bool
    propagate_nan: bool
    index_mode: str | None
    count_include_pad: bool
    divisor: int | None
    adaptive: bool = False
    power: float = 0  # of the op "lp"
    rounds_to_nearest: bool = False  # of an integer average
    counts_nans: bool = False  # whether an average leaves NaNs out of its sum and its divisor

    @property
    def batch(self) -> int:
        return self.layout.split(self.input.shape, 1)[0]

    @property
    def channels(self) -> int:
        return self.layout.split(self.input.shape, 1)[1]

    @property
    def channel_axis(self) -> int:
        """The channels' position in a shape that has both a batch axis and a channel axis."""
        return self.layout.channel_axis(len(self.input.shape))

    @property
    def has_pixels(self) -> bool:
        """Whether several channels of a pixel lie together. With one channel, both orders are the same."""
        return self.channels_last and self.channels > 1

    @property
    def taps(self) -> int:
        """The number of elements in a window, padding included."""
        return math.prod(axis.window for axis in self.axes)

    @property
    def flops(self) -> int:
        return self.output.size * self.taps

    @property
    def signature(self) -> dict[str, Any]:
        optional = {
            "adaptive": self.adaptive,
            "p": self.power,
            "result": self.converts and self.output.dtype.name,
            "nearest": self.rounds_to_nearest,
            "counts_nans": self.counts_nans,
        }
        return {
            "op": self.op,
            "dtype": self.input.dtype.name,
            "batch": self.batch,
            "channels": self.channels,
            "axes": [[a.size, a.out, a.window, a.stride, a.dilation, a.left] for a in self.axes],
            "strides": self.strides_of(self.input),
            "channels_last": self.channels_last,
            "indexed": self.indexed,
            **{name: value for name, value in optional.items() if value},
        }

    @property
    def adds(self) -> bool:
        """Whether taps are added up, rather than ranked."""
        return self.op in ("avg", "lp")

    @property
    def converts(self) -> bool:
        return self.output.dtype is not self.input.dtype

    @property
    def adds_integers(self) -> bool:
        """Whether sums are integers. For a float result, 64-bit taps add as floats, which cannot wrap."""
        source = self.input.dtype
        return self.adds and not (source.is_float or (source.itemsize == 8 and self.output.dtype.is_float))

    @property
    def largest_sum(self) -> int:
        """The largest magnitude that a window of integers can add up to."""
        return self.taps * int(max(self.input.dtype.highest, -self.input.dtype.lowest))

    @property
    def needs_fp64(self) -> bool:
        """Whether the floats that lead to a result must be fp64, rather than fp32."""
        if FP64 in (self.input.dtype, self.output.dtype):
            return True
        if self.input.dtype.is_float:
            return 0 < self.power < _MIN_FP32_POWER
        return self.output.dtype.is_float and self.largest_sum >= 1 << FP32.mantissa_bits

    def needs_anchor(self, work: DType) -> bool:
        """Whether a norm's powers could leave the range of `work`.

        They are then taken relative to an anchor, which is the largest magnitude so far.
        """
        return self.power > 1 and not work.holds_powers_of(self.input.dtype, self.power)

    @property
    def indexed(self) -> bool:
        return self.index_mode is not None

    @property
    def index_buffer(self) -> str:
        """The buffer for a kernel's pointer to the indices. Without indices it is y, and never used."""
        return "indices" if "indices" in self.outputs.names else "y"

    @property
    def axes3(self) -> tuple[Axis, ...]:
        """Depth, height and width, with unit axes for those that the problem lacks."""
        return (Axis(),) * (3 - len(self.axes)) + self.axes

    @property
    def is_global(self) -> bool:
        """Whether there is one window, and its taps are the whole image."""
        return all(a.out == 1 and a.left == 0 and a.window == a.span == a.size for a in self.axes)

    @property
    def fixed_divisor(self) -> int:
        """An average's divisor where every window has the same one, else 0."""
        unpadded = all(axis.left == axis.right == 0 for axis in self.axes)
        varies = self.ceil_mode or self.adaptive or self.counts_nans
        uniform = not varies and (self.count_include_pad or unpadded)
        return self.divisor or (self.taps if uniform else 0)

    def counted_range(self, axis: Axis) -> tuple[int, int]:
        """The range of coordinates whose taps count: in an average's divisor, or else as real taps."""
        padded = self.op == "avg" and self.count_include_pad
        return (-axis.left, axis.size + axis.right) if padded else (0, axis.size)

    def ncdhw(self, strides: Sequence[int]) -> tuple[int, ...]:
        """Strides over the caller's axes, reordered as (batch, channel, depth, height, width)."""
        batch, channel, spatial = self.layout.split(strides, 0)
        return (batch, channel, *[0] * (3 - len(spatial)), *spatial)

    def strides_of(self, view: View) -> Strides:
        """An array's strides on the five axes. Those of axes with one element are 0."""
        pairs = zip(view.strides, view.shape, strict=True)
        return Strides(*self.ncdhw([stride if extent > 1 else 0 for stride, extent in pairs]))

    @property
    def index_steps(self) -> tuple[int, ...]:
        """What one step along each of (batch, channel, depth, height, width) adds to an index."""
        if self.index_mode == "flat":
            return self.ncdhw(dense_strides(self.input.shape))
        if self.index_mode == "plane":
            return (0, 0, *dense_strides([axis.size for axis in self.axes3]))
        return (0,) * 5


def check_size(shape: Sequence[int]) -> None:
    if math.prod(max(extent, 1) for extent in shape) > _MAX_OUTPUTS:
        raise ArgumentError(f"the result would have shape {show(tuple(shape))}; the limit is 2^48 elements")


def check_indices(indices: View, values: View) -> None:
    if indices.dtype not in INDEX_DTYPES:
        raise ArgumentTypeError(f"indices has dtype {indices.dtype}; use int8, int16, int32 or int64")
    if indices.shape != values.shape:
        raise ArgumentError(f"indices has shape {indices.shape}; pass one for each value, {values.shape}")


def _read_power(op: str, p: Any, x: View) -> float:
    if op != "lp":
        if p is not None:
            raise ArgumentError(f"p={show(p)} belongs to the op 'lp', not to {op!r}; leave it out")
        return 0
    if isinstance(p, bool) or not isinstance(p, numbers.Real):
        raise ArgumentTypeError(f"p={show(p)} is not a real number; pass one such as 2")
    if not _MIN_POWER <= p <= 1 / _MIN_POWER:  # type: ignore[operator]
        raise ArgumentError(f"p={show(p)} is out of range; use 1e-6 to 1e6 (for p=inf, max_pool of abs(x))")
    if not x.dtype.is_float:
        raise ArgumentTypeError(f"x has dtype {x.dtype}, and a norm needs floats; convert it to a float type")
    return float(p)


def _read_result_type(op: str, dtype: Any, source: DType) -> DType:
    result = source if dtype is None else as_dtype("dtype", dtype)
    if op == "avg" and result is BOOL:
        culprit = "x has dtype bool" if dtype is None else "dtype is bool"
        raise ArgumentTypeError(f"{culprit}, which has no average; pass a float dtype, like dtype='fp32'")
    if source.is_float and not result.is_float:
        raise ArgumentTypeError(f"dtype={result} is not a float type, and x is {source}; use a float dtype")
    return result


def _read_windows(
    options: PoolOptions, sizes: Sequence[int], ceil_mode: bool
) -> tuple[tuple[Axis, ...], bool]:
    """The axes, and whether they are adaptive."""
    window, stride, padding, dilation = options.window, options.stride, options.padding, options.dilation
    if options.output_size is None:
        return read_axes(sizes, window, stride, padding, dilation, ceil_mode), False
    if window is None and stride is None and (padding, dilation, ceil_mode) == (0, 1, False):
        return adaptive_axes(sizes, options.output_size)
    raise ArgumentError("output_size sets the windows; leave window, stride, padding and dilation out")


def describe(inputs: Operands, options: PoolOptions) -> PoolProblem:
    """Check a call's options against its input."""
    x = inputs["x"]
    op, index_mode = options.op, options.index_mode
    require_computable(x.dtype)
    result_type = _read_result_type(as_choice("op", op, (*POOL_OPS, "lp")), options.dtype, x.dtype)
    is_nearest = as_choice("rounding", options.rounding, ROUNDINGS) == "nearest"
    layout = read_layout(options.layout, x.shape)
    batch, channels, sizes = layout.split(x.shape, 1)
    if 0 in sizes:
        raise ArgumentError(
            f"x has shape {x.shape}, with an empty spatial axis; each needs at least 1 element"
        )
    ceil_mode = as_flag("ceil_mode", options.ceil_mode)
    if isinstance(options.padding, str) and options.padding != "valid":
        ceil_mode = False  # "same" already fixes the number of outputs
    axes, adaptive = _read_windows(options, sizes, ceil_mode)
    if (taps := math.prod(axis.window for axis in axes)) > INT32_MAX:
        raise ArgumentError(f"window={show(options.window)} has {taps} taps; the limit is {INT32_MAX}")
    divisor = None if options.divisor is None else as_int("divisor", options.divisor, -INT64_MAX, INT64_MAX)
    if divisor == 0:
        raise ArgumentError("divisor=0 would divide by zero; pass a non-zero int, or None to count the taps")

    shape = layout.join(batch, channels, [axis.out for axis in axes])
    check_size(shape)
    channels_last = layout.is_channels_last(x)
    order = layout.memory_order(len(shape), channels_last)

    positions = {"plane": math.prod(sizes), "flat": x.size, "window": taps}
    as_choice("index_mode", index_mode, INDEX_MODES)
    indexed = as_flag("return_indices", options.return_indices)
    max_index = positions[index_mode] - 1 if indexed else 0
    index_type = as_index_dtype(options.index_dtype, max_index)
    if indexed and op in ("avg", "lp"):
        raise ArgumentError("an average or a norm has no indices; use max or min, or ask for no indices")
    indices = View.dense(shape, index_type, order) if indexed else None
    return PoolProblem(
        inputs=inputs,
        outputs=Operands(y=View.dense(shape, result_type, order), indices=indices),
        op=op,
        axes=axes,
        layout=layout,
        channels_last=channels_last,
        ceil_mode=ceil_mode,
        propagate_nan=as_flag("propagate_nan", options.propagate_nan),
        index_mode=index_mode if indexed else None,
        count_include_pad=as_flag("count_include_pad", options.count_include_pad),
        divisor=divisor,
        adaptive=adaptive,
        power=_read_power(op, options.p, x),
        rounds_to_nearest=is_nearest and not result_type.is_float,
        counts_nans=options.skip_nan and x.dtype.is_float,
    )
