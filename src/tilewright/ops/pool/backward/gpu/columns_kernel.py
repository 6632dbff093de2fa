"""The kernel of the `columns` variant.

A lane finds the windows that hold its columns once. It then goes down a strip, loads one row of windows at a
time, and stores the rows that they cover. All lanes of a program have the same strip.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import encode, load, type_named
from tilewright.backends.gpu.lanes import as_constexpr, divide, stack
from tilewright.core.program import Divider
from tilewright.ops.pool.backward.gpu.candidates import candidate
from tilewright.ops.pool.gpu.arguments import AxisParams, LaneDividers, PoolParams
from tilewright.ops.pool.gpu.windows import counted_taps, offset
from tilewright.ops.pool.strides import Strides


@triton.jit
def _holders(
    coords: tl.tuple,
    ok: tl.tensor,
    strides: tl.tuple,
    params: PoolParams,
    REDUCER: tl.constexpr,
    SHAPE: tl.constexpr,
) -> tl.tuple:
    """The windows of the top row that may hold each of the lane's columns.

    Each is (whether it does, its offsets in dy and in the indices, a key). An average's key is the window's
    counted taps in one row. A maximum's is the index that would name the column in the window's first row.
    """
    n, c, channel, d, w0 = coords
    holders = ()
    for q in tl.static_range(as_constexpr(SHAPE.columns)):
        for i in tl.static_range(as_constexpr(SHAPE.depth_holders)):
            od, tap_d, count_d, holds_d = candidate(d, i, params.d, REDUCER, False)
            for k in tl.static_range(as_constexpr(SHAPE.width_holders)):
                ow, tap_w, count_w, holds_w = candidate(w0 + q, k, params.w, REDUCER, False)
                if REDUCER.adds:
                    key = 1.0 / tl.maximum(count_d * count_w, 1).to(type_named(REDUCER.codec.work))
                elif REDUCER.index_kind == "tap":
                    key = tap_d * (params.h.window * params.w.window) + tap_w
                else:
                    key = offset(n, channel, d, 0, w0 + q, params.index_steps)
                offsets = offset(n, c, od, 0, ow, strides[0]), offset(n, c, od, 0, ow, strides[1])
                holders = holders + ((ok & holds_d & holds_w, offsets[0], offsets[1], key),)
    return holders


@triton.jit
def _rows_of(oh: tl.tensor, axis: AxisParams, REDUCER: tl.constexpr) -> tl.tuple:
    """A window's first row, the end of its rows, and the next window's first."""
    if REDUCER.adaptive:
        start, following = oh * axis.size // axis.out, (oh + 1) * axis.size // axis.out
        end = tl.cdiv((oh + 1) * axis.size, axis.out)
    else:
        start = oh * axis.stride - axis.left
        end, following = start + axis.window, start + axis.stride
    return start, end, following


@triton.jit
def _window_at(h: tl.tensor, axis: AxisParams, REDUCER: tl.constexpr) -> tl.tensor:
    """The first window that holds a row, or the last one before it."""
    if REDUCER.adaptive:
        oh = h * axis.out // axis.size
    else:
        oh = (h + axis.left) // axis.stride
    return oh


@triton.jit
def _load_windows(
    sources: tl.tuple,
    strides: tl.tuple,
    holders: tl.tuple,
    oh: tl.tensor,
    rows: tl.tensor,
    params: PoolParams,
    REDUCER: tl.constexpr,
    SHAPE: tl.constexpr,
) -> tl.tuple:
    """Each holder's window in row oh: (an average's share of its gradient,) or (gradient, index - key)."""
    in_vector = tl.arange(0, SHAPE.vector)[None, :]
    windows = ()
    for i in tl.static_range(len(holders)):
        holds, dy_offset, index_offset, key = holders[i]
        holds &= oh < params.h.out
        pointers = sources[0] + (dy_offset + oh * strides[0][3]) * SHAPE.vector + in_vector
        gradient = load(pointers, holds, 0, as_constexpr(REDUCER.codec))
        if not REDUCER.adds:
            pointers = sources[1] + (index_offset + oh * strides[1][3]) * SHAPE.vector + in_vector
            window = (gradient, tl.load(pointers, holds, 0) - key)
        elif params.divisor != 0:
            window = (gradient * (1.0 / tl.full((), params.divisor, gradient.dtype)),)
        else:
            window = (gradient * (key / tl.maximum(rows, 1).to(key.dtype)),)
        windows = windows + (window,)
    return windows


@triton.jit
def _shares(
    windows: tl.tuple,
    h: tl.tensor,
    start: tl.tensor,
    params: PoolParams,
    REDUCER: tl.constexpr,
    SHAPE: tl.constexpr,
) -> tl.tensor:
    """What the windows give to the lane's columns in row h, which they hold. `start` is their first row."""
    HOLDERS: tl.constexpr = len(windows) // SHAPE.columns
    wanted = (h - start) * params.w.window if REDUCER.index_kind == "tap" else h * params.index_steps.h
    columns = ()
    for q in tl.static_range(as_constexpr(SHAPE.columns)):
        total = -tl.zeros_like(windows[0][0])  # adding to -0.0 changes nothing, so it costs nothing
        for i in tl.static_range(q * HOLDERS, (q + 1) * HOLDERS):
            if REDUCER.adds:
                total += windows[i][0]
            else:
                total += tl.where(windows[i][1] == wanted, windows[i][0], 0.0)
        columns = columns + (total,)
    return stack(columns)


@triton.jit
def pool_backward_columns(
    dy: tl.tensor,
    indices: tl.tensor,
    dx: tl.tensor,
    dy_strides: Strides,
    index_strides: Strides,
    dx_strides: Strides,
    params: PoolParams,
    dividers: LaneDividers,
    strips: Divider,
    strip_rows: tl.tensor,
    REDUCER: tl.constexpr,
    SHAPE: tl.constexpr,
) -> None:
    STORED: tl.constexpr = SHAPE.vector * SHAPE.columns
    block, strip = divide(tl.program_id(0).to(params.batch.dtype), strips)
    rest, member = divide(block * SHAPE.threads + tl.arange(0, SHAPE.threads)[:, None], dividers.group)
    rest, w = divide(rest, dividers.w)
    rest, d = divide(rest, dividers.d)
    n, plane = divide(rest, dividers.planes)
    c = member + plane  # one of the two is always 0
    ok = n < params.batch
    channel = c * SHAPE.vector + tl.arange(0, SHAPE.vector)[None, :]
    sources, strides = (dy, indices), (dy_strides, index_strides)
    holders = _holders((n, c, channel, d, w * SHAPE.columns), ok, strides, params, REDUCER, SHAPE)

    top = strip * strip_rows
    bottom = tl.minimum(top + strip_rows, params.h.size)
    if SHAPE.columns > 1:
        first = offset(n, c, d, 0, 0, dx_strides) + w
    else:
        first = offset(n, c, d, 0, w, dx_strides)
    column = dx + first * STORED + tl.arange(0, STORED)[None, :]
    carry = tl.zeros(column.shape, type_named(REDUCER.codec.work))
    for oh in range(
        _window_at(top, params.h, REDUCER), _window_at(bottom - 1, params.h, REDUCER) + 1 + REDUCER.adaptive
    ):
        start, end, following = _rows_of(oh, params.h, REDUCER)
        rows = end - start if REDUCER.adaptive else counted_taps(oh, params.h)[1]
        windows = _load_windows(sources, strides, holders, oh, rows, params, REDUCER, SHAPE)
        for h in range(tl.maximum(start, top), tl.minimum(following, bottom)):
            value = _shares(windows, h, start, params, REDUCER, SHAPE)
            if REDUCER.adaptive:
                value += carry
                carry = tl.zeros_like(carry)
            elif params.h.window < params.h.stride:
                value = tl.where(h < end, value, 0.0)
            tl.store(column + h * dx_strides.h * STORED, encode(value, as_constexpr(REDUCER.codec)), ok)
        if REDUCER.adaptive:  # its last row may also be the next window's first
            carry = tl.where(following < end, _shares(windows, following, start, params, REDUCER, SHAPE), 0.0)
