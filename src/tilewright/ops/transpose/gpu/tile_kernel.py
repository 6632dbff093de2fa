"""The kernels of the `tile` variant, one for each pipeline. Offsets count vectors."""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import as_constexpr, divide, lane_grid, offset_of, stack, unstack
from tilewright.ops.transpose.gpu.tile import MatrixDigits, MatrixExtents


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
    batch, tile_m, tile_n = _locate(matrix)
    m, n = lane_grid(as_constexpr(BLOCK.m), BLOCK.n // LOAD)
    OWN_ROWS: tl.constexpr = BLOCK.m - BLOCK.overlap
    m, n = tile_m * OWN_ROWS + m, tile_n * (BLOCK.n // LOAD) + n
    pointers = x + _offset(m, n, batch, source) * LOAD + tl.arange(0, LOAD)[None, :]
    tile = tl.load(pointers, _within(m, n * LOAD, matrix, BLOCK))

    # Threads hold rows here and columns below, so Triton passes the tile through shared memory.
    tile = tl.trans(tl.reshape(tile, (as_constexpr(BLOCK.m), as_constexpr(BLOCK.n))))
    n, row = lane_grid(as_constexpr(BLOCK.n), BLOCK.m // STORE)
    n, m = tile_n * BLOCK.n + n, tile_m * (OWN_ROWS // STORE) + row
    at = _offset(m, n, batch, target) * STORE
    ok = _within(m * STORE, n, matrix, BLOCK)
    if BLOCK.overlap > 0:  # a sector belongs to the tile in whose own rows it starts
        start = row * STORE - (at & (BLOCK.overlap - 1)).to(tl.int32)
        lowest = tl.where(tile_m == 0, -BLOCK.overlap, 0)
        ok &= (start >= lowest) & (start < tl.where(tile_m == matrix.tiles_m.value - 1, BLOCK.m, OWN_ROWS))
    pointers = y + at + tl.arange(0, STORE)[None, :]
    tl.store(pointers, tl.reshape(tile, pointers.shape), ok)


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
