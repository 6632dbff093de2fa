"""The kernel of the `separable` variant.

A pooling ranks all elements in one order. So if several windows of a row have their winners in the same
column, it is the same element. A lane first adds up such windows, and then adds each sum to its row. That
takes height + width steps for each element, where a patch takes height x width.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import type_named
from tilewright.backends.gpu.lanes import as_constexpr, divide
from tilewright.core.program import Divider
from tilewright.ops.pool.backward.gpu.patch_access import corner_of, lane_coordinates, load_row, store_row
from tilewright.ops.pool.gpu.arguments import LaneDividers, PoolParams
from tilewright.ops.pool.gpu.windows import within
from tilewright.ops.pool.strides import Strides


@triton.jit
def _column_winners(
    gradients: tl.tuple,
    winners: tl.tuple,
    w0: tl.tensor,
    width: Divider,
    params: PoolParams,
    REDUCER: tl.constexpr,
    PATCH: tl.constexpr,
) -> tl.tuple:
    """For each column: the sum of the windows whose winner is in it, and the row that their indices name."""
    W: tl.constexpr = PATCH.w
    COLUMNS: tl.constexpr = W.elements
    LEAD: tl.constexpr = W.window - 1  # the first window starts so many columns before the patch
    sums = (-tl.zeros_like(gradients[0]),) * COLUMNS
    rows = (tl.zeros_like(winners[0]),) * COLUMNS
    for i in tl.static_range(len(gradients)):
        if REDUCER.index_kind == "tap":
            row = (winners[i] * ((1 << 16) // W.window + 1)) >> 16  # exact for up to 31 x 31 taps
            column = winners[i] - row * W.window + (i - LEAD)
        else:
            row, column = divide(winners[i], width)
            column -= w0
        for q in tl.static_range(max(i - LEAD, 0), min(i + 1, COLUMNS)):
            is_winner = column == q
            sums = sums[:q] + (tl.where(is_winner, sums[q] + gradients[i], sums[q]),) + sums[q + 1 :]
            # A window past the edge has the index 0, so it must not replace another's row.
            rows = rows[:q] + (tl.where(is_winner, rows[q] | row, rows[q]),) + rows[q + 1 :]
    return sums, rows


@triton.jit
def _add_to_rows(pending: tl.tuple, sums: tl.tuple, rows: tl.tuple, first: tl.tensor) -> tl.tuple:
    """Add each column's sum to the pending row that it names. `first` is the number of the top one."""
    added = ()
    for r in tl.static_range(len(pending) // len(sums)):
        for q in tl.static_range(len(sums)):
            added = added + (pending[len(added)] + tl.where(rows[q] - first == r, sums[q], -0.0),)
    return added


@triton.jit
def pool_backward_separable(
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
    width: Divider,
    strip_rows: tl.tensor,
    steps: tl.tensor,
    last_steps: tl.tensor,
) -> None:
    """A lane goes down a strip, and keeps the rows that its windows reach. Each step finishes the top one.

    It takes `steps` rows of windows. After those, up to `last_steps` rows are left at the image's bottom.
    """
    LOADED: tl.constexpr = PATCH.load_vector
    COLUMNS: tl.constexpr = PATCH.w.elements
    INDEX_TYPE: tl.constexpr = tl.int32 if REDUCER.index_kind == "tap" else params.batch.dtype
    ok, n, c, channel, d, strip, patch_w = lane_coordinates(params, dividers, REDUCER, PATCH)
    h0, w0 = strip * strip_rows, patch_w * COLUMNS
    oh = tl.maximum(h0 + params.h.left - (params.h.window - 1), 0)
    h = oh - params.h.left
    own_rows = tl.minimum(strip_rows, params.h.size - h0)
    dy_row = corner_of(dy, (n, c, d, oh), w0, dy_strides, LOADED, PATCH)
    index_row = corner_of(indices, (n, c, d, oh), w0, index_strides, LOADED, PATCH)
    dx_row = corner_of(dx, (n, c, d, h), w0, dx_strides, as_constexpr(PATCH.vector), PATCH)

    blank = (tl.zeros(channel.shape, type_named(REDUCER.codec.work)),) * COLUMNS
    pending = blank * (PATCH.h.window - 1)
    for step in range(steps + last_steps):
        rows = pending + blank
        if step < steps:
            exists = ok & (h + params.h.left < params.h.out)
            gradients = load_row(dy_row, dy_strides.w, exists, w0, params.w.out, REDUCER, PATCH, None)
            winners = load_row(
                index_row, index_strides.w, exists, w0, params.w.out, REDUCER, PATCH, INDEX_TYPE
            )
            sums, named = _column_winners(gradients, winners, w0, width, params, REDUCER, PATCH)
            rows = _add_to_rows(rows, sums, named, 0 if REDUCER.index_kind == "tap" else h)
        store_row(dx_row, dx_strides.w, ok & within(h - h0, own_rows), w0, rows, params, REDUCER, PATCH)
        pending = rows[COLUMNS:]
        h += 1
        dy_row += dy_strides.h * LOADED
        index_row += index_strides.h * LOADED
        dx_row += dx_strides.h * PATCH.vector
