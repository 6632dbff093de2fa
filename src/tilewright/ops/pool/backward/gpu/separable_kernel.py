"""The kernel of the `separable` variant.

A pooling ranks all elements in one order. So if several windows of a row have their winners in the same
column, it is the same element, and from row to row a column's winner only moves down. A lane therefore needs
one running sum for each of its columns. An element takes `width` steps, where a patch takes height x width.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import encode, type_named
from tilewright.backends.gpu.lanes import as_constexpr, divide, unstack
from tilewright.core.program import Divider
from tilewright.ops.pool.backward.gpu.patch_access import corner_of, lane_coordinates, load_row, store_row
from tilewright.ops.pool.gpu.arguments import LaneDividers, PoolParams
from tilewright.ops.pool.gpu.windows import within
from tilewright.ops.pool.strides import Strides

_NO_ROW = tl.constexpr(-1)


@triton.jit
def _column_winners(
    gradients: tl.tuple,
    winners: tl.tuple,
    corner: tl.tuple,
    width: Divider,
    params: PoolParams,
    REDUCER: tl.constexpr,
    PATCH: tl.constexpr,
) -> tl.tuple:
    """For each column: the sum of the windows whose winner is in it, and that winner's row in the window.

    A window past the edge has the index -1. As a tap, that is in `_NO_ROW` and in the window's last column,
    where a later window replaces it or the image has ended.
    """
    W: tl.constexpr = PATCH.w
    COLUMNS: tl.constexpr = W.elements
    LEAD: tl.constexpr = W.window - 1  # the first window starts so many columns before the patch
    h, w0 = corner
    sums = (-tl.zeros_like(gradients[0]),) * COLUMNS
    rows = (tl.full(winners[0].shape, _NO_ROW, winners[0].dtype),) * COLUMNS
    for i in tl.static_range(len(gradients)):
        if REDUCER.index_kind == "tap":
            row = (winners[i] * ((1 << 16) // W.window + 1)) >> 16  # exact for up to 31 x 31 taps
            column = winners[i] - row * W.window
        else:
            row, column = divide(tl.maximum(winners[i], 0), width)
            row, column = row - h, tl.where(winners[i] < 0, -1, column - (w0 + i - LEAD))
        for q in tl.static_range(max(i - LEAD, 0), min(i + 1, COLUMNS)):
            is_winner = column == q - (i - LEAD)  # `row` and `column` count within the window
            sums = sums[:q] + (tl.where(is_winner, sums[q] + gradients[i], sums[q]),) + sums[q + 1 :]
            rows = rows[:q] + (tl.where(is_winner, row, rows[q]),) + rows[q + 1 :]
    return sums, rows


@triton.jit
def _scatter(
    dx: tl.tensor, offsets: tl.tensor, total: tl.tensor, mask: tl.tensor, REDUCER: tl.constexpr
) -> None:
    """Store each channel of a vector on its own, since their rows differ."""
    CHANNELS: tl.constexpr = total.shape[1]
    places, masks = unstack(offsets, CHANNELS), unstack(mask, CHANNELS)
    values = unstack(encode(total, as_constexpr(REDUCER.codec)), CHANNELS)
    for i in tl.static_range(CHANNELS):
        tl.store(dx + places[i], values[i], masks[i])


@triton.jit
def _advance(
    running: tl.tuple,
    found: tl.tuple,
    dx: tl.tensor,
    dx_offset: tl.tensor,
    dx_strides: Strides,
    own: tl.tuple,
    REDUCER: tl.constexpr,
    PATCH: tl.constexpr,
) -> tl.tuple:
    """Add a row of windows to the running (sums, rows), and store the sums that have ended.

    Rows count from the windows' first, which is at `dx_offset`. `own` is the part of dx that the lane
    stores. A sum whose row is less than -1 was stored before.
    """
    running_sums, running_rows = running
    found_sums, found_rows = found
    own_first_row, own_end_row, own_columns = own
    first = tl.maximum(own_first_row, -1)
    count = tl.maximum(own_end_row - first, 0)
    column_step = 1 if PATCH.along_width else dx_strides.w * PATCH.vector
    sums, rows = (), ()
    for q in tl.static_range(len(running_sums)):
        total, row = running_sums[q], running_rows[q]
        has_ended = (found_rows[q] > row) | (row < 0)
        offsets = dx_offset + q * column_step + row * (dx_strides.h * PATCH.vector)
        _scatter(dx, offsets, total, has_ended & within(row - first, count) & (q < own_columns), REDUCER)
        sums = sums + (tl.where(has_ended, found_sums[q], total + found_sums[q]),)
        rows = rows + (tl.where(has_ended, found_rows[q], row) - 1,)
    return sums, rows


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
) -> None:
    """A lane goes down `steps` rows of windows. It zeroes each row of its strip as the windows reach it."""
    LOADED: tl.constexpr = PATCH.load_vector
    VECTOR: tl.constexpr = PATCH.vector
    COLUMNS: tl.constexpr = PATCH.w.elements
    LAST: tl.constexpr = PATCH.h.window - 1
    INDEX_TYPE: tl.constexpr = tl.int32 if REDUCER.index_kind == "tap" else params.batch.dtype
    ok, n, c, channel, d, strip, patch_w = lane_coordinates(params, dividers, REDUCER, PATCH)
    h0, w0 = strip * strip_rows, patch_w * COLUMNS
    oh = tl.maximum(h0 + params.h.left - LAST, 0)
    top = oh - params.h.left
    own_rows = tl.where(ok, tl.minimum(strip_rows, params.h.size - h0), 0)
    dy_row = corner_of(dy, (n, c, d, oh), w0, dy_strides, LOADED, PATCH)
    index_row = corner_of(indices, (n, c, d, oh), w0, index_strides, LOADED, PATCH)
    # If a loop carried offsets in dx, Triton would pass them through shared memory.
    top_offset, row_step = corner_of(0, (n, c, d, top), w0, dx_strides, VECTOR, PATCH), dx_strides.h * VECTOR

    zeros = (tl.zeros(channel.shape, type_named(REDUCER.codec.work)),) * COLUMNS
    for row in range(LAST):
        zeroed = dx + (top_offset + row * row_step)
        store_row(zeroed, dx_strides.w, within(top + row - h0, own_rows), w0, zeros, params, REDUCER, PATCH)
    running = zeros, (tl.full(channel.shape, _NO_ROW - 1, INDEX_TYPE),) * COLUMNS
    for step in range(steps):
        h, dx_offset = top + step, top_offset + step * row_step
        exists = ok & (oh + step < params.h.out)
        gradients = load_row(dy_row, dy_strides.w, exists, w0, params.w.out, REDUCER, PATCH, None)
        winners = load_row(
            index_row, index_strides.w, exists, w0, params.w.out, REDUCER, PATCH, INDEX_TYPE, -1
        )
        zeroed = dx + (dx_offset + LAST * row_step)
        store_row(zeroed, dx_strides.w, within(h + LAST - h0, own_rows), w0, zeros, params, REDUCER, PATCH)
        tl.debug_barrier()  # Triton does not promise that one thread stores both a zero and its sum
        found = _column_winners(gradients, winners, (h, w0), width, params, REDUCER, PATCH)
        own = h0 - h, h0 - h + own_rows, params.w.size - w0
        running = _advance(running, found, dx, dx_offset, dx_strides, own, REDUCER, PATCH)
        dy_row += dy_strides.h * LOADED
        index_row += index_strides.h * LOADED
    below = zeros, (tl.full(channel.shape, LAST, INDEX_TYPE),) * COLUMNS  # it ends every sum
    h, dx_offset = top + steps, top_offset + steps * row_step
    own = h0 - h, h0 - h + own_rows, params.w.size - w0
    _advance(running, below, dx, dx_offset, dx_strides, own, REDUCER, PATCH)
