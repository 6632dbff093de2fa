"""The kernels of the `pixels` and `rows` variants, and of their marching forms.

Every tensor is [threads, 1] or [threads, vector], so a lane's patch never leaves its registers. Taps
merge along the width, then the height, then the depth, which keeps them in row-major order. A slab is the
part of a patch's input at one depth.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import load
from tilewright.backends.gpu.lanes import as_constexpr, divide, stack, unstack
from tilewright.backends.gpu.prefetch_kernel import prefetch_l2
from tilewright.ops.pool.gpu.arguments import LaneDividers, PoolParams
from tilewright.ops.pool.gpu.marching import MAX_UNROLLED_SLABS
from tilewright.ops.pool.gpu.outputs import (
    DEPTH,
    HEIGHT,
    WIDTH,
    advance,
    advance_along,
    store,
)
from tilewright.ops.pool.gpu.partials import (
    as_part,
    empty_part,
    finish,
    load_part,
    merge_windows,
    stack_parts,
)
from tilewright.ops.pool.gpu.windows import (
    first_tap,
    inside,
    locate,
    offset,
    window_params,
)
from tilewright.ops.pool.strides import Strides

_MAX_UNROLLED_SLABS = tl.constexpr(MAX_UNROLLED_SLABS)


@triton.jit
def _load_pixels(
    row: tl.tensor,
    ok: tl.tensor,
    w0: tl.tensor,
    step: tl.tensor,
    params: PoolParams,
    REDUCER: tl.constexpr,
    PATCH: tl.constexpr,
) -> tl.tuple:
    """The taps of one input row, for vectors of channels."""
    parts = ()
    for i in tl.static_range(len(PATCH.w.offsets)):
        mask = ok & inside(w0 + PATCH.w.offsets[i], params.w)
        parts = parts + (load_part(row, mask, REDUCER),)
        row += step * (PATCH.w.gaps[i] * PATCH.vector)
    return parts


@triton.jit
def _load_columns(
    row: tl.tensor,
    ok: tl.tensor,
    w0: tl.tensor,
    params: PoolParams,
    REDUCER: tl.constexpr,
    LOADS: tl.constexpr,
) -> tl.tuple:
    """The taps of one input row, for vectors along the width."""
    vectors = ()
    for i in tl.static_range(len(LOADS.offsets)):
        pointers = row + LOADS.offsets[i] + tl.arange(0, LOADS.widths[i])[None, :]
        mask = ok & inside(w0 + LOADS.offsets[i], params.w)
        loaded = load(pointers, mask, REDUCER.padding_value, as_constexpr(REDUCER.codec))
        vectors = vectors + (unstack(loaded, LOADS.widths[i]),)
    taps = ()
    for i in tl.static_range(len(LOADS.loads)):
        taps = taps + (vectors[LOADS.loads[i]][LOADS.elements[i]],)
    parts = ()
    PER_PART: tl.constexpr = 2 if REDUCER.paired else 1
    for i in tl.static_range(0, len(taps), PER_PART):
        parts = parts + (as_part(stack(taps[i : i + PER_PART]), REDUCER),)
    return parts


@triton.jit
def _merge_columns(
    rows: tl.tuple, PLAN: tl.constexpr, TAP_STEP: tl.constexpr, REDUCER: tl.constexpr
) -> tl.tuple:
    """The plan's windows down each column of rows[row][column], as a flat tuple with columns fastest."""
    columns = ()
    for column in tl.static_range(len(rows[0])):
        parts = ()
        for row in tl.static_range(len(rows)):
            parts = parts + (rows[row][column],)
        columns = columns + (merge_windows(parts, PLAN, TAP_STEP, REDUCER),)
    flat = ()
    for output in tl.static_range(len(PLAN.results)):
        for column in tl.static_range(len(columns)):
            flat = flat + (columns[column][output],)
    return flat


@triton.jit
def _lane_coordinates(
    params: PoolParams, dividers: LaneDividers, REDUCER: tl.constexpr, PATCH: tl.constexpr
) -> tl.tuple:
    """For each lane: whether it has work, its image, its channel, and its patch along each axis."""
    program = tl.program_id(0).to(params.batch.dtype)
    thread = tl.arange(0, PATCH.threads)[:, None]
    if PATCH.along_width:
        planes, d, h, w = locate(program * PATCH.threads + thread, dividers, REDUCER)
        n, c = divide(planes, dividers.planes)
        ok = n < params.batch
    else:
        block, chunk = divide(program, dividers.chunks)
        patch, member = divide(block * PATCH.threads + thread, dividers.group)
        n, d, h, w = locate(patch, dividers, REDUCER)
        c = chunk * dividers.group.value + member
        ok = (n < params.batch) & (c * PATCH.vector < params.channels)
    return ok, n, c, d, h, w


@triton.jit
def _load_slabs(
    x: tl.tensor,
    x_strides: Strides,
    ok: tl.tensor,
    coords: tl.tuple,
    params: PoolParams,
    REDUCER: tl.constexpr,
    PATCH: tl.constexpr,
    FIRST: tl.constexpr,
    END: tl.constexpr,
) -> tl.tuple:
    """Slabs FIRST up to END of the patch whose first output is at `coords`, each pooled in two dimensions."""
    VECTOR: tl.constexpr = PATCH.vector
    n, c, od, oh, ow = coords
    d0, h0 = first_tap(od, params.d), first_tap(oh, params.h)
    if PATCH.along_width:
        w0 = ow * params.w.stride  # the offsets of vector loads hold the left padding
        if VECTOR == 1:
            w0 -= params.w.left
        corner = x + (offset(n, c, d0, h0, 0, x_strides) * VECTOR + w0)
    else:
        w0 = first_tap(ow, params.w)
        corner = x + offset(n, c, d0, h0, w0, x_strides) * VECTOR + tl.arange(0, VECTOR)[None, :]

    slabs = ()
    for z in tl.static_range(FIRST, END):
        slab_ok = ok & inside(d0 + PATCH.d.offsets[z], params.d)
        row = corner + x_strides.d * (PATCH.d.offsets[z] * VECTOR)
        rows = ()
        for r in tl.static_range(len(PATCH.h.offsets)):
            row_ok = slab_ok & inside(h0 + PATCH.h.offsets[r], params.h)
            if PATCH.along_width:
                taps = _load_columns(row, row_ok, w0, params, REDUCER, as_constexpr(PATCH.row_loads))
            else:
                taps = _load_pixels(row, row_ok, w0, x_strides.w, params, REDUCER, PATCH)
            rows = rows + (merge_windows(taps, as_constexpr(PATCH.w), 1, REDUCER),)
            row += x_strides.h * (PATCH.h.gaps[r] * VECTOR)
        slabs = slabs + (_merge_columns(rows, as_constexpr(PATCH.h), params.w.window, REDUCER),)
    return slabs


@triton.jit
def _unpair(windows: tl.tuple, HALF: tl.constexpr) -> tl.tuple:
    """Paired results as single ones. Each of a row's HALF pairs has an output from each half of the row."""
    singles = ()
    for first in tl.static_range(0, len(windows), HALF):
        left, right = (), ()
        for i in tl.static_range(first, first + HALF):
            values, taps = unstack(windows[i][0], 2), unstack(windows[i][1], 2)
            left = left + ((values[0], taps[0]),)
            right = right + ((values[1], taps[1]),)
        singles = singles + left + right
    return singles


@triton.jit
def _store_patch(
    results: tl.tuple,
    out_strides: tl.tuple,
    slabs: tl.tuple,
    ok: tl.tensor,
    corner: tl.tuple,
    patch_w: tl.tensor,
    params: PoolParams,
    REDUCER: tl.constexpr,
    PATCH: tl.constexpr,
) -> None:
    """Merge the slabs along the depth, and finish and store each output."""
    STORE: tl.constexpr = PATCH.store_vector
    TILE_H: tl.constexpr = len(PATCH.h.results)
    TILE_W: tl.constexpr = PATCH.width
    n, c, od, oh, ow = corner
    windows = _merge_columns(slabs, as_constexpr(PATCH.d), params.h.window * params.w.window, REDUCER)
    if len(PATCH.w.results) < TILE_W:
        windows = _unpair(windows, TILE_W // 2)
    in_vector = tl.arange(0, STORE)[None, :]
    origin = ()
    for i in tl.static_range(2):
        strides = out_strides[i % len(out_strides)]
        if PATCH.along_width:
            first = offset(n, c, od, oh, 0, strides) + patch_w * (TILE_W // STORE)
        else:
            first = offset(n, c, od, oh, ow, strides)
        origin = origin + (results[i] + (first * STORE + in_vector),)
    for z in tl.static_range(len(PATCH.d.results)):
        row = advance_along(origin, out_strides, DEPTH, z * STORE)
        for r in tl.static_range(TILE_H):
            row_ok = ok & (od + z < params.d.out) & (oh + r < params.h.out)
            for q in tl.static_range(0, TILE_W, STORE if PATCH.along_width else 1):
                if PATCH.along_width:
                    window = stack_parts(windows, (z * TILE_H + r) * TILE_W + q, STORE)
                    coords = (n, c, od + z, oh + r, ow + q + in_vector)
                    target = advance(row, q)
                else:
                    window = windows[(z * TILE_H + r) * TILE_W + q]
                    coords = (n, c * STORE + in_vector, od + z, oh + r, ow + q)
                    target = advance_along(row, out_strides, WIDTH, q * STORE)
                store(target, finish(window, coords, params, REDUCER), row_ok & (ow + q < params.w.out))
            row = advance_along(row, out_strides, HEIGHT, STORE)


@triton.jit
def pool_patch(
    x: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    x_strides: Strides,
    out_strides: tl.tuple,
    params: PoolParams,
    dividers: LaneDividers,
    REDUCER: tl.constexpr,
    PATCH: tl.constexpr,
    prefetch: tl.tuple,
) -> None:
    """The kernel in which a lane computes one patch."""
    prefetch_l2(x, prefetch)
    ok, n, c, d, h, w = _lane_coordinates(params, dividers, REDUCER, PATCH)
    od, oh, ow = d * len(PATCH.d.results), h * len(PATCH.h.results), w * PATCH.width
    corner = (n, c, od, oh, ow)
    slabs = _load_slabs(x, x_strides, ok, corner, params, REDUCER, PATCH, 0, len(PATCH.d.offsets))
    _store_patch((y, indices), out_strides, slabs, ok, corner, w, params, REDUCER, PATCH)


@triton.jit
def pool_adaptive(
    x: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    x_strides: Strides,
    out_strides: tl.tuple,
    params: PoolParams,
    dividers: LaneDividers,
    REDUCER: tl.constexpr,
    PATCH: tl.constexpr,
    prefetch: tl.tuple,
    repeat: tl.tensor,
) -> None:
    """The kernel in which a lane finds one window's bounds, and pools it in `repeat` vectors of channels."""
    prefetch_l2(x, prefetch)
    ok, n, c, d, h, w = _lane_coordinates(params, dividers, REDUCER, PATCH)
    own_params = window_params(params, d, h, w, dividers, REDUCER)
    for _ in range(repeat):
        corner, exists = (n, c, d, h, w), ok & (c * PATCH.vector < params.channels)
        slabs = _load_slabs(x, x_strides, exists, corner, own_params, REDUCER, PATCH, 0, len(PATCH.d.offsets))
        _store_patch((y, indices), out_strides, slabs, exists, corner, w, own_params, REDUCER, PATCH)
        c += dividers.chunks.value * dividers.group.value


@triton.jit
def pool_marching(
    x: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    x_strides: Strides,
    out_strides: tl.tuple,
    params: PoolParams,
    dividers: LaneDividers,
    REDUCER: tl.constexpr,
    PATCH: tl.constexpr,
    prefetch: tl.tuple,
    depth: tl.tensor,
) -> None:
    """The kernel in which a lane moves its patch over `depth` outputs, and keeps the shared slabs."""
    SLABS: tl.constexpr = len(PATCH.d.offsets)
    KEPT: tl.constexpr = params.d.window - params.d.stride
    prefetch_l2(x, prefetch)
    ok, n, c, d, h, w = _lane_coordinates(params, dividers, REDUCER, PATCH)
    oh, ow = h * len(PATCH.h.results), w * PATCH.width
    TILE_D: tl.constexpr = len(PATCH.d.results)
    if KEPT <= _MAX_UNROLLED_SLABS:
        FIRST: tl.constexpr = 0
        kept = _load_slabs(x, x_strides, ok, (n, c, d * depth, oh, ow), params, REDUCER, PATCH, 0, KEPT)
    else:  # the steps before 0 only load
        FIRST: tl.constexpr = -TILE_D * ((SLABS - 1) // (SLABS - KEPT))
        WIDTH: tl.constexpr = (2 if REDUCER.paired else 1) if PATCH.along_width else PATCH.vector
        empty = empty_part(tl.zeros((as_constexpr(PATCH.threads), WIDTH), tl.int32), REDUCER)
        kept = ()
        for _ in tl.static_range(KEPT):
            kept = kept + ((empty,) * (len(PATCH.h.results) * len(PATCH.w.results)),)
    for step in range(FIRST, depth, TILE_D):
        corner = (n, c, d * depth + step, oh, ow)
        slabs = kept + _load_slabs(x, x_strides, ok, corner, params, REDUCER, PATCH, KEPT, SLABS)
        if FIRST == 0 or step >= 0:
            _store_patch((y, indices), out_strides, slabs, ok, corner, w, params, REDUCER, PATCH)
        kept = slabs[SLABS - KEPT :]
