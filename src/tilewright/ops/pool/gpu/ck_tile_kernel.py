"""The kernel of the `tile` variant. Neighbouring threads take neighbouring outputs.

One binary serves every problem, through two paths: vector accesses with 32-bit offsets where the
problem allows them, and single elements with 64-bit offsets where it does not.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import as_constexpr, divide, lane_grid, reshape_each
from tilewright.ops.pool.gpu.arguments import AxisParams, LaneDividers, PoolParams
from tilewright.ops.pool.gpu.ck_tile import TapDividers
from tilewright.ops.pool.gpu.outputs import (
    result_pointers,
    store,
)
from tilewright.ops.pool.gpu.partials import (
    empty_part,
    finish,
    load_part,
    merge,
    merge_along,
)
from tilewright.ops.pool.gpu.windows import (
    coordinates_of,
    first_tap,
    inside,
    offset,
    window_params,
)
from tilewright.ops.pool.strides import Strides


@triton.jit
def _int32_strides(steps: Strides) -> Strides:
    n, c, d, h, w = _as_int32(steps)
    return Strides(n, c, d, h, w)


@triton.jit
def _int32_axis(axis: AxisParams) -> AxisParams:
    size, out, left, low, high, window, stride, dilation = _as_int32(axis)
    return AxisParams(size, out, left, low, high, window, stride, dilation)


@triton.jit
def _as_int32(numbers: tl.tuple) -> tl.tuple:
    converted = ()
    for i in tl.static_range(len(numbers)):
        converted = converted + (numbers[i].to(tl.int32),)
    return converted


@triton.jit
def _pool_block(
    buffers: tl.tuple,
    x_strides: Strides,
    out_strides: tl.tuple,
    params: PoolParams,
    dividers: LaneDividers,
    taps: TapDividers,
    REDUCER: tl.constexpr,
    BLOCK: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    x, y, indices = buffers
    ROWS: tl.constexpr = BLOCK.m // VECTOR
    TAP_LANES: tl.constexpr = BLOCK.n // BLOCK.thread_n
    first = tl.program_id(0).to(params.batch.dtype) * ROWS
    lane, m = lane_grid(TAP_LANES, ROWS)
    in_vector = tl.max_contiguous(tl.arange(0, VECTOR), VECTOR)[None, :]
    n, c, od, oh, ow = coordinates_of(first + m, dividers, REDUCER, CHANNELS_LAST=True)
    ok = n < params.batch
    own_params = window_params(params, od, oh, ow, dividers, REDUCER)
    d0, h0, w0 = first_tap(od, own_params.d), first_tap(oh, own_params.h), first_tap(ow, own_params.w)
    corner = x + offset(n, c, d0, h0, w0, x_strides) * VECTOR + in_vector

    part = empty_part(corner, REDUCER)
    for step in range((taps.count - 1) // BLOCK.n + 1):
        for i in tl.static_range(as_constexpr(BLOCK.thread_n)):
            tap = step * BLOCK.n + lane * BLOCK.thread_n + i
            row, kw = divide(tap, taps.w)
            if REDUCER.rank == 3:
                kd, kh = divide(row, taps.h)
            else:
                kd, kh = tl.zeros_like(row), row
            d, h, w = kd * params.d.dilation, kh * params.h.dilation, kw * params.w.dilation
            mask = ok & (tap < taps.count) & inside(d0 + d, own_params.d) & inside(h0 + h, own_params.h)
            mask = mask & inside(w0 + w, own_params.w)
            loaded = load_part(corner + offset(0, 0, d, h, w, x_strides) * VECTOR, mask, REDUCER)
            part = merge(part, loaded, tap, REDUCER, True)

    part = merge_along(reshape_each(part, TAP_LANES, ROWS), 0, REDUCER)
    n, c, od, oh, ow = coordinates_of(
        first + tl.arange(0, ROWS)[None, :, None], dividers, REDUCER, CHANNELS_LAST=True
    )
    result = finish(
        part,
        (n, c * VECTOR + in_vector[None], od, oh, ow),
        window_params(params, od, oh, ow, dividers, REDUCER),
        REDUCER,
    )
    target = result_pointers((y, indices), out_strides, (n, c, od, oh, ow), in_vector[None], VECTOR)
    store(target, result, n < params.batch)


@triton.jit
def pool_tile(
    x: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    x_strides: Strides,
    out_strides: tl.tuple,
    params: PoolParams,
    dividers: LaneDividers,
    taps: TapDividers,
    vectorized: tl.tensor,
    REDUCER: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    buffers = (x, y, indices)
    if vectorized != 0:
        d, h, w = _int32_axis(params.d), _int32_axis(params.h), _int32_axis(params.w)
        batch, channels = _as_int32((params.batch, params.channels))
        int32_params = PoolParams(
            batch, channels, d, h, w, _int32_strides(params.index_steps), params.divisor
        )
        int32_out_strides = ()
        for i in tl.static_range(len(out_strides)):
            int32_out_strides = int32_out_strides + (_int32_strides(out_strides[i]),)
        _pool_block(
            buffers,
            _int32_strides(x_strides),
            int32_out_strides,
            int32_params,
            dividers,
            taps,
            REDUCER,
            BLOCK,
            BLOCK.thread_m,
        )
    else:
        _pool_block(buffers, x_strides, out_strides, params, dividers, taps, REDUCER, BLOCK, 1)
