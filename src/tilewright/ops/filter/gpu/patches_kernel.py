"""The kernel for short windows along a row, and for windows down one more axis.

A lane computes a patch in registers. It slides the window along each row that it needs, and then down the
rows. Neighbours share their loads through the cache, so there is no shared memory and no barrier.

Triton's compile time grows with the cube of an unrolled kernel's size. So one load fetches many rows, as a
block of [rows x loads x lanes, vector], and one store writes the patch.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import type_named
from tilewright.backends.gpu.lanes import divide, log2, offset_of, stack, unstack
from tilewright.backends.gpu.prefetch_kernel import prefetch_l2
from tilewright.core.program import Divider
from tilewright.ops.filter.gpu.arguments import FilterNumbers
from tilewright.ops.filter.gpu.patches import PatchGeometry, PatchGrid
from tilewright.ops.filter.gpu.reducer import extended, load_taps, merge, slide, store_windows


@triton.jit
def _block_grid(tile: tl.tuple, ROWS: tl.constexpr, VECTORS: tl.constexpr, PATCH: tl.constexpr) -> tl.tuple:
    """For each entry of a block: its row and its vector in the patch, and the patch's top row and place."""
    LANES: tl.constexpr = PATCH.lanes
    entry = tl.arange(0, ROWS * VECTORS * LANES)[:, None]
    lane = entry % LANES
    top = (tile[0] * (LANES // PATCH.across) + lane // PATCH.across) * PATCH.rows
    place = tile[1] * PATCH.across + lane % PATCH.across
    return entry // (VECTORS * LANES), entry // LANES % VECTORS, top, place


@triton.jit
def _first_column(place: tl.tensor, geometry: PatchGeometry, PATCH: tl.constexpr) -> tl.tensor:
    """The rim's patches skip the interior. The interior's are clamped to it, so that all loads are valid."""
    first, end = geometry.first * PATCH.unit, geometry.end * PATCH.unit
    column = place * PATCH.columns
    if PATCH.is_rim:
        column += tl.where(column < first, 0, end - first)
    else:
        column = tl.minimum(tl.maximum(place, geometry.first), geometry.end - 1) * PATCH.columns
    return column


@triton.jit
def _filter_rows(
    x: tl.tensor,
    tile: tl.tuple,
    start: tl.tensor,
    geometry: PatchGeometry,
    numbers: FilterNumbers,
    ROWS: tl.constexpr,
    PATCH: tl.constexpr,
    REDUCER: tl.constexpr,
) -> tl.tuple:
    """The windows along ROWS rows from `start` on, as a block of [lanes, columns] for each row.

    The rows that all of a patch's windows share count as one: only the first of them is among these.
    """
    LANES: tl.constexpr = PATCH.lanes
    COLUMNS: tl.constexpr = PATCH.columns
    CHANNELS: tl.constexpr = PATCH.channels
    VECTOR: tl.constexpr = PATCH.vector
    SPAN: tl.constexpr = PATCH.span
    WIDTH: tl.constexpr = PATCH.width
    BLOCK_ROWS: tl.constexpr = 1 << log2(2 * ROWS - 1)
    BLOCK_LOADS: tl.constexpr = 1 << log2(2 * PATCH.loads - 1)
    line, down = geometry.line, geometry.down

    row, load, top, place = _block_grid(tile, BLOCK_ROWS, BLOCK_LOADS, PATCH)
    skipped_rows = tl.where(row < PATCH.rows, 0, down.size - PATCH.height)
    element, is_cval = extended(top - down.left + start + row + skipped_rows, down)
    column = _first_column(place, geometry, PATCH) + load * VECTOR
    if PATCH.is_rim:
        pixel, is_border = extended(column // CHANNELS - PATCH.left, line)
        is_cval |= is_border
        offsets = pixel * line.source + column % CHANNELS
    else:
        offsets = column - (PATCH.left * CHANNELS + PATCH.skipped) + tl.arange(0, VECTOR)[None, :]
    pointers = x + element * down.source * PATCH.stride_unit + offsets
    block = load_taps(pointers, (row < ROWS) & (load < PATCH.loads), is_cval, numbers, REDUCER)
    block = tl.permute(tl.reshape(block, (BLOCK_ROWS, BLOCK_LOADS, LANES, VECTOR)), (0, 2, 1, 3))
    taps = unstack(tl.reshape(block, (BLOCK_ROWS * LANES, BLOCK_LOADS * VECTOR)), BLOCK_LOADS * VECTOR)

    by_channel = ()
    for channel in tl.static_range(min(CHANNELS, COLUMNS)):
        own = ()
        for i in tl.static_range(channel, SPAN, CHANNELS):
            own = own + (taps[PATCH.skipped + i],)
        by_channel = by_channel + (slide(own, WIDTH, REDUCER),)
    columns = ()
    for i in tl.static_range(COLUMNS):
        columns = columns + (by_channel[i % CHANNELS][i // CHANNELS],)
    block = tl.permute(tl.reshape(stack(columns), (BLOCK_ROWS, LANES, COLUMNS)), (1, 2, 0))
    return unstack(tl.reshape(block, (LANES, COLUMNS * BLOCK_ROWS)), BLOCK_ROWS)


@triton.jit
def _slide_down(
    x: tl.tensor,
    tile: tl.tuple,
    geometry: PatchGeometry,
    numbers: FilterNumbers,
    PATCH: tl.constexpr,
    REDUCER: tl.constexpr,
) -> tl.tuple:
    """The windows of an inner patch, row by row."""
    ROWS: tl.constexpr = PATCH.rows
    HEIGHT: tl.constexpr = PATCH.height
    rows = _filter_rows(x, tile, 0, geometry, numbers, ROWS + HEIGHT - 1, PATCH, REDUCER)
    shared = rows[ROWS - 1]
    if PATCH.loops:
        for row in range(ROWS, geometry.down.size):
            shared = merge(
                shared, _filter_rows(x, tile, row, geometry, numbers, 1, PATCH, REDUCER)[0], REDUCER
            )
    taps = ()
    for i in tl.static_range(ROWS + HEIGHT - 1):
        taps = taps + (shared if i == ROWS - 1 else rows[i],)
    return slide(taps, HEIGHT, REDUCER)


@triton.jit
def _loop_down(
    x: tl.tensor,
    tile: tl.tuple,
    geometry: PatchGeometry,
    numbers: FilterNumbers,
    PATCH: tl.constexpr,
    REDUCER: tl.constexpr,
) -> tl.tuple:
    """The windows of a patch of the rim, with less code: each row joins the windows that hold it."""
    ROWS: tl.constexpr = PATCH.rows
    LANES: tl.constexpr = PATCH.lanes
    COLUMNS: tl.constexpr = PATCH.columns
    size = geometry.down.size
    windows = (tl.full((LANES, COLUMNS), REDUCER.identity, type_named(REDUCER.work)),) * ROWS
    for row in range(size + (ROWS - 1)):
        taps = _filter_rows(x, tile, row, geometry, numbers, 1, PATCH, REDUCER)[0]
        merged = ()
        for i in tl.static_range(ROWS):
            holds = (row >= i) & (row < size + i)
            merged = merged + (tl.where(holds, merge(windows[i], taps, REDUCER), windows[i]),)
        windows = merged
    return windows


@triton.jit
def _filter_patch(
    x: tl.tensor,
    y: tl.tensor,
    numbers: FilterNumbers,
    geometry: PatchGeometry,
    across: Divider,
    image: tl.tensor,
    program: tl.tensor,
    PATCH: tl.constexpr,
    REDUCER: tl.constexpr,
) -> None:
    ROWS: tl.constexpr = PATCH.rows
    LANES: tl.constexpr = PATCH.lanes
    VECTOR: tl.constexpr = PATCH.vector
    VECTORS: tl.constexpr = PATCH.columns // VECTOR
    tile = divide(program, across)
    x += offset_of(image, geometry.batch.source) * PATCH.stride_unit
    y += offset_of(image, geometry.batch.target) * PATCH.stride_unit
    if PATCH.is_rim:
        windows = _loop_down(x, tile, geometry, numbers, PATCH, REDUCER)
    else:
        windows = _slide_down(x, tile, geometry, numbers, PATCH, REDUCER)
    block = tl.permute(tl.reshape(stack(windows), (LANES, VECTORS, VECTOR, ROWS)), (3, 1, 0, 2))
    block = tl.reshape(block, (ROWS * VECTORS * LANES, VECTOR))

    row, store, top, place = _block_grid(tile, ROWS, VECTORS, PATCH)
    column = _first_column(place, geometry, PATCH) + store * VECTOR
    if PATCH.is_rim:
        exists = column // PATCH.channels < geometry.line.extent
        offsets = column // PATCH.channels * geometry.line.target + column % PATCH.channels
    else:
        exists = (place >= geometry.first) & (place < geometry.end)
        offsets = column + tl.arange(0, VECTOR)[None, :]
    pointers = y + (top + row) * geometry.down.target * PATCH.stride_unit + offsets
    store_windows(pointers, exists & (top + row < geometry.down.extent), block, numbers, REDUCER)


@triton.jit
def filter_patches(
    x: tl.tensor,
    y: tl.tensor,
    numbers: FilterNumbers,
    geometry: PatchGeometry,
    programs: PatchGrid,
    prefetch: tl.tuple,
    RIM: tl.constexpr,
    INNER: tl.constexpr,
    REDUCER: tl.constexpr,
) -> None:
    """An image's rim is the slowest, so it starts first. Its interior follows while the rows are cached."""
    prefetch_l2(x, prefetch)
    image, program = divide(tl.program_id(0).to(programs.rim.dtype), programs.image)
    if program < programs.rim:
        if RIM is not None:
            _filter_patch(x, y, numbers, geometry, programs.rim_across, image, program, RIM, REDUCER)
    elif INNER is not None:
        _filter_patch(
            x, y, numbers, geometry, programs.inner_across, image, program - programs.rim, INNER, REDUCER
        )
