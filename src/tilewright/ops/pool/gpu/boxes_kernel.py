"""The kernel of the `boxes` variant. Lanes follow the input's memory order."""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import as_constexpr, lane_grid, relayout, reshape_each
from tilewright.ops.pool.gpu.arguments import LaneDividers, PoolParams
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
    offset,
    taps_between,
    window_params,
)
from tilewright.ops.pool.strides import Strides


@triton.jit
def pool_boxes(
    x: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    x_strides: Strides,
    out_strides: tl.tuple,
    params: PoolParams,
    dividers: LaneDividers,
    max_taps: tl.tuple,
    REDUCER: tl.constexpr,
    BOX: tl.constexpr,
) -> None:
    VECTOR: tl.constexpr = BOX.vector
    OUTPUTS: tl.constexpr = BOX.outputs
    TAPS: tl.constexpr = BOX.rows * BOX.columns
    # Triton 3.6 loses the constants in a nested tuple that it passes on, unless the tuple is made anew.
    params = PoolParams(
        params.batch, params.channels, params.d, params.h, params.w, params.index_steps, params.divisor
    )
    first = tl.program_id(0).to(params.batch.dtype) * OUTPUTS
    if BOX.channels_last:
        lane, output = lane_grid(TAPS, OUTPUTS)
    else:
        output, lane = lane_grid(OUTPUTS, TAPS)
    n, c, od, oh, ow = coordinates_of(first + output, dividers, REDUCER, BOX.channels_last)
    own_params = window_params(params, od, oh, ow, dividers, REDUCER)
    # Each lane's first tap in the image, and how many of the window's follow from there.
    kd, slabs = taps_between(od, 0, own_params.d.size, own_params.d)
    kh, rows = taps_between(oh, 0, own_params.h.size, own_params.h)
    kw, columns = taps_between(ow, 0, own_params.w.size, own_params.w)
    kh += lane // BOX.columns
    rows -= lane // BOX.columns
    kw += lane % BOX.columns
    columns = tl.where(n < params.batch, columns - lane % BOX.columns, 0)
    d0 = first_tap(od, own_params.d) + kd.to(first.dtype) * params.d.dilation
    h0 = first_tap(oh, own_params.h) + kh.to(first.dtype) * params.h.dilation
    w0 = first_tap(ow, own_params.w) + kw.to(first.dtype) * params.w.dilation
    in_vector = tl.arange(0, VECTOR)[None, :]
    corner = x + offset(n, c, d0, h0, w0, x_strides) * VECTOR + in_vector
    steps = (
        x_strides.d * params.d.dilation,
        x_strides.h * params.h.dilation,
        x_strides.w * params.w.dilation,
    )

    part = empty_part(corner, REDUCER)
    for d in range(max_taps[0]):
        for h in range(0, max_taps[1], BOX.rows * BOX.unroll_h):
            for w in range(0, max_taps[2], BOX.columns * BOX.unroll_w):
                pointers = corner + (steps[0] * d + steps[1] * h + steps[2] * w) * VECTOR
                rows_left = rows - h
                columns_left = tl.where(d < slabs, columns - w, 0)
                tap = ((kd + d) * params.h.window + kh + h) * params.w.window + kw + w
                for i in tl.static_range(as_constexpr(BOX.unroll_h * BOX.unroll_w)):
                    real = (rows_left > (i % BOX.unroll_h) * BOX.rows) & (
                        columns_left > (i % BOX.unroll_w) * BOX.columns
                    )
                    taps = load_part(pointers, real, REDUCER)
                    part = merge(part, taps, tap.to(tl.int32), REDUCER, BOX.unroll_h == 1)
                    if BOX.unroll_h > 1:
                        pointers += steps[1] * (BOX.rows * VECTOR)
                        tap += params.w.window * BOX.rows
                    else:
                        pointers += steps[2] * (BOX.columns * VECTOR)
                        tap += BOX.columns

    if BOX.channels_last:
        if BOX.relayouts:
            part = relayout(part)
        part = merge_along(reshape_each(part, TAPS, OUTPUTS), 0, REDUCER)
        output = tl.arange(0, OUTPUTS)[None, :, None]
    else:
        part = merge_along(reshape_each(part, OUTPUTS, TAPS), 1, REDUCER)
        output = tl.arange(0, OUTPUTS)[:, None, None]
    n, c, od, oh, ow = coordinates_of(first + output, dividers, REDUCER, BOX.channels_last)
    result = finish(
        part,
        (n, c * VECTOR + in_vector[None], od, oh, ow),
        window_params(params, od, oh, ow, dividers, REDUCER),
        REDUCER,
    )
    target = result_pointers((y, indices), out_strides, (n, c, od, oh, ow), in_vector[None], VECTOR)
    store(target, result, n < params.batch)
