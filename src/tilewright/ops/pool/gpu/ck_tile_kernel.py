"""The kernel of the `tile` variant. Neighbouring threads take neighbouring outputs.

One binary serves every problem, through two paths: vector accesses with 32-bit offsets where the
problem allows them, and single elements with 64-bit offsets where it does not.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import as_constexpr, divide, lane_grid, reshape_each
from tilewright.ops.pool.gpu.arguments import Frame, Lanes, Line, Strides
from tilewright.ops.pool.gpu.ck_tile import Taps
from tilewright.ops.pool.gpu.windows import (
    empty_part,
    finish,
    first_tap,
    inside,
    load_part,
    merge,
    merge_along,
    offset,
    own_frame,
    place,
    result_pointers,
    store,
)


@triton.jit
def _narrow_strides(steps: Strides) -> Strides:
    n, c, d, h, w = _narrow(steps)
    return Strides(n, c, d, h, w)


@triton.jit
def _narrow_line(line: Line) -> Line:
    size, out, left, low, high, window, stride, dilation = _narrow(line)
    return Line(size, out, left, low, high, window, stride, dilation)


@triton.jit
def _narrow(numbers: tl.tuple) -> tl.tuple:
    narrow = ()
    for i in tl.static_range(len(numbers)):
        narrow = narrow + (numbers[i].to(tl.int32),)
    return narrow


@triton.jit
def _pool_block(
    buffers: tl.tuple,
    x_strides: Strides,
    out_strides: tl.tuple,
    frame: Frame,
    lanes: Lanes,
    taps: Taps,
    RULE: tl.constexpr,
    BLOCK: tl.constexpr,
    UNIT: tl.constexpr,
) -> None:
    x, y, indices = buffers
    ROWS: tl.constexpr = BLOCK.m // UNIT
    TAP_LANES: tl.constexpr = BLOCK.n // BLOCK.thread_n
    first = tl.program_id(0).to(frame.batch.dtype) * ROWS
    lane, m = lane_grid(TAP_LANES, ROWS)
    across = tl.max_contiguous(tl.arange(0, UNIT), UNIT)[None, :]
    n, c, od, oh, ow = place(first + m, lanes, RULE, CHANNELS_LAST=True)
    ok = n < frame.batch
    own = own_frame(frame, od, oh, ow, RULE)
    d0, h0, w0 = first_tap(od, own.d), first_tap(oh, own.h), first_tap(ow, own.w)
    corner = x + offset(n, c, d0, h0, w0, x_strides) * UNIT + across

    part = empty_part(corner, RULE)
    for step in range((taps.count - 1) // BLOCK.n + 1):
        for i in tl.static_range(as_constexpr(BLOCK.thread_n)):
            tap = step * BLOCK.n + lane * BLOCK.thread_n + i
            row, kw = divide(tap, taps.w)
            if RULE.rank == 3:
                kd, kh = divide(row, taps.h)
            else:
                kd, kh = tl.zeros_like(row), row
            d, h, w = kd * frame.d.dilation, kh * frame.h.dilation, kw * frame.w.dilation
            mask = ok & (tap < taps.count) & inside(d0 + d, own.d) & inside(h0 + h, own.h)
            mask = mask & inside(w0 + w, own.w)
            loaded = load_part(corner + offset(0, 0, d, h, w, x_strides) * UNIT, mask, RULE)
            part = merge(part, loaded, tap, RULE, True)

    part = merge_along(reshape_each(part, TAP_LANES, ROWS), 0, RULE)
    n, c, od, oh, ow = place(first + tl.arange(0, ROWS)[None, :, None], lanes, RULE, CHANNELS_LAST=True)
    result = finish(part, (n, c * UNIT + across[None], od, oh, ow), own_frame(frame, od, oh, ow, RULE), RULE)
    target = result_pointers((y, indices), out_strides, (n, c, od, oh, ow), across[None], UNIT)
    store(target, result, n < frame.batch)


@triton.jit
def pool_tile(
    x: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    x_strides: Strides,
    out_strides: tl.tuple,
    frame: Frame,
    lanes: Lanes,
    taps: Taps,
    fast: tl.tensor,
    RULE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    buffers = (x, y, indices)
    if fast != 0:
        d, h, w = _narrow_line(frame.d), _narrow_line(frame.h), _narrow_line(frame.w)
        batch, channels = _narrow((frame.batch, frame.channels))
        narrow = Frame(batch, channels, d, h, w, _narrow_strides(frame.index_steps), frame.divisor)
        narrow_out_strides = ()
        for i in tl.static_range(len(out_strides)):
            narrow_out_strides = narrow_out_strides + (_narrow_strides(out_strides[i]),)
        _pool_block(
            buffers,
            _narrow_strides(x_strides),
            narrow_out_strides,
            narrow,
            lanes,
            taps,
            RULE,
            BLOCK,
            BLOCK.thread_m,
        )
    else:
        _pool_block(buffers, x_strides, out_strides, frame, lanes, taps, RULE, BLOCK, 1)
