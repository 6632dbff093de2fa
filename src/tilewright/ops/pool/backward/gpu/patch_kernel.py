"""The kernel of the `pixels` and `rows` variants.

A lane keeps a sum for each element of its patch, and goes through the windows a row at a time. A max
adds a window's gradient where the window's index matches; an average adds it everywhere.
"""

from typing import Any

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import encode, load, mean, type_named
from tilewright.backends.gpu.lanes import as_constexpr, divide, stack, unstack
from tilewright.ops.pool.gpu.arguments import Frame, Lanes, Line, Strides
from tilewright.ops.pool.gpu.windows import counted_taps, locate, offset, within


@triton.constexpr_function
def _tap(cover: Any, element: int, window: int) -> int:
    return cover.taps[element * len(cover.offsets) + window]


@triton.constexpr_function
def _taps_of(patch: Any, a: int, b: int, i: int) -> Any:
    return patch.taps_of(a, b, i)


@triton.jit
def _weight(output: tl.tensor, line: Line, RULE: tl.constexpr) -> tl.tensor:
    """One over a window's count along one axis."""
    return 1.0 / tl.maximum(counted_taps(output, line)[1], 1).to(type_named(RULE.codec.work))


@triton.jit
def _load(pointers: tl.tensor, mask: tl.tensor, RULE: tl.constexpr, KEY: tl.constexpr) -> tl.tensor:
    """Gradients, or with a KEY type, indices."""
    if KEY is None:
        loaded = load(pointers, mask, 0, as_constexpr(RULE.codec))
    else:
        whole = tl.load(pointers, mask, 0)
        loaded = whole.to(KEY)
        if whole.dtype.primitive_bitwidth > loaded.dtype.primitive_bitwidth:
            loaded = tl.where(loaded == whole, loaded, -1)  # its low bits alone might name a tap
    return loaded


@triton.jit
def _load_row(
    row: tl.tensor,
    step: tl.tensor,
    ok: tl.tensor,
    ow: tl.tensor,
    out: tl.tensor,
    RULE: tl.constexpr,
    PATCH: tl.constexpr,
    KEY: tl.constexpr,
) -> tl.tuple:
    """What each window of a row holds."""
    windows = ()
    if PATCH.along_width:
        LOADS: tl.constexpr = PATCH.row_loads
        vectors = ()
        for i in tl.static_range(len(LOADS.offsets)):
            pointers = row + LOADS.offsets[i] + tl.arange(0, LOADS.widths[i])[None, :]
            loaded = _load(pointers, ok & within(ow + LOADS.offsets[i], out), RULE, KEY)
            vectors = vectors + (unstack(loaded, LOADS.widths[i]),)
        for i in tl.static_range(len(LOADS.loads)):
            windows = windows + (vectors[LOADS.loads[i]][LOADS.elements[i]],)
    else:
        for i in tl.static_range(len(PATCH.w.offsets)):
            pointers = row + step * (PATCH.w.offsets[i] * PATCH.vector)
            windows = windows + (_load(pointers, ok & within(ow + PATCH.w.offsets[i], out), RULE, KEY),)
    return windows


@triton.jit
def _spread(
    gradients: tl.tuple, ow: tl.tensor, frame: Frame, RULE: tl.constexpr, COVER: tl.constexpr
) -> tl.tuple:
    """For each column of the patch, the sum of the row's windows that hold it."""
    shares = ()
    for i in tl.static_range(len(gradients)):
        if frame.divisor == 0:
            shares = shares + (gradients[i] * _weight(ow + COVER.offsets[i], frame.w, RULE),)
        else:
            shares = shares + (gradients[i],)
    columns = ()
    for q in tl.static_range(as_constexpr(COVER.elements)):
        total = -tl.zeros_like(gradients[0])  # adding to -0.0 changes nothing, so it costs nothing
        for i in tl.static_range(len(gradients)):
            if _tap(COVER, q, i) >= 0:
                total += shares[i]
        columns = columns + (total,)
    return columns


@triton.jit
def _add_columns(sums: tl.tuple, columns: tl.tuple, weight: tl.tensor) -> tl.tuple:
    added = ()
    for q in tl.static_range(len(sums)):
        added = added + (sums[q] + columns[q] * weight,)
    return added


@triton.jit
def _add_matches(
    sums: tl.tuple,
    gradients: tl.tuple,
    keys: tl.tuple,
    first: tl.tensor,
    step: tl.tensor,
    COVER: tl.constexpr,
) -> tl.tuple:
    """For indices that are positions. `first` is that of the row's first column."""
    added = ()
    for q in tl.static_range(len(sums)):
        total = sums[q]
        for i in tl.static_range(len(gradients)):
            if _tap(COVER, q, i) >= 0:
                total = tl.where(keys[i] == first + q * step, total + gradients[i], total)
        added = added + (total,)
    return added


# Read as fp16, taps' numbers are equal only if their bits are, and one instruction compares twice.
_ADD_TO_EITHER = tl.constexpr(
    "{ .reg .pred p, q; .reg .b16 low; .reg .b32 key; cvt.u16.u32 low, $2; mov.b32 key, {low, low};"
    " setp.eq.f16x2 p|q, key, $3;"
    " mov.f32 $0, $5; mov.f32 $1, $6; @p add.f32 $0, $5, $4; @q add.f32 $1, $6, $4; }"
)


@triton.jit
def _add_to_either(
    sums: tl.tuple,
    gradient: tl.tensor,
    key: tl.tensor,
    FIRST: tl.constexpr,
    SECOND: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> tl.tuple:
    """Add the gradient to the one of two sums whose tap the key names, if any."""
    first, second = sums
    if AT_ONCE:
        operands = [key, tl.full((), FIRST | SECOND << 16, tl.int32), gradient, first, second]
        first, second = tl.inline_asm_elementwise(
            _ADD_TO_EITHER, "=&f,=&f,r,r,f,f,f", operands, (tl.float32, tl.float32), True, 1
        )
    else:
        first = tl.where(key == FIRST, first + gradient, first)
        second = tl.where(key == SECOND, second + gradient, second)
    return first, second


@triton.jit
def _add_window(
    sums: tl.tuple, gradient: tl.tensor, key: tl.tensor, TAPS: tl.constexpr, AT_ONCE: tl.constexpr
) -> tl.tuple:
    """For indices that number taps. The window's taps in the patch go two at a time."""
    for t in tl.static_range(0, len(TAPS.numbers), 2):
        pair = sums[TAPS.elements[t]], sums[TAPS.elements[t + 1]]
        first, second = _add_to_either(pair, gradient, key, TAPS.numbers[t], TAPS.numbers[t + 1], AT_ONCE)
        sums = sums[: TAPS.elements[t]] + (first,) + sums[TAPS.elements[t] + 1 :]
        sums = sums[: TAPS.elements[t + 1]] + (second,) + sums[TAPS.elements[t + 1] + 1 :]
    return sums


@triton.jit
def _corner(
    pointer: tl.tensor,
    place: tl.tuple,
    column: tl.tensor,
    steps: Strides,
    VECTOR: tl.constexpr,
    PATCH: tl.constexpr,
) -> tl.tensor:
    n, c, d, h = place
    if PATCH.along_width:
        corner = pointer + (offset(n, c, d, h, 0, steps) * VECTOR + column)
    else:
        corner = pointer + offset(n, c, d, h, column, steps) * VECTOR + tl.arange(0, VECTOR)[None, :]
    return corner


@triton.jit
def pool_backward_patch(
    dy: tl.tensor,
    indices: tl.tensor,
    dx: tl.tensor,
    dy_strides: Strides,
    index_strides: Strides,
    dx_strides: Strides,
    frame: Frame,
    lanes: Lanes,
    RULE: tl.constexpr,
    PATCH: tl.constexpr,
) -> None:
    LOADED: tl.constexpr = PATCH.load_vector
    VECTOR: tl.constexpr = PATCH.vector
    D: tl.constexpr = PATCH.d
    H: tl.constexpr = PATCH.h
    W: tl.constexpr = PATCH.w
    KEY: tl.constexpr = tl.int32 if RULE.index == "tap" else frame.batch.dtype
    AT_ONCE: tl.constexpr = (
        indices.dtype.element_ty.is_int8() and RULE.codec.work == "fp32" and RULE.codec.sm > 0
    )
    program = tl.program_id(0).to(frame.batch.dtype)
    thread = tl.arange(0, PATCH.threads)[:, None]
    if PATCH.along_width:
        planes, patch_d, patch_h, patch_w = locate(program * PATCH.threads + thread, lanes, RULE)
        n, c = divide(planes, lanes.planes)
        ok, channel = n < frame.batch, c
    else:
        block, chunk = divide(program, lanes.chunks)
        patch, member = divide(block * PATCH.threads + thread, lanes.group)
        n, patch_d, patch_h, patch_w = locate(patch, lanes, RULE)
        c = chunk * lanes.group.value + member
        ok = (n < frame.batch) & (c * VECTOR < frame.channels)
        channel = c * VECTOR + tl.arange(0, VECTOR)[None, :]
    od, oh, ow = patch_d * D.step, patch_h * H.step, patch_w * W.step
    d0, h0, w0 = patch_d * D.elements, patch_h * H.elements, patch_w * W.elements
    dy_corner = _corner(dy, (n, c, od, oh), ow, dy_strides, LOADED, PATCH)
    index_corner = _corner(indices, (n, c, od, oh), ow, index_strides, LOADED, PATCH)
    steps = frame.index_steps

    sums = ()
    for _ in tl.static_range(as_constexpr(D.elements * H.elements * W.elements)):
        sums = sums + (tl.zeros(channel.shape, type_named(RULE.codec.work)),)
    for a in tl.static_range(len(D.offsets)):
        for b in tl.static_range(len(H.offsets)):
            row_ok = ok & within(od + D.offsets[a], frame.d.out) & within(oh + H.offsets[b], frame.h.out)
            row = dy_corner + (dy_strides.d * D.offsets[a] + dy_strides.h * H.offsets[b]) * LOADED
            gradients = _load_row(row, dy_strides.w, row_ok, ow, frame.w.out, RULE, PATCH, None)
            if RULE.adds:
                columns = _spread(gradients, ow, frame, RULE, W)
                if frame.divisor == 0:
                    weight = _weight(od + D.offsets[a], frame.d, RULE) * _weight(
                        oh + H.offsets[b], frame.h, RULE
                    )
                else:
                    weight = 1.0
            else:
                keys = (
                    index_corner + (index_strides.d * D.offsets[a] + index_strides.h * H.offsets[b]) * LOADED
                )
                keys = _load_row(keys, index_strides.w, row_ok, ow, frame.w.out, RULE, PATCH, KEY)
            if RULE.index == "tap":
                for i in tl.static_range(len(gradients)):
                    sums = _add_window(sums, gradients[i], keys[i], _taps_of(PATCH, a, b, i), AT_ONCE)
            else:
                updated = ()
                for z in tl.static_range(as_constexpr(D.elements)):
                    for r in tl.static_range(as_constexpr(H.elements)):
                        line = sums[len(updated) : len(updated) + W.elements]
                        if _tap(D, z, a) >= 0 and _tap(H, r, b) >= 0:
                            if RULE.adds:
                                line = _add_columns(line, columns, weight)
                            else:
                                first = offset(n, channel, d0 + z, h0 + r, w0, steps)
                                line = _add_matches(line, gradients, keys, first, steps.w, W)
                        updated = updated + line
                sums = updated

    corner = _corner(dx, (n, c, d0, h0), w0, dx_strides, VECTOR, PATCH)
    for z in tl.static_range(as_constexpr(D.elements)):
        for r in tl.static_range(as_constexpr(H.elements)):
            row_ok = ok & (d0 + z < frame.d.size) & (h0 + r < frame.h.size)
            row = corner + (dx_strides.d * z + dx_strides.h * r) * VECTOR
            line = sums[(z * H.elements + r) * W.elements :]
            for q in tl.static_range(0, as_constexpr(W.elements), VECTOR if PATCH.along_width else 1):
                if PATCH.along_width:
                    total = stack(line[q : q + VECTOR])
                    target = row + q + tl.arange(0, VECTOR)[None, :]
                else:
                    total, target = line[q], row + dx_strides.w * (q * VECTOR)
                if frame.divisor != 0:
                    total = mean(total, tl.full((), frame.divisor, tl.int64), as_constexpr(RULE.codec))
                tl.store(target, encode(total, as_constexpr(RULE.codec)), row_ok & (w0 + q < frame.w.size))
