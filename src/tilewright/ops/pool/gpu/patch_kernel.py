"""The kernels of the `pixels` and `rows` variants, and of their marching forms.

Every tensor is [threads, 1] or [threads, vector], so a lane's patch never leaves its registers. Taps
merge along the width, then the height, then the depth, which keeps them in row-major order.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import load
from tilewright.backends.gpu.lanes import as_constexpr, divide, prefetch_l2, stack, unstack
from tilewright.ops.pool.gpu.arguments import Frame, Lanes, Strides
from tilewright.ops.pool.gpu.windows import (
    DEPTH,
    HEIGHT,
    WIDTH,
    advance,
    advance_along,
    as_part,
    finish,
    first_tap,
    inside,
    load_part,
    locate,
    offset,
    own_frame,
    stack_parts,
    store,
    sweep,
)


@triton.jit
def _load_pixels(
    row: tl.tensor,
    ok: tl.tensor,
    w0: tl.tensor,
    step: tl.tensor,
    frame: Frame,
    RULE: tl.constexpr,
    PATCH: tl.constexpr,
) -> tl.tuple:
    parts = ()
    for i in tl.static_range(len(PATCH.w.offsets)):
        mask = ok & inside(w0 + PATCH.w.offsets[i], frame.w)
        parts = parts + (load_part(row, mask, RULE),)
        row += step * (PATCH.w.gaps[i] * PATCH.vector)
    return parts


@triton.jit
def _load_columns(
    row: tl.tensor, ok: tl.tensor, w0: tl.tensor, frame: Frame, RULE: tl.constexpr, LOADS: tl.constexpr
) -> tl.tuple:
    vectors = ()
    for i in tl.static_range(len(LOADS.offsets)):
        pointers = row + LOADS.offsets[i] + tl.arange(0, LOADS.widths[i])[None, :]
        mask = ok & inside(w0 + LOADS.offsets[i], frame.w)
        vectors = vectors + (
            unstack(load(pointers, mask, RULE.missing, as_constexpr(RULE.codec)), LOADS.widths[i]),
        )
    taps = ()
    for i in tl.static_range(len(LOADS.loads)):
        taps = taps + (vectors[LOADS.loads[i]][LOADS.elements[i]],)
    parts = ()
    for i in tl.static_range(0, len(taps), 1 + RULE.paired):
        parts = parts + (as_part(stack(taps[i : i + 1 + RULE.paired]), RULE),)
    return parts


@triton.jit
def _sweep_across(
    lines: tl.tuple, SWEEP: tl.constexpr, TAP_STEP: tl.constexpr, RULE: tl.constexpr
) -> tl.tuple:
    """Sweep down each column of lines[run][column]. The result is flat, with columns fastest."""
    columns = ()
    for column in tl.static_range(len(lines[0])):
        parts = ()
        for run in tl.static_range(len(lines)):
            parts = parts + (lines[run][column],)
        columns = columns + (sweep(parts, SWEEP, TAP_STEP, RULE),)
    flat = ()
    for output in tl.static_range(len(SWEEP.results)):
        for column in tl.static_range(len(columns)):
            flat = flat + (columns[column][output],)
    return flat


@triton.jit
def _place(frame: Frame, lanes: Lanes, RULE: tl.constexpr, PATCH: tl.constexpr) -> tl.tuple:
    """Whether each lane has work, then its image, its channel and its patch along each axis."""
    program = tl.program_id(0).to(frame.batch.dtype)
    thread = tl.arange(0, PATCH.threads)[:, None]
    if PATCH.along_width:
        planes, d, h, w = locate(program * PATCH.threads + thread, lanes, RULE)
        n, c = divide(planes, lanes.planes)
        ok = n < frame.batch
    else:
        block, chunk = divide(program, lanes.chunks)
        patch, member = divide(block * PATCH.threads + thread, lanes.group)
        n, d, h, w = locate(patch, lanes, RULE)
        c = chunk * lanes.group.value + member
        ok = (n < frame.batch) & (c * PATCH.vector < frame.channels)
    return ok, n, c, d, h, w


@triton.jit
def _load_slabs(
    x: tl.tensor,
    x_strides: Strides,
    ok: tl.tensor,
    place: tl.tuple,
    frame: Frame,
    RULE: tl.constexpr,
    PATCH: tl.constexpr,
    FIRST: tl.constexpr,
    END: tl.constexpr,
) -> tl.tuple:
    """Slabs FIRST up to END of the patch whose first output is at `place`, each pooled in two dimensions."""
    VECTOR: tl.constexpr = PATCH.vector
    n, c, od, oh, ow = place
    d0, h0 = first_tap(od, frame.d), first_tap(oh, frame.h)
    if PATCH.along_width:
        w0 = ow * frame.w.stride  # the offsets of vector loads hold the left padding
        if VECTOR == 1:
            w0 -= frame.w.left
        corner = x + (offset(n, c, d0, h0, 0, x_strides) * VECTOR + w0)
    else:
        w0 = first_tap(ow, frame.w)
        corner = x + offset(n, c, d0, h0, w0, x_strides) * VECTOR + tl.arange(0, VECTOR)[None, :]

    slabs = ()
    for z in tl.static_range(FIRST, END):
        slab_ok = ok & inside(d0 + PATCH.d.offsets[z], frame.d)
        row = corner + x_strides.d * (PATCH.d.offsets[z] * VECTOR)
        rows = ()
        for r in tl.static_range(len(PATCH.h.offsets)):
            row_ok = slab_ok & inside(h0 + PATCH.h.offsets[r], frame.h)
            if PATCH.along_width:
                taps = _load_columns(row, row_ok, w0, frame, RULE, as_constexpr(PATCH.row_loads))
            else:
                taps = _load_pixels(row, row_ok, w0, x_strides.w, frame, RULE, PATCH)
            rows = rows + (sweep(taps, as_constexpr(PATCH.w), 1, RULE),)
            row += x_strides.h * (PATCH.h.gaps[r] * VECTOR)
        slabs = slabs + (_sweep_across(rows, as_constexpr(PATCH.h), frame.w.window, RULE),)
    return slabs


@triton.jit
def _unfold(windows: tl.tuple, HALF: tl.constexpr) -> tl.tuple:
    """Rows of HALF windows that each hold two outputs, as rows of single ones."""
    unfolded = ()
    for first in tl.static_range(0, len(windows), HALF):
        left, right = (), ()
        for i in tl.static_range(first, first + HALF):
            values, taps = unstack(windows[i][0], 2), unstack(windows[i][1], 2)
            left, right = left + ((values[0], taps[0]),), right + ((values[1], taps[1]),)
        unfolded = unfolded + left + right
    return unfolded


@triton.jit
def _store_patch(
    results: tl.tuple,
    out_strides: tl.tuple,
    slabs: tl.tuple,
    ok: tl.tensor,
    corner: tl.tuple,
    patch_w: tl.tensor,
    frame: Frame,
    RULE: tl.constexpr,
    PATCH: tl.constexpr,
) -> None:
    UNIT: tl.constexpr = PATCH.store_vector
    TILE_H: tl.constexpr = len(PATCH.h.results)
    TILE_W: tl.constexpr = PATCH.width
    n, c, od, oh, ow = corner
    windows = _sweep_across(slabs, as_constexpr(PATCH.d), frame.h.window * frame.w.window, RULE)
    if len(PATCH.w.results) < TILE_W:
        windows = _unfold(windows, TILE_W // 2)
    across = tl.arange(0, UNIT)[None, :]
    origin = ()
    for i in tl.static_range(2):
        strides = out_strides[i % len(out_strides)]
        if PATCH.along_width:
            first = offset(n, c, od, oh, 0, strides) + patch_w * (TILE_W // UNIT)
        else:
            first = offset(n, c, od, oh, ow, strides)
        origin = origin + (results[i] + (first * UNIT + across),)
    for z in tl.static_range(len(PATCH.d.results)):
        row = advance_along(origin, out_strides, DEPTH, z * UNIT)
        for r in tl.static_range(TILE_H):
            row_ok = ok & (od + z < frame.d.out) & (oh + r < frame.h.out)
            for q in tl.static_range(0, TILE_W, UNIT if PATCH.along_width else 1):
                if PATCH.along_width:
                    window = stack_parts(windows, (z * TILE_H + r) * TILE_W + q, UNIT)
                    place, target = (n, c, od + z, oh + r, ow + q + across), advance(row, q)
                else:
                    window = windows[(z * TILE_H + r) * TILE_W + q]
                    place = (n, c * UNIT + across, od + z, oh + r, ow + q)
                    target = advance_along(row, out_strides, WIDTH, q * UNIT)
                store(target, finish(window, place, frame, RULE), row_ok & (ow + q < frame.w.out))
            row = advance_along(row, out_strides, HEIGHT, UNIT)


@triton.jit
def pool_patch(
    x: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    x_strides: Strides,
    out_strides: tl.tuple,
    frame: Frame,
    lanes: Lanes,
    RULE: tl.constexpr,
    PATCH: tl.constexpr,
    prefetch: tl.tuple,
) -> None:
    prefetch_l2(x, prefetch)
    ok, n, c, d, h, w = _place(frame, lanes, RULE, PATCH)
    od, oh, ow = d * len(PATCH.d.results), h * len(PATCH.h.results), w * PATCH.width
    own, corner = own_frame(frame, od, oh, ow, RULE), (n, c, od, oh, ow)
    slabs = _load_slabs(x, x_strides, ok, corner, own, RULE, PATCH, 0, len(PATCH.d.offsets))
    _store_patch((y, indices), out_strides, slabs, ok, corner, w, own, RULE, PATCH)


@triton.jit
def pool_marching(
    x: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    x_strides: Strides,
    out_strides: tl.tuple,
    frame: Frame,
    lanes: Lanes,
    RULE: tl.constexpr,
    PATCH: tl.constexpr,
    prefetch: tl.tuple,
    depth: tl.tensor,
) -> None:
    """A lane takes `depth` outputs along that axis, a patch at a time, and keeps the shared slabs."""
    SLABS: tl.constexpr = len(PATCH.d.offsets)
    KEPT: tl.constexpr = frame.d.window - frame.d.stride
    prefetch_l2(x, prefetch)
    ok, n, c, d, h, w = _place(frame, lanes, RULE, PATCH)
    oh, ow = h * len(PATCH.h.results), w * PATCH.width
    kept = _load_slabs(x, x_strides, ok, (n, c, d * depth, oh, ow), frame, RULE, PATCH, 0, KEPT)
    for step in range(0, depth, len(PATCH.d.results)):
        corner = (n, c, d * depth + step, oh, ow)
        slabs = kept + _load_slabs(x, x_strides, ok, corner, frame, RULE, PATCH, KEPT, SLABS)
        _store_patch((y, indices), out_strides, slabs, ok, corner, w, frame, RULE, PATCH)
        kept = slabs[SLABS - KEPT :]
