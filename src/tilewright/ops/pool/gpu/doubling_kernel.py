"""The kernel of the `doubling` variant.

Each lane first reduces its own column over depth and height. Then, at each step, it merges what it
holds with what a few lanes to its right hold, which multiplies the width that it covers.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import as_constexpr, divide, log2, stack, unstack
from tilewright.backends.gpu.prefetch_kernel import prefetch_l2
from tilewright.ops.pool.gpu.arguments import LaneDividers, PoolParams
from tilewright.ops.pool.gpu.keys import as_key, from_key
from tilewright.ops.pool.gpu.outputs import (
    HEIGHT,
    advance_along,
    result_pointers,
    store,
)
from tilewright.ops.pool.gpu.partials import (
    finish,
    load_part,
    merge,
    merge_windows,
    stack_parts,
)
from tilewright.ops.pool.gpu.windows import (
    first_tap,
    inside,
    locate,
    offset,
)
from tilewright.ops.pool.strides import Strides

_UNROLL = tl.constexpr(8)


@triton.jit
def _load_tap(pointers: tl.tensor, mask: tl.tensor, place: tl.tensor, REDUCER: tl.constexpr) -> tl.tuple:
    part = load_part(pointers, mask, REDUCER)
    if REDUCER.keyed:
        part = (as_key(part[0], mask, place, REDUCER),)
    return part


@triton.jit
def _reduce_rows(
    column: tl.tensor,
    ok: tl.tensor,
    place: tl.tensor,
    h0: tl.tensor,
    step: tl.tensor,
    params: PoolParams,
    COUNT: tl.constexpr,
    REDUCER: tl.constexpr,
) -> tl.tuple:
    """The partial result of COUNT taps down a column, from row h0. Many taps loop, to bound compile time."""
    if COUNT > 2 * _UNROLL:
        FIRST: tl.constexpr = (COUNT - 1) % _UNROLL.value + 1
    else:
        FIRST: tl.constexpr = COUNT
    part = _load_tap(column, ok & inside(h0, params.h), place, REDUCER)
    below = column
    for tap in tl.static_range(1, FIRST):
        below += step
        mask = ok & inside(h0 + tap * params.h.dilation, params.h)
        row = _load_tap(below, mask, place + tap * params.w.window, REDUCER)
        part = merge(part, row, tl.full((), tap * params.w.window, tl.int32), REDUCER, True)
    if COUNT > FIRST:
        for first in range(FIRST, COUNT, _UNROLL):
            start = tl.cast(first, h0.dtype)
            top, shift = h0 + start * params.h.dilation, first * params.w.window
            block = _reduce_rows(
                column + step * start, ok, place + shift, top, step, params, _UNROLL, REDUCER
            )
            part = merge(part, block, shift, REDUCER, True)
    return part


@triton.jit
def _reduce_slab(
    column: tl.tensor,
    ok: tl.tensor,
    place: tl.tensor,
    h0: tl.tensor,
    step: tl.tensor,
    params: PoolParams,
    PLAN: tl.constexpr,
    REDUCER: tl.constexpr,
) -> tl.tuple:
    """The plan's windows down one column of one slab."""
    segments = ()
    for i in tl.static_range(len(PLAN.offsets)):
        top, own_place = h0 + PLAN.offsets[i], place + PLAN.offsets[i] * params.w.window
        segments = segments + (
            _reduce_rows(
                column, ok, own_place, top, step * params.h.dilation, params, PLAN.lengths[i], REDUCER
            ),
        )
        column += step * PLAN.gaps[i]
    return merge_windows(segments, PLAN, params.w.window, REDUCER)


@triton.constexpr_function
def _shift_at(shifts: tuple[int, ...], at: int) -> int:
    """Shift number `at`. Past the end the last one repeats, which pads their count to a power of two."""
    return shifts[min(at, len(shifts) - 1)]


@triton.jit
def _from_right(block: tl.tensor, STEP: tl.constexpr, PITCH: tl.constexpr) -> tl.tuple:
    """For each shift, every lane's copy of the row that is shift x PITCH lanes on. The last lanes wrap."""
    LANES: tl.constexpr = block.shape[0]
    WIDTH: tl.constexpr = block.shape[1]
    COUNT: tl.constexpr = 1 << log2(2 * len(STEP.shifts) - 1)  # rounded up to a power of two
    sources = ()
    for i in tl.static_range(COUNT):
        lane = (tl.arange(0, LANES)[:, None] + _shift_at(STEP.shifts, i) * PITCH) % LANES
        sources = sources + (lane * WIDTH + tl.arange(0, WIDTH)[None, :],)
    # Triton gathers from a flat tensor through shared memory, and from others by far more shuffles.
    gathered = tl.gather(tl.ravel(block), tl.ravel(stack(sources)), 0)
    return unstack(tl.reshape(gathered, (LANES, WIDTH * COUNT)), COUNT)


@triton.jit
def _widen(column: tl.tuple, params: PoolParams, STRIP: tl.constexpr, REDUCER: tl.constexpr) -> tl.tuple:
    """Each lane's whole window, from the lanes' reduced columns."""
    segments = (column,)
    for i in tl.static_range(len(STRIP.steps)):
        fields = ()
        for field in tl.static_range(len(column)):
            fields = fields + (
                _from_right(
                    segments[i][field], as_constexpr(STRIP.steps[i]), params.w.dilation * STRIP.group
                ),
            )
        segment = segments[STRIP.steps[i].own]
        for j in tl.static_range(len(STRIP.steps[i].shifts)):
            right = ()
            for field in tl.static_range(len(column)):
                right = right + (fields[field][j],)
            segment = merge(segment, right, tl.full((), STRIP.steps[i].shifts[j], tl.int32), REDUCER, False)
        segments = segments + (segment,)
    return segments[len(STRIP.steps)]


@triton.constexpr_function
def _packet_rows(rows_left: int, vector: int, bits: int) -> int:
    """How many rows go through shared memory together: up to 16 bytes a lane, in a power of two."""
    return max(1, min(128 // (vector * bits), 1 << (rows_left.bit_length() - 1)))


@triton.jit
def _widen_rows(
    rows: tl.tuple, FIRST: tl.constexpr, params: PoolParams, STRIP: tl.constexpr, REDUCER: tl.constexpr
) -> tl.tuple:
    """The whole windows of the rows from FIRST on. Rows are widened a packet at a time."""
    COUNT: tl.constexpr = _packet_rows(len(rows) - FIRST, STRIP.vector, rows[0][0].dtype.primitive_bitwidth)
    if COUNT == 1:
        windows = (_widen(rows[FIRST], params, STRIP, REDUCER),)
    else:
        packet = _widen(stack_parts(rows, FIRST, COUNT), params, STRIP, REDUCER)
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
        windows = windows + _widen_rows(rows, FIRST + COUNT, params, STRIP, REDUCER)
    return windows


@triton.jit
def pool_doubling(
    x: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    x_strides: Strides,
    out_strides: tl.tuple,
    params: PoolParams,
    dividers: LaneDividers,
    REDUCER: tl.constexpr,
    STRIP: tl.constexpr,
    prefetch: tl.tuple,
) -> None:
    prefetch_l2(x, prefetch)
    VECTOR: tl.constexpr = STRIP.vector
    TILE_H: tl.constexpr = len(STRIP.h.results)
    block, chunk = divide(tl.program_id(0).to(params.batch.dtype), dividers.chunks)
    lane = tl.arange(0, STRIP.columns * STRIP.group)[:, None]
    in_vector = tl.arange(0, VECTOR)[None, :]
    n, od, strip, slot = locate(block * STRIP.output_columns + lane // STRIP.group, dividers, REDUCER)
    if STRIP.by_plane:
        n, c = divide(n, dividers.planes)
    else:
        c = chunk * STRIP.group + lane % STRIP.group
    ok = (n < params.batch) & (c * VECTOR < params.channels)
    oh = strip * TILE_H
    w = slot - params.w.left
    d0, h0 = first_tap(od, params.d), first_tap(oh, params.h)
    column = x + offset(n, c, d0, h0, w, x_strides) * VECTOR + in_vector
    column_ok = ok & inside(w, params.w)
    step = x_strides.h * VECTOR
    place = lane // STRIP.group  # only keys use it
    SLAB_TAPS: tl.constexpr = params.h.window * params.w.window

    rows = _reduce_slab(
        column, column_ok & inside(d0, params.d), place, h0, step, params, as_constexpr(STRIP.h), REDUCER
    )
    if params.d.window > 1:
        for tap in range(1, params.d.window):
            depth = tl.cast(tap, d0.dtype) * params.d.dilation
            slab_ok = column_ok & inside(d0 + depth, params.d)
            slab = _reduce_slab(
                column + x_strides.d * depth * VECTOR,
                slab_ok,
                place + tap * SLAB_TAPS,
                h0,
                step,
                params,
                as_constexpr(STRIP.h),
                REDUCER,
            )
            merged = ()
            for r in tl.static_range(TILE_H):
                merged = merged + (merge(rows[r], slab[r], tap * SLAB_TAPS, REDUCER, True),)
            rows = merged
    windows = _widen_rows(rows, 0, params, STRIP, REDUCER)

    # Only the lanes at which a window starts store anything.
    ow = slot // params.w.stride
    ok = (
        ok
        & (ow * params.w.stride == slot)
        & (ow < params.w.out)
        & (lane < STRIP.output_columns * STRIP.group)
    )
    target = result_pointers((y, indices), out_strides, (n, c, od, oh, ow), in_vector, VECTOR)
    for r in tl.static_range(TILE_H):
        window = windows[r]
        if REDUCER.keyed:
            window = from_key(window[0], place + r * params.h.stride * params.w.window, REDUCER)
        result = finish(window, (n, c * VECTOR + in_vector, od, oh + r, ow), params, REDUCER)
        store(target, result, ok & (oh + r < params.h.out))
        target = advance_along(target, out_strides, HEIGHT, VECTOR)
