"""The kernel of the `tile` variant. Tiles are [N / thread_n, M / thread_m, thread_m].

One binary serves every problem, through two paths: vector accesses with 32-bit offsets where the
problem allows them, and single elements with 64-bit offsets where it does not.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import divide, fixed
from tilewright.ops.pool.gpu.arguments import Frame, Lanes, Line, Strides
from tilewright.ops.pool.gpu.ck_tile import Taps
from tilewright.ops.pool.gpu.windows import (
    advance,
    empty_part,
    finish,
    first_tap,
    inside,
    load_part,
    locate,
    merge,
    merge_along,
    offset,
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
    y_strides: Strides,
    frame: Frame,
    lanes: Lanes,
    taps: Taps,
    RULE: tl.constexpr,
    BLOCK: tl.constexpr,
    UNIT: tl.constexpr,
) -> None:
    x, y, indices = buffers
    m = (
        tl.program_id(0).to(frame.batch.dtype) * (BLOCK.m // UNIT)
        + tl.arange(0, BLOCK.m // UNIT)[None, :, None]
    )
    across = tl.max_contiguous(tl.arange(0, UNIT), UNIT)[None, None, :]
    pixel, c = divide(m, lanes.group)
    n, od, oh, ow = locate(pixel, lanes, RULE)
    ok = n < frame.batch
    d0, h0, w0 = first_tap(od, frame.d), first_tap(oh, frame.h), first_tap(ow, frame.w)
    corner = x + offset(n, c, d0, h0, w0, x_strides) * UNIT + across

    lane = tl.arange(0, BLOCK.n // BLOCK.thread_n)[:, None, None] * BLOCK.thread_n
    part = empty_part(corner + lane, RULE)
    for step in range((taps.count - 1) // BLOCK.n + 1):
        for i in tl.static_range(fixed(BLOCK.thread_n)):
            tap = step * BLOCK.n + lane + i
            row, kw = divide(tap, taps.w)
            if RULE.rank == 3:
                kd, kh = divide(row, taps.h)
            else:
                kd, kh = tl.zeros_like(row), row
            d, h, w = kd * frame.d.dilation, kh * frame.h.dilation, kw * frame.w.dilation
            mask = ok & (tap < taps.count) & inside(d0 + d, frame.d) & inside(h0 + h, frame.h)
            mask = mask & inside(w0 + w, frame.w)
            part = merge(
                part, load_part(corner + offset(0, 0, d, h, w, x_strides) * UNIT, mask, RULE), tap, RULE, True
            )
    result = finish(merge_along(part, 0, RULE), (n, c * UNIT + across, od, oh, ow), frame, RULE)
    store(advance((y, indices), offset(n, c, od, oh, ow, y_strides) * UNIT + across), result, ok)


@triton.jit
def pool_tile(
    x: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    x_strides: Strides,
    y_strides: Strides,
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
        _pool_block(
            buffers,
            _narrow_strides(x_strides),
            _narrow_strides(y_strides),
            narrow,
            lanes,
            taps,
            RULE,
            BLOCK,
            BLOCK.thread_m,
        )
    else:
        _pool_block(buffers, x_strides, y_strides, frame, lanes, taps, RULE, BLOCK, 1)
