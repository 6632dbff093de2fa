"""The kernel of the `pixels` and `rows` variants.

Every tensor is [threads, 1] or [threads, vector], so a lane's patch never leaves its registers. Taps
merge along the width, then the height, then the depth, which keeps them in row-major order.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import load
from tilewright.backends.gpu.lanes import divide, fetch_ahead, fixed, unstack
from tilewright.ops.pool.gpu.arguments import Frame, Lanes, Strides
from tilewright.ops.pool.gpu.windows import (
    advance,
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
        vectors = vectors + (unstack(load(pointers, mask, RULE.missing, fixed(RULE.codec)), LOADS.widths[i]),)
    parts = ()
    for i in tl.static_range(len(LOADS.loads)):
        parts = parts + (as_part(vectors[LOADS.loads[i]][LOADS.elements[i]], RULE),)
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
def pool_patch(
    x: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    x_strides: Strides,
    y_strides: Strides,
    frame: Frame,
    lanes: Lanes,
    RULE: tl.constexpr,
    PATCH: tl.constexpr,
    ahead: tl.tuple,
) -> None:
    fetch_ahead(x, ahead)
    VECTOR: tl.constexpr = PATCH.vector
    TILE_D: tl.constexpr = len(PATCH.d.results)
    TILE_H: tl.constexpr = len(PATCH.h.results)
    TILE_W: tl.constexpr = len(PATCH.w.results)
    program = tl.program_id(0).to(frame.batch.dtype)
    thread = tl.arange(0, PATCH.threads)[:, None]
    if PATCH.along_width:
        planes, patch_d, patch_h, patch_w = locate(program * PATCH.threads + thread, lanes, RULE)
        n, c = divide(planes, lanes.planes)
        ok = n < frame.batch
    else:
        block, chunk = divide(program, lanes.chunks)
        patch, member = divide(block * PATCH.threads + thread, lanes.group)
        n, patch_d, patch_h, patch_w = locate(patch, lanes, RULE)
        c = chunk * lanes.group.value + member
        ok = (n < frame.batch) & (c * VECTOR < frame.channels)
    od, oh, ow = patch_d * TILE_D, patch_h * TILE_H, patch_w * TILE_W
    own = own_frame(frame, od, oh, ow, RULE)
    d0, h0 = first_tap(od, own.d), first_tap(oh, own.h)
    if PATCH.along_width:
        w0 = ow * frame.w.stride  # the offsets of vector loads hold the left padding
        if VECTOR == 1:
            w0 -= frame.w.left
        corner = x + (offset(n, c, d0, h0, 0, x_strides) * VECTOR + w0)
    else:
        w0 = first_tap(ow, own.w)
        corner = x + offset(n, c, d0, h0, w0, x_strides) * VECTOR + tl.arange(0, VECTOR)[None, :]

    slabs = ()
    for z in tl.static_range(len(PATCH.d.offsets)):
        slab_ok = ok & inside(d0 + PATCH.d.offsets[z], own.d)
        row = corner + x_strides.d * (PATCH.d.offsets[z] * VECTOR)
        rows = ()
        for r in tl.static_range(len(PATCH.h.offsets)):
            row_ok = slab_ok & inside(h0 + PATCH.h.offsets[r], own.h)
            if PATCH.along_width:
                taps = _load_columns(row, row_ok, w0, frame, RULE, fixed(PATCH.row_loads))
            else:
                taps = _load_pixels(row, row_ok, w0, x_strides.w, own, RULE, PATCH)
            rows = rows + (sweep(taps, fixed(PATCH.w), 1, RULE),)
            row += x_strides.h * (PATCH.h.gaps[r] * VECTOR)
        slabs = slabs + (_sweep_across(rows, fixed(PATCH.h), frame.w.window, RULE),)
    windows = _sweep_across(slabs, fixed(PATCH.d), frame.h.window * frame.w.window, RULE)

    UNIT: tl.constexpr = PATCH.store_vector
    across = tl.arange(0, UNIT)[None, :]
    if PATCH.along_width:
        first = (offset(n, c, od, oh, 0, y_strides) + patch_w * (TILE_W // UNIT)) * UNIT + across
    else:
        first = offset(n, c, od, oh, ow, y_strides) * UNIT + across
    for z in tl.static_range(TILE_D):
        row = advance(advance((y, indices), first), y_strides.d * (z * UNIT))
        for r in tl.static_range(TILE_H):
            row_ok = ok & (od + z < frame.d.out) & (oh + r < frame.h.out)
            for q in tl.static_range(0, TILE_W, UNIT if PATCH.along_width else 1):
                if PATCH.along_width:
                    window = stack_parts(windows, (z * TILE_H + r) * TILE_W + q, UNIT)
                    place, target = (n, c, od + z, oh + r, ow + q + across), advance(row, q)
                else:
                    window = windows[(z * TILE_H + r) * TILE_W + q]
                    place = (n, c * UNIT + across, od + z, oh + r, ow + q)
                    target = advance(row, y_strides.w * (q * UNIT))
                store(target, finish(window, place, own, RULE), row_ok & (ow + q < frame.w.out))
            row = advance(row, y_strides.h * UNIT)
