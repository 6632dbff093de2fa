"""The kernel of the `pixels` and `rows` variants.

A lane keeps a sum for each element of its patch, and goes through the windows a row at a time. A max
adds a window's gradient where the window's index matches; an average adds it everywhere.
"""

from typing import Any

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import type_named
from tilewright.backends.gpu.lanes import as_constexpr
from tilewright.ops.pool.backward.gpu.patch_access import corner_of, lane_coordinates, load_row, store_row
from tilewright.ops.pool.gpu.arguments import AxisParams, LaneDividers, PoolParams
from tilewright.ops.pool.gpu.windows import counted_taps, offset, within
from tilewright.ops.pool.strides import Strides


@triton.constexpr_function
def _tap(cover: Any, element: int, window: int) -> int:
    return cover.taps[element * len(cover.offsets) + window]


@triton.constexpr_function
def _taps_of(patch: Any, a: int, b: int, i: int) -> Any:
    return patch.taps_of(a, b, i)


@triton.jit
def _weight(output: tl.tensor, axis: AxisParams, REDUCER: tl.constexpr) -> tl.tensor:
    """One over a window's count along one axis."""
    return 1.0 / tl.maximum(counted_taps(output, axis)[1], 1).to(type_named(REDUCER.codec.work))


@triton.jit
def _column_sums(
    gradients: tl.tuple, ow: tl.tensor, params: PoolParams, REDUCER: tl.constexpr, COVER: tl.constexpr
) -> tl.tuple:
    """For each column of the patch, the sum of the row's windows that hold it."""
    shares = ()
    for i in tl.static_range(len(gradients)):
        if params.divisor == 0:
            shares = shares + (gradients[i] * _weight(ow + COVER.offsets[i], params.w, REDUCER),)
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
    winners: tl.tuple,
    first: tl.tensor,
    step: tl.tensor,
    COVER: tl.constexpr,
) -> tl.tuple:
    """Add each gradient to the column that its index names. `first` is the first column's position."""
    added = ()
    for q in tl.static_range(len(sums)):
        total = sums[q]
        for i in tl.static_range(len(gradients)):
            if _tap(COVER, q, i) >= 0:
                total = tl.where(winners[i] == first + q * step, total + gradients[i], total)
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
    index: tl.tensor,
    FIRST: tl.constexpr,
    SECOND: tl.constexpr,
    PAIRED_COMPARE: tl.constexpr,
) -> tl.tuple:
    """Add the gradient to the one of two sums whose tap the index names, if any."""
    first, second = sums
    if PAIRED_COMPARE:
        operands = [index, tl.full((), FIRST | (SECOND << 16), tl.int32), gradient, first, second]
        first, second = tl.inline_asm_elementwise(
            _ADD_TO_EITHER, "=&f,=&f,r,r,f,f,f", operands, (tl.float32, tl.float32), True, 1
        )
    else:
        first = tl.where(index == FIRST, first + gradient, first)
        second = tl.where(index == SECOND, second + gradient, second)
    return first, second


@triton.jit
def _add_window(
    sums: tl.tuple, gradient: tl.tensor, index: tl.tensor, TAPS: tl.constexpr, PAIRED_COMPARE: tl.constexpr
) -> tl.tuple:
    """Add a window's gradient to the element whose tap its index names. Taps are tested two at a time."""
    for t in tl.static_range(0, len(TAPS.numbers), 2):
        pair = sums[TAPS.elements[t]], sums[TAPS.elements[t + 1]]
        first, second = _add_to_either(
            pair, gradient, index, TAPS.numbers[t], TAPS.numbers[t + 1], PAIRED_COMPARE
        )
        sums = sums[: TAPS.elements[t]] + (first,) + sums[TAPS.elements[t] + 1 :]
        sums = sums[: TAPS.elements[t + 1]] + (second,) + sums[TAPS.elements[t + 1] + 1 :]
    return sums


@triton.jit
def pool_backward_patch(
    dy: tl.tensor,
    indices: tl.tensor,
    dx: tl.tensor,
    dy_strides: Strides,
    index_strides: Strides,
    dx_strides: Strides,
    params: PoolParams,
    dividers: LaneDividers,
    REDUCER: tl.constexpr,
    PATCH: tl.constexpr,
) -> None:
    LOADED: tl.constexpr = PATCH.load_vector
    VECTOR: tl.constexpr = PATCH.vector
    D: tl.constexpr = PATCH.d
    H: tl.constexpr = PATCH.h
    W: tl.constexpr = PATCH.w
    INDEX_TYPE: tl.constexpr = tl.int32 if REDUCER.index_kind == "tap" else params.batch.dtype
    PAIRED_COMPARE: tl.constexpr = (
        indices.dtype.element_ty.is_int8() and REDUCER.codec.work == "fp32" and REDUCER.codec.sm > 0
    )
    ok, n, c, channel, patch_d, patch_h, patch_w = lane_coordinates(params, dividers, REDUCER, PATCH)
    od, oh, ow = patch_d * D.step, patch_h * H.step, patch_w * W.step
    d0, h0, w0 = patch_d * D.elements, patch_h * H.elements, patch_w * W.elements
    dy_corner = corner_of(dy, (n, c, od, oh), ow, dy_strides, LOADED, PATCH)
    index_corner = corner_of(indices, (n, c, od, oh), ow, index_strides, LOADED, PATCH)
    steps = params.index_steps

    sums = ()
    for _ in tl.static_range(as_constexpr(D.elements * H.elements * W.elements)):
        sums = sums + (tl.zeros(channel.shape, type_named(REDUCER.codec.work)),)
    for a in tl.static_range(len(D.offsets)):
        for b in tl.static_range(len(H.offsets)):
            row_ok = ok & within(od + D.offsets[a], params.d.out) & within(oh + H.offsets[b], params.h.out)
            row = dy_corner + (dy_strides.d * D.offsets[a] + dy_strides.h * H.offsets[b]) * LOADED
            gradients = load_row(row, dy_strides.w, row_ok, ow, params.w.out, REDUCER, PATCH, None)
            if REDUCER.adds:
                columns = _column_sums(gradients, ow, params, REDUCER, W)
                if params.divisor == 0:
                    weight = _weight(od + D.offsets[a], params.d, REDUCER) * _weight(
                        oh + H.offsets[b], params.h, REDUCER
                    )
                else:
                    weight = 1.0
            else:
                row = (
                    index_corner + (index_strides.d * D.offsets[a] + index_strides.h * H.offsets[b]) * LOADED
                )
                winners = load_row(row, index_strides.w, row_ok, ow, params.w.out, REDUCER, PATCH, INDEX_TYPE)
            if REDUCER.index_kind == "tap":
                for i in tl.static_range(len(gradients)):
                    sums = _add_window(
                        sums, gradients[i], winners[i], _taps_of(PATCH, a, b, i), PAIRED_COMPARE
                    )
            else:
                updated = ()
                for z in tl.static_range(as_constexpr(D.elements)):
                    for r in tl.static_range(as_constexpr(H.elements)):
                        row_sums = sums[len(updated) : len(updated) + W.elements]
                        if _tap(D, z, a) >= 0 and _tap(H, r, b) >= 0:
                            if REDUCER.adds:
                                row_sums = _add_columns(row_sums, columns, weight)
                            else:
                                first = offset(n, channel, d0 + z, h0 + r, w0, steps)
                                row_sums = _add_matches(row_sums, gradients, winners, first, steps.w, W)
                        updated = updated + row_sums
                sums = updated

    corner = corner_of(dx, (n, c, d0, h0), w0, dx_strides, VECTOR, PATCH)
    for z in tl.static_range(as_constexpr(D.elements)):
        for r in tl.static_range(as_constexpr(H.elements)):
            row_ok = ok & (d0 + z < params.d.size) & (h0 + r < params.h.size)
            row = corner + (dx_strides.d * z + dx_strides.h * r) * VECTOR
            row_sums = sums[(z * H.elements + r) * W.elements :]
            store_row(row, dx_strides.w, row_ok, w0, row_sums, params, REDUCER, PATCH)
