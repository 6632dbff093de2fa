"""The kernel of the `doubling` variant.

Each lane first reduces its own column over depth and height. Then, at each step, it merges what it
holds with what a few lanes to its right hold, which multiplies the width that it covers.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import as_constexpr, divide, log2, prefetch_l2, stack, unstack
from tilewright.ops.pool.gpu.arguments import Frame, Lanes, Strides
from tilewright.ops.pool.gpu.windows import (
    HEIGHT,
    advance_along,
    finish,
    first_tap,
    inside,
    load_part,
    locate,
    merge,
    offset,
    result_pointers,
    stack_parts,
    store,
    sweep,
)

_UNROLL = tl.constexpr(8)


@triton.jit
def _reduce_rows(
    column: tl.tensor,
    ok: tl.tensor,
    h0: tl.tensor,
    step: tl.tensor,
    frame: Frame,
    COUNT: tl.constexpr,
    RULE: tl.constexpr,
) -> tl.tuple:
    """COUNT taps down a column, from row h0. A long run loops, so compile time does not grow with it."""
    if COUNT > 2 * _UNROLL:
        FIRST: tl.constexpr = (COUNT - 1) % _UNROLL.value + 1
    else:
        FIRST: tl.constexpr = COUNT
    part = load_part(column, ok & inside(h0, frame.h), RULE)
    below = column
    for tap in tl.static_range(1, FIRST):
        below += step
        row = load_part(below, ok & inside(h0 + tap * frame.h.dilation, frame.h), RULE)
        part = merge(part, row, tl.full((), tap * frame.w.window, tl.int32), RULE, True)
    if COUNT > FIRST:
        for first in range(FIRST, COUNT, _UNROLL):
            start = tl.cast(first, h0.dtype)
            block = _reduce_rows(
                column + step * start, ok, h0 + start * frame.h.dilation, step, frame, _UNROLL, RULE
            )
            part = merge(part, block, first * frame.w.window, RULE, True)
    return part


@triton.jit
def _reduce_slab(
    column: tl.tensor,
    ok: tl.tensor,
    h0: tl.tensor,
    step: tl.tensor,
    frame: Frame,
    SWEEP: tl.constexpr,
    RULE: tl.constexpr,
) -> tl.tuple:
    runs = ()
    for i in tl.static_range(len(SWEEP.offsets)):
        top = h0 + SWEEP.offsets[i]
        runs = runs + (_reduce_rows(column, ok, top, step * frame.h.dilation, frame, SWEEP.lengths[i], RULE),)
        column += step * SWEEP.gaps[i]
    return sweep(runs, SWEEP, frame.w.window, RULE)


@triton.constexpr_function
def _padded(shifts: tuple[int, ...], at: int) -> int:
    return shifts[min(at, len(shifts) - 1)]


@triton.jit
def _from_right(block: tl.tensor, STEP: tl.constexpr, PITCH: tl.constexpr) -> tl.tuple:
    """For each shift, every lane's copy of the row that is shift x PITCH lanes on. The last lanes wrap."""
    LANES: tl.constexpr = block.shape[0]
    WIDTH: tl.constexpr = block.shape[1]
    COUNT: tl.constexpr = 1 << log2(2 * len(STEP.shifts) - 1)
    sources = ()
    for i in tl.static_range(COUNT):
        lane = (tl.arange(0, LANES)[:, None] + _padded(STEP.shifts, i) * PITCH) % LANES
        sources = sources + (lane * WIDTH + tl.arange(0, WIDTH)[None, :],)
    # Triton gathers from a flat tensor through shared memory, and from others by far more shuffles.
    gathered = tl.gather(tl.ravel(block), tl.ravel(stack(sources)), 0)
    return unstack(tl.reshape(gathered, (LANES, WIDTH * COUNT)), COUNT)


@triton.jit
def _widen(column: tl.tuple, frame: Frame, STRIP: tl.constexpr, RULE: tl.constexpr) -> tl.tuple:
    runs = (column,)
    for i in tl.static_range(len(STRIP.steps)):
        fields = ()
        for field in tl.static_range(len(column)):
            fields = fields + (
                _from_right(runs[i][field], as_constexpr(STRIP.steps[i]), frame.w.dilation * STRIP.group),
            )
        run = runs[STRIP.steps[i].own]
        for j in tl.static_range(len(STRIP.steps[i].shifts)):
            right = ()
            for field in tl.static_range(len(column)):
                right = right + (fields[field][j],)
            run = merge(run, right, tl.full((), STRIP.steps[i].shifts[j], tl.int32), RULE, False)
        runs = runs + (run,)
    return runs[len(STRIP.steps)]


@triton.constexpr_function
def _packet_rows(rows_left: int, vector: int, bits: int) -> int:
    """How many rows go through shared memory together: up to 16 bytes a lane, in a power of two."""
    return max(1, min(128 // (vector * bits), 1 << rows_left.bit_length() - 1))


@triton.jit
def _widen_rows(
    rows: tl.tuple, FIRST: tl.constexpr, frame: Frame, STRIP: tl.constexpr, RULE: tl.constexpr
) -> tl.tuple:
    """Widen the rows from FIRST on."""
    COUNT: tl.constexpr = _packet_rows(len(rows) - FIRST, STRIP.vector, rows[0][0].dtype.primitive_bitwidth)
    if COUNT == 1:
        windows = (_widen(rows[FIRST], frame, STRIP, RULE),)
    else:
        packet = _widen(stack_parts(rows, FIRST, COUNT), frame, STRIP, RULE)
        fields = ()
        for field in tl.static_range(len(packet)):
            fields = fields + (unstack(packet[field], COUNT),)
        windows = ()
        for row in tl.static_range(COUNT):
            window = ()
            for field in tl.static_range(len(packet)):
                window = window + (fields[field][row],)
            windows = windows + (window,)
    if FIRST + COUNT < len(rows):
        windows = windows + _widen_rows(rows, FIRST + COUNT, frame, STRIP, RULE)
    return windows


@triton.jit
def pool_doubling(
    x: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    x_strides: Strides,
    out_strides: tl.tuple,
    frame: Frame,
    lanes: Lanes,
    RULE: tl.constexpr,
    STRIP: tl.constexpr,
    prefetch: tl.tuple,
) -> None:
    prefetch_l2(x, prefetch)
    VECTOR: tl.constexpr = STRIP.vector
    TILE_H: tl.constexpr = len(STRIP.h.results)
    block, chunk = divide(tl.program_id(0).to(frame.batch.dtype), lanes.chunks)
    lane = tl.arange(0, STRIP.columns * STRIP.group)[:, None]
    across = tl.arange(0, VECTOR)[None, :]
    n, od, strip, slot = locate(block * STRIP.fresh_columns + lane // STRIP.group, lanes, RULE)
    if STRIP.by_plane:
        n, c = divide(n, lanes.planes)
    else:
        c = chunk * STRIP.group + lane % STRIP.group
    ok = (n < frame.batch) & (c * VECTOR < frame.channels)
    oh, w = strip * TILE_H, slot - frame.w.left
    d0, h0 = first_tap(od, frame.d), first_tap(oh, frame.h)
    column = x + offset(n, c, d0, h0, w, x_strides) * VECTOR + across
    column_ok = ok & inside(w, frame.w)
    step = x_strides.h * VECTOR

    rows = _reduce_slab(column, column_ok & inside(d0, frame.d), h0, step, frame, as_constexpr(STRIP.h), RULE)
    if frame.d.window > 1:
        for tap in range(1, frame.d.window):
            depth = tl.cast(tap, d0.dtype) * frame.d.dilation
            slab_ok = column_ok & inside(d0 + depth, frame.d)
            slab = _reduce_slab(
                column + x_strides.d * depth * VECTOR, slab_ok, h0, step, frame, as_constexpr(STRIP.h), RULE
            )
            merged = ()
            for r in tl.static_range(TILE_H):
                merged = merged + (
                    merge(rows[r], slab[r], tap * (frame.h.window * frame.w.window), RULE, True),
                )
            rows = merged
    windows = _widen_rows(rows, 0, frame, STRIP, RULE)

    ow = slot // frame.w.stride
    ok = ok & (ow * frame.w.stride == slot) & (ow < frame.w.out) & (lane < STRIP.fresh_columns * STRIP.group)
    target = result_pointers((y, indices), out_strides, (n, c, od, oh, ow), across, VECTOR)
    for r in tl.static_range(TILE_H):
        result = finish(windows[r], (n, c * VECTOR + across, od, oh + r, ow), frame, RULE)
        store(target, result, ok & (oh + r < frame.h.out))
        target = advance_along(target, out_strides, HEIGHT, VECTOR)
