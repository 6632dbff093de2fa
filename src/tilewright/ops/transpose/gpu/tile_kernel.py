"""The kernels of the `tile` variant, one for each pipeline. Offsets count vectors."""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import as_constexpr, divide, lane_grid, offset_of, stack, unstack
from tilewright.ops.transpose.gpu.tile import MatrixDigits, MatrixExtents

# The offsets of uneven lines take divisions. From this many turns on, a program computes each one once.
_MIN_TURNS_TO_SHARE = tl.constexpr(8)


@triton.jit
def _locate(matrix: MatrixExtents) -> tl.tuple:
    """This program's (matrix, tile row, tile column). Programs that share a written sector run together."""
    rest, tile_m = divide(tl.program_id(0).to(matrix.height.dtype), matrix.tiles_m)
    batch, tile_n = divide(rest, matrix.tiles_n)
    return batch, tile_m, tile_n


@triton.jit
def _within(m: tl.tensor, n: tl.tensor, matrix: MatrixExtents, BLOCK: tl.constexpr) -> tl.tensor:
    ok = tl.full((m + n).shape, True, tl.int1)
    if BLOCK.pad_m:
        ok = ok & (m < matrix.height)
    if BLOCK.pad_n:
        ok = ok & (n < matrix.width)
    return ok


@triton.jit
def _offset(m: tl.tensor, n: tl.tensor, batch: tl.tensor, matrix_digits: MatrixDigits) -> tl.tensor:
    return (
        offset_of(batch, matrix_digits.batch) + offset_of(m, matrix_digits.m) + offset_of(n, matrix_digits.n)
    )


@triton.jit
def _lanes(LINES: tl.constexpr, LENGTH: tl.constexpr, BLOCK: tl.constexpr) -> tl.tuple:
    """Deal LINES lines of LENGTH vectors to the lanes. A line is a row of the tile, or a column.

    A thread takes several lanes, one in each turn. Returns each lane's (first, past, place): its line is
    `first + past`, where `first` is its thread's first line. So `past` is a constant in each turn.
    """
    turn, thread = lane_grid(max(1, LINES * LENGTH // BLOCK.threads), min(LINES * LENGTH, BLOCK.threads))
    first, past = thread // LENGTH, turn * BLOCK.threads // LENGTH
    return first, past, thread % LENGTH + turn * BLOCK.threads % LENGTH


@triton.jit
def _line_offsets(
    corner: tl.tensor,
    first: tl.tensor,
    past: tl.tensor,
    digits: tl.tuple,
    LINES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    """The offset of line `corner + first + past`, as two terms. Only the second changes between turns."""
    if len(digits) == 1:
        terms = (corner + first) * digits[0].step, past.to(tl.int64) * digits[0].step
    elif first.shape[0] >= _MIN_TURNS_TO_SHARE * BLOCK.threads:
        offsets = offset_of(corner + tl.arange(0, LINES), digits)
        terms = 0, tl.gather(offsets, tl.ravel(first + past), 0)[:, None]
    else:
        terms = 0, offset_of(corner + first + past, digits)
    return terms


@triton.jit
def transpose_lds(
    x: tl.tensor,
    y: tl.tensor,
    source: MatrixDigits,
    target: MatrixDigits,
    matrix: MatrixExtents,
    BLOCK: tl.constexpr,
) -> None:
    """The pipeline that transposes a whole tile through shared memory."""
    LOAD: tl.constexpr = BLOCK.load_vector
    STORE: tl.constexpr = BLOCK.store_vector
    OWN_ROWS: tl.constexpr = BLOCK.m - BLOCK.overlap
    batch, tile_m, tile_n = _locate(matrix)
    top, left = tile_m * OWN_ROWS, tile_n * BLOCK.n
    first, past, n = _lanes(as_constexpr(BLOCK.m), BLOCK.n // LOAD, BLOCK)
    n += tile_n * (BLOCK.n // LOAD)
    at, turn_at = _line_offsets(top, first, past, source.m, as_constexpr(BLOCK.m), BLOCK)
    at += offset_of(batch, source.batch) + offset_of(n, source.n)
    ok = past < tl.where(n * LOAD < matrix.width, matrix.height - top - first, 0)
    pointers = x + at * LOAD + turn_at * LOAD + tl.arange(0, LOAD)[None, :]
    tile = tl.load(pointers, ok if BLOCK.is_masked else None)

    # Threads hold rows here and columns below, so Triton passes the tile through shared memory.
    tile = tl.trans(tl.reshape(tile, (as_constexpr(BLOCK.m), as_constexpr(BLOCK.n))))
    first, past, row = _lanes(as_constexpr(BLOCK.n), BLOCK.m // STORE, BLOCK)
    m = tile_m * (OWN_ROWS // STORE) + row
    at, turn_at = _line_offsets(left, first, past, target.n, as_constexpr(BLOCK.n), BLOCK)
    at += offset_of(batch, target.batch) + offset_of(m, target.m)
    ok = past < tl.where(m * STORE < matrix.height, matrix.width - left - first, 0)
    if BLOCK.overlap > 0:  # a sector belongs to the tile in whose own rows it starts
        start = row * STORE - ((at.to(tl.int32) + turn_at.to(tl.int32)) * STORE & (BLOCK.overlap - 1))
        lowest = tl.where(tile_m == 0, -BLOCK.overlap, 0)
        end = tl.where(tile_m == matrix.tiles_m.value - 1, BLOCK.m, OWN_ROWS)
        ok &= (start - lowest).to(tl.uint32) < (end - lowest).to(tl.uint32)  # lowest <= start < end
    pointers = y + at * STORE + turn_at * STORE + tl.arange(0, STORE)[None, :]
    tl.store(pointers, tl.reshape(tile, pointers.shape), ok if BLOCK.is_masked else None)


@triton.jit
def transpose_universal(
    x: tl.tensor,
    y: tl.tensor,
    source: MatrixDigits,
    target: MatrixDigits,
    matrix: MatrixExtents,
    BLOCK: tl.constexpr,
) -> None:
    """The pipeline in which a lane loads STORE rows of LOAD words, and stores LOAD rows of STORE words."""
    LOAD: tl.constexpr = BLOCK.load_vector
    STORE: tl.constexpr = BLOCK.store_vector
    DOWN: tl.constexpr = BLOCK.m // STORE
    ACROSS: tl.constexpr = BLOCK.n // LOAD
    batch, tile_m, tile_n = _locate(matrix)
    lane = tl.arange(0, DOWN * ACROSS)[:, None]
    # A warp covers at most 8 patches down, so that both its loads and its stores fill whole sectors.
    STRIP: tl.constexpr = min(DOWN, 8)
    m = tile_m * DOWN + (lane // (STRIP * ACROSS)) * STRIP + lane % STRIP
    n = tile_n * ACROSS + (lane // STRIP) % ACROSS
    ok = _within(m * STORE, n * LOAD, matrix, BLOCK)

    pointers = x + _offset(m * STORE, n, batch, source) * LOAD + tl.arange(0, LOAD)[None, :]
    rows = ()
    for _ in tl.static_range(STORE):
        rows = rows + (unstack(tl.load(pointers, ok), LOAD),)
        pointers += source.m[0].step * LOAD
    pointers = y + _offset(m, n * LOAD, batch, target) * STORE + tl.arange(0, STORE)[None, :]
    for column in tl.static_range(LOAD):
        words = ()
        for row in tl.static_range(STORE):
            words = words + (rows[row][column],)
        tl.store(pointers, stack(words), ok)
        pointers += target.n[0].step * STORE
