"""The kernels of the `columns` variant. A tile is UNROLL blocks of [ROWS, COLUMNS], one below the other."""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import divide, relayout
from tilewright.ops.norm.gpu.arguments import ColumnMap, NormNumbers, NormPointers
from tilewright.ops.norm.gpu.columns import ColumnTiles
from tilewright.ops.norm.gpu.finish_kernel import store_partials
from tilewright.ops.norm.gpu.formulas import (
    gradient_terms,
    load_averages,
    load_coefficients,
    load_data,
    program_number,
    save_running_statistics,
    store_result,
    to_work,
)
from tilewright.ops.norm.gpu.moments import merge_rows, recentre, sum_rows, zeros
from tilewright.ops.norm.gpu.partials import PartialsShape


@triton.jit
def _locate(program: tl.tensor, tiles: ColumnTiles, COLUMNS: tl.constexpr) -> tl.tuple:
    """A program's batch, its place down the rows, and its [1, COLUMNS] columns."""
    rest, across = divide(program, tiles.across)
    batch, down = divide(rest, tiles.down)
    return batch, down, across * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def _owners(
    column: tl.tensor,
    batch_start: tl.tensor,
    column_map: ColumnMap,
    COLUMN_IS_CHANNEL: tl.constexpr,
    NORM: tl.constexpr,
) -> tl.tuple:
    """The columns' cohorts and channels. Without a division, Triton loads their parameters as vectors."""
    if COLUMN_IS_CHANNEL:
        channel = column
    else:
        channel = divide(column, column_map.channel)[0]
    if NORM.is_batch_norm:
        cohort = channel
    else:
        cohort = divide(batch_start + column, column_map.cohort)[0]
    return cohort, channel


@triton.jit
def _block(
    tiles: ColumnTiles,
    batch: tl.tensor,
    first_row: tl.tensor,
    column: tl.tensor,
    ROWS: tl.constexpr,
    VECTOR: tl.constexpr,
) -> tl.tuple:
    """A block's offsets and mask, and the mask of its rows alone."""
    row = first_row + tl.arange(0, ROWS)[:, None]
    columns = tiles.row_vectors * VECTOR
    row_exists = row < tiles.rows
    return (batch * tiles.rows + row) * columns + column, row_exists & (column < columns), row_exists


@triton.jit
def sum_columns(
    at: NormPointers,
    numbers: NormNumbers,
    tiles: ColumnTiles,
    column_map: ColumnMap,
    partials: PartialsShape,
    RELAYOUT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    VECTOR: tl.constexpr,
    UNROLL: tl.constexpr,
    COLUMN_IS_CHANNEL: tl.constexpr,
    NORM: tl.constexpr,
) -> None:
    """The splits take the tiles in turn, so all move through memory together and its end stays cached."""
    batch, split, column = _locate(program_number(numbers), tiles, COLUMNS)
    columns = tiles.row_vectors * VECTOR
    exists = column < columns
    if NORM.is_backward:
        cohort, channel = _owners(column, batch * columns, column_map, COLUMN_IS_CHANNEL, NORM)
        coefficients = load_coefficients(at, numbers, cohort, channel, exists, NORM)
    count = zeros(ROWS, 1, NORM)
    pivot = zeros(ROWS, COLUMNS, NORM)
    plain = zeros(ROWS, COLUMNS, NORM)
    product = zeros(ROWS, COLUMNS, NORM)
    for first in range(split * (UNROLL * ROWS), tiles.rows, partials.splits * (UNROLL * ROWS)):
        loaded = ()
        rows_exist = ()
        for i in tl.static_range(UNROLL):
            offsets, mask, row_exists = _block(tiles, batch, first + i * ROWS, column, ROWS, VECTOR)
            loaded = loaded + (load_data(at, offsets, mask, False, NORM),)
            rows_exist = rows_exist + (row_exists,)
        if NORM.is_backward:
            for i in tl.static_range(UNROLL):
                dz, centred = gradient_terms(loaded[i], coefficients, NORM)
                plain += dz
                product += dz * centred
        else:
            for i in tl.static_range(UNROLL):
                x = to_work(loaded[i][0], NORM)
                if i == 0:
                    pivot = tl.where(count == 0, x, pivot)
                centred = tl.where(rows_exist[i], x - pivot, 0.0)
                count += rows_exist[i].to(count.dtype)
                plain += centred
                product += centred * centred
            count, pivot, plain, product = recentre((count, pivot, plain, product))

    if NORM.is_backward:
        fields = (plain, product * coefficients[1])
    else:
        fields = (tl.broadcast_to(count, (ROWS, COLUMNS)), pivot, plain, product)
    if RELAYOUT:
        fields = relayout(fields)
    if NORM.is_backward:
        totals = sum_rows(fields[0], fields[1])
    else:
        totals = merge_rows(fields)
    store_partials(at, partials, split, batch * columns + column, exists, totals)


@triton.jit
def apply_columns(
    at: NormPointers,
    numbers: NormNumbers,
    tiles: ColumnTiles,
    column_map: ColumnMap,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    VECTOR: tl.constexpr,
    UNROLL: tl.constexpr,
    COLUMN_IS_CHANNEL: tl.constexpr,
    NORM: tl.constexpr,
) -> None:
    """The elementwise pass. It starts at the end of memory, which the kernel before it left in the cache."""
    batch, down, column = _locate(tl.num_programs(0) - 1 - program_number(numbers), tiles, COLUMNS)
    blocks = ()
    loaded = ()
    for i in tl.static_range(UNROLL):
        block = _block(tiles, batch, (down * UNROLL + i) * ROWS, column, ROWS, VECTOR)
        blocks = blocks + (block,)
        loaded = loaded + (load_data(at, block[0], block[1], NORM.training, NORM),)
    columns = tiles.row_vectors * VECTOR
    cohort, channel = _owners(column, batch * columns, column_map, COLUMN_IS_CHANNEL, NORM)
    coefficients = load_coefficients(at, numbers, cohort, channel, column < columns, NORM)
    averages = load_averages(at, numbers, cohort, column < columns, NORM)
    for i in tl.static_range(UNROLL):
        store_result(at, blocks[i][0], blocks[i][1], loaded[i], coefficients, averages, NORM)
    save_running_statistics(at, numbers, NORM)
