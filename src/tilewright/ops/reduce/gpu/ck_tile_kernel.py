"""The kernel of CK's reduce tile. It is the split variant's, with CK's assignment of rows to threads."""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import divide, offset_of
from tilewright.ops.reduce.gpu.arguments import Epilogue
from tilewright.ops.reduce.gpu.epilogue import finish_split
from tilewright.ops.reduce.gpu.parts import merge_along
from tilewright.ops.reduce.gpu.strategies import Extents, IndexMaps
from tilewright.ops.reduce.gpu.strategies_kernel import reduce_own_terms


@triton.jit
def _row_of(warp_row: tl.tensor, thread: tl.tensor, THREADS: tl.constexpr) -> tl.tensor:
    """A row within the tile. `warp_row` counts the warps along M, and then the rows that each thread owns."""
    warp = warp_row % THREADS.warps_m
    owned = warp_row // THREADS.warps_m
    ROWS_PER_WARP_TILE: tl.constexpr = THREADS.warp_rows // THREADS.threads_m  # of one thread
    warp_tile = (owned // ROWS_PER_WARP_TILE) * THREADS.warps_m + warp
    within = owned % ROWS_PER_WARP_TILE
    thread_tile = (within // THREADS.thread_rows) * THREADS.threads_m + thread
    return warp_tile * THREADS.warp_rows + thread_tile * THREADS.thread_rows + within % THREADS.thread_rows


@triton.jit
def reduce_ck_tile(
    x: tl.tensor,
    parts: tl.tuple,
    epilogue: Epilogue,
    maps: IndexMaps,
    extents: Extents,
    REDUCTION: tl.constexpr,
    TILE: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    """Reduce one split of the terms of one tile's rows."""
    split, group = divide(tl.program_id(0).to(extents.terms.dtype), extents.groups)
    WARP_ROWS: tl.constexpr = TILE.outputs // THREADS.threads_m
    WARPS_N: tl.constexpr = THREADS.warps_n
    THREADS_M: tl.constexpr = THREADS.threads_m
    THREADS_N: tl.constexpr = THREADS.threads_n

    # Triton deals lanes to threads in order, so the lanes are [WARP_ROWS, WARPS_N, THREADS_M, THREADS_N].
    lane = tl.arange(0, WARP_ROWS * WARPS_N * THREADS_M * THREADS_N)[:, None]
    thread_n = lane % THREADS_N
    thread_m = (lane // THREADS_N) % THREADS_M
    warp = lane // (THREADS_N * THREADS_M)
    term = ((warp % WARPS_N) * THREADS_N + thread_n).to(group.dtype)
    output = group * TILE.outputs + _row_of(warp // WARPS_N, thread_m, THREADS)
    total = reduce_own_terms(x, output, term, split, maps, extents, REDUCTION, TILE)

    # Merge the threads of a warp that share a row, and then the warps.
    by_thread = ()
    for field in tl.static_range(len(total)):
        by_thread = by_thread + (tl.reshape(total[field], (WARP_ROWS, WARPS_N, THREADS_M, THREADS_N)),)
    merged = merge_along(merge_along(by_thread, 3, REDUCTION), 1, REDUCTION)
    warp_rows = tl.arange(0, WARP_ROWS)[:, None, None, None]
    threads = tl.arange(0, THREADS_M)[None, None, :, None]
    row = group * TILE.outputs + _row_of(warp_rows, threads, THREADS)
    mask = row < extents.outputs
    at = offset_of(row, maps.target)
    finish_split(merged, at, mask, epilogue, parts, split * extents.outputs + row, extents.splits, REDUCTION)
