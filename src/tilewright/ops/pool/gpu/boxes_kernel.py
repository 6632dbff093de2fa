"""The kernel of the `boxes` variant. Lanes follow the input's memory order."""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import as_constexpr, lane_grid, relayout, reshape_each
from tilewright.ops.pool.gpu.arguments import Frame, Lanes, Strides
from tilewright.ops.pool.gpu.windows import (
    empty_part,
    finish,
    first_tap,
    load_part,
    merge,
    merge_along,
    offset,
    own_frame,
    place,
    result_pointers,
    store,
    taps_between,
)


@triton.jit
def pool_boxes(
    x: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    x_strides: Strides,
    out_strides: tl.tuple,
    frame: Frame,
    lanes: Lanes,
    longest: tl.tuple,
    RULE: tl.constexpr,
    BOX: tl.constexpr,
) -> None:
    VECTOR: tl.constexpr = BOX.vector
    OUTPUTS: tl.constexpr = BOX.outputs
    TAPS: tl.constexpr = BOX.rows * BOX.columns
    # Triton 3.6 loses the constants in a nested tuple that it passes on, unless the tuple is made anew.
    frame = Frame(frame.batch, frame.channels, frame.d, frame.h, frame.w, frame.index_steps, frame.divisor)
    first = tl.program_id(0).to(frame.batch.dtype) * OUTPUTS
    if BOX.channels_last:
        lane, output = lane_grid(TAPS, OUTPUTS)
    else:
        output, lane = lane_grid(OUTPUTS, TAPS)
    n, c, od, oh, ow = place(first + output, lanes, RULE, BOX.channels_last)
    own = own_frame(frame, od, oh, ow, RULE)
    # Each lane's first tap in the image, and how many of the window's follow from there.
    kd, slabs = taps_between(od, 0, own.d.size, own.d)
    kh, rows = taps_between(oh, 0, own.h.size, own.h)
    kw, columns = taps_between(ow, 0, own.w.size, own.w)
    kh, rows = kh + lane // BOX.columns, rows - lane // BOX.columns
    kw, columns = kw + lane % BOX.columns, tl.where(n < frame.batch, columns - lane % BOX.columns, 0)
    d0 = first_tap(od, own.d) + kd.to(first.dtype) * frame.d.dilation
    h0 = first_tap(oh, own.h) + kh.to(first.dtype) * frame.h.dilation
    w0 = first_tap(ow, own.w) + kw.to(first.dtype) * frame.w.dilation
    across = tl.arange(0, VECTOR)[None, :]
    corner = x + offset(n, c, d0, h0, w0, x_strides) * VECTOR + across
    steps = (x_strides.d * frame.d.dilation, x_strides.h * frame.h.dilation, x_strides.w * frame.w.dilation)

    part = empty_part(corner, RULE)
    for d in range(longest[0]):
        for h in range(0, longest[1], BOX.rows * BOX.down):
            for w in range(0, longest[2], BOX.columns * BOX.along):
                pointers = corner + (steps[0] * d + steps[1] * h + steps[2] * w) * VECTOR
                rows_left, columns_left = rows - h, tl.where(d < slabs, columns - w, 0)
                tap = ((kd + d) * frame.h.window + kh + h) * frame.w.window + kw + w
                for i in tl.static_range(as_constexpr(BOX.down * BOX.along)):
                    real = (rows_left > i % BOX.down * BOX.rows) & (
                        columns_left > i % BOX.along * BOX.columns
                    )
                    taps = load_part(pointers, real, RULE)
                    part = merge(part, taps, tap.to(tl.int32), RULE, BOX.down == 1)
                    if BOX.down > 1:
                        pointers += steps[1] * (BOX.rows * VECTOR)
                        tap += frame.w.window * BOX.rows
                    else:
                        pointers += steps[2] * (BOX.columns * VECTOR)
                        tap += BOX.columns

    if BOX.channels_last:
        if BOX.relayouts:
            part = relayout(part)
        part = merge_along(reshape_each(part, TAPS, OUTPUTS), 0, RULE)
        output = tl.arange(0, OUTPUTS)[None, :, None]
    else:
        part = merge_along(reshape_each(part, OUTPUTS, TAPS), 1, RULE)
        output = tl.arange(0, OUTPUTS)[:, None, None]
    n, c, od, oh, ow = place(first + output, lanes, RULE, BOX.channels_last)
    result = finish(
        part, (n, c * VECTOR + across[None], od, oh, ow), own_frame(frame, od, oh, ow, RULE), RULE
    )
    target = result_pointers((y, indices), out_strides, (n, c, od, oh, ow), across[None], VECTOR)
    store(target, result, n < frame.batch)
