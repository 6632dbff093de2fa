"""The kernels of the `footprint` variant. A row of the table has a run's first tap, and then its length."""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import type_named
from tilewright.backends.gpu.lanes import divide
from tilewright.ops.filter.gpu.arguments import FilterNumbers, GpuAxis
from tilewright.ops.filter.gpu.reducer import extended, load_taps, merge, slide, store_windows


@triton.jit
def write_table(table: tl.tensor, start: tl.tensor, numbers: tl.tuple) -> None:
    for i in tl.static_range(len(numbers)):
        tl.store(table + start + i, numbers[i])


@triton.jit
def _load(
    x: tl.tensor,
    row: tl.tensor,
    is_cval: tl.tensor,
    down: GpuAxis,
    numbers: FilterNumbers,
    IS_INSIDE: tl.constexpr,
    REDUCER: tl.constexpr,
) -> tl.tensor:
    if not IS_INSIDE:
        row, is_border = extended(row, down)
        is_cval |= is_border
    return load_taps(x + row * down.source, None, is_cval, numbers, REDUCER)


@triton.jit
def _merge_runs(
    x: tl.tensor,
    numbers: FilterNumbers,
    table: tl.tensor,
    runs: tl.tensor,
    axes: tl.tuple,
    corner: tl.tuple,
    DOWN: tl.constexpr,
    ROWS: tl.constexpr,
    IS_INSIDE: tl.constexpr,
    REDUCER: tl.constexpr,
) -> tl.tuple:
    """The windows of a lane, the first of which starts at `corner`."""
    windows = (tl.full(corner[0].shape, REDUCER.identity, type_named(REDUCER.work)),) * ROWS
    for run in range(runs):
        entry = table + run * (len(axes) + 1)
        offset, is_cval = tl.zeros_like(corner[0]), tl.zeros(corner[0].shape, tl.int1)
        for i in tl.static_range(len(axes)):
            if i != DOWN:
                element, is_border = extended(corner[i] + tl.load(entry + i), axes[i])
                offset += element * axes[i].source
                is_cval |= is_border
        column, top, length = x + offset, corner[DOWN] + tl.load(entry + DOWN), tl.load(entry + len(axes))
        parts = ()
        for i in tl.static_range(ROWS):
            parts = parts + (_load(column, top + i, is_cval, axes[DOWN], numbers, IS_INSIDE, REDUCER),)
        if length > 1:
            # The rows that all the windows share count as one.
            shared = parts[ROWS - 1]
            for row in range(ROWS, length):
                tap = _load(column, top + row, is_cval, axes[DOWN], numbers, IS_INSIDE, REDUCER)
                shared = merge(shared, tap, REDUCER)
            taps = (shared,)
            for i in tl.static_range(1, ROWS):
                tap = _load(column, top + (length - 1 + i), is_cval, axes[DOWN], numbers, IS_INSIDE, REDUCER)
                taps = (parts[ROWS - 1 - i],) + taps + (tap,)
            parts = slide(taps, ROWS, REDUCER)
        merged = ()
        for i in tl.static_range(ROWS):
            merged = merged + (merge(windows[i], parts[i], REDUCER),)
        windows = merged
    return windows


@triton.jit
def filter_footprint(
    x: tl.tensor,
    y: tl.tensor,
    numbers: FilterNumbers,
    table: tl.tensor,
    runs: tl.tensor,
    axes: tl.tuple,
    counts: tl.tuple,
    DOWN: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    REDUCER: tl.constexpr,
) -> None:
    rest = tl.program_id(0).to(runs.dtype) * LANES + tl.arange(0, LANES)
    corner = ()
    for i in tl.static_range(len(axes)):
        rest, position = divide(rest, counts[i])
        if i == DOWN:
            position *= ROWS
        y += position * axes[i].target
        corner = corner + (position - axes[i].left,)
    down, top = axes[DOWN], corner[DOWN]
    # Most programs read no border above or below, and skip its arithmetic.
    if tl.min(((top >= 0) & (top + down.size + (ROWS - 1) <= down.extent)).to(tl.int32)) != 0:
        windows = _merge_runs(x, numbers, table, runs, axes, corner, DOWN, ROWS, True, REDUCER)
    else:
        windows = _merge_runs(x, numbers, table, runs, axes, corner, DOWN, ROWS, False, REDUCER)
    for i in tl.static_range(ROWS):
        exists = (rest == 0) & (top + down.left + i < down.extent)
        store_windows(y + i * down.target, exists, windows[i], numbers, REDUCER)
