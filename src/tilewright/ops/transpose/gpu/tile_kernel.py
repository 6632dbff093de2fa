"""The kernels of the `tile` variant, one for each pipeline. Offsets count vectors."""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import as_constexpr, divide, lane_grid, offset_of, stack, unstack
from tilewright.ops.transpose.gpu.tile import Matrix, Walks


@triton.jit
def _locate(matrix: Matrix) -> tl.tuple:
    """This program's (matrix, tile row, tile column). Programs that share a written sector run together."""
    rest, tile_m = divide(tl.program_id(0).to(matrix.height.dtype), matrix.tiles_m)
    batch, tile_n = divide(rest, matrix.tiles_n)
    return batch, tile_m, tile_n


@triton.jit
def _within(m: tl.tensor, n: tl.tensor, matrix: Matrix, BLOCK: tl.constexpr) -> tl.tensor:
    ok = tl.full((m + n).shape, True, tl.int1)
    if BLOCK.pad_m:
        ok = ok & (m < matrix.height)
    if BLOCK.pad_n:
        ok = ok & (n < matrix.width)
    return ok


@triton.jit
def _offset(m: tl.tensor, n: tl.tensor, batch: tl.tensor, walks: Walks) -> tl.tensor:
    return offset_of(batch, walks.batch) + offset_of(m, walks.m) + offset_of(n, walks.n)


@triton.jit
def transpose_lds(
    x: tl.tensor, y: tl.tensor, source: Walks, target: Walks, matrix: Matrix, BLOCK: tl.constexpr
) -> None:
    LOAD: tl.constexpr = BLOCK.load_vector
    STORE: tl.constexpr = BLOCK.store_vector
    batch, tile_m, tile_n = _locate(matrix)
    m, n = lane_grid(as_constexpr(BLOCK.m), BLOCK.n // LOAD)
    FRESH: tl.constexpr = BLOCK.m - BLOCK.overlap
    m, n = tile_m * FRESH + m, tile_n * (BLOCK.n // LOAD) + n
    pointers = x + _offset(m, n, batch, source) * LOAD + tl.arange(0, LOAD)[None, :]
    tile = tl.load(pointers, _within(m, n * LOAD, matrix, BLOCK))

    # Threads hold rows here and columns below, so Triton passes the tile through shared memory.
    tile = tl.trans(tl.reshape(tile, (as_constexpr(BLOCK.m), as_constexpr(BLOCK.n))))
    n, row = lane_grid(as_constexpr(BLOCK.n), BLOCK.m // STORE)
    n, m = tile_n * BLOCK.n + n, tile_m * (FRESH // STORE) + row
    at, ok = _offset(m, n, batch, target) * STORE, _within(m * STORE, n, matrix, BLOCK)
    if BLOCK.overlap > 0:  # a sector belongs to the tile in whose fresh rows it starts
        start = row * STORE - (at & BLOCK.overlap - 1).to(tl.int32)
        lowest = tl.where(tile_m == 0, -BLOCK.overlap, 0)
        ok &= (start >= lowest) & (start < tl.where(tile_m == matrix.tiles_m.value - 1, BLOCK.m, FRESH))
    pointers = y + at + tl.arange(0, STORE)[None, :]
    tl.store(pointers, tl.reshape(tile, pointers.shape), ok)


@triton.jit
def transpose_universal(
    x: tl.tensor, y: tl.tensor, source: Walks, target: Walks, matrix: Matrix, BLOCK: tl.constexpr
) -> None:
    """Each lane loads STORE rows of LOAD words, and stores them as LOAD rows of STORE words."""
    LOAD: tl.constexpr = BLOCK.load_vector
    STORE: tl.constexpr = BLOCK.store_vector
    DOWN: tl.constexpr = BLOCK.m // STORE
    ACROSS: tl.constexpr = BLOCK.n // LOAD
    batch, tile_m, tile_n = _locate(matrix)
    lane = tl.arange(0, DOWN * ACROSS)[:, None]
    # A warp covers at most 8 patches down, so that both its loads and its stores fill whole sectors.
    STRIP: tl.constexpr = min(DOWN, 8)
    m = tile_m * DOWN + lane // (STRIP * ACROSS) * STRIP + lane % STRIP
    n = tile_n * ACROSS + lane // STRIP % ACROSS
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
