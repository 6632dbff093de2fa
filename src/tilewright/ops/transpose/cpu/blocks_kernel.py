"""The Numba kernel of the `blocks` variant."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.backends.cpu.elements import pointer
from tilewright.backends.cpu.runs import fill_offsets, next_runs, offsets_at


def build(word: str) -> Callable[..., None]:
    def transpose_blocks(first: int, last: int, numbers: Any, x_address: int, y_address: int) -> None:
        x, y = pointer(x_address, word), pointer(y_address, word)
        height, width, tile_m, tile_n = numbers[0], numbers[1], numbers[2], numbers[3]
        by_rows, keeps_last_axis, m_runs = numbers[4], numbers[5], 6
        n_runs = next_runs(numbers, m_runs)
        batch_runs = next_runs(numbers, n_runs)
        rows, columns = np.empty((2, tile_m), np.int64), np.empty((2, tile_n), np.int64)
        tiles_m, tiles_n = (height + tile_m - 1) // tile_m, (width + tile_n - 1) // tile_n
        for item in range(first, last):
            rest, m0 = item // tiles_m, item % tiles_m * tile_m
            source, target = offsets_at(numbers, batch_runs, rest // tiles_n)
            n0 = rest % tiles_n * tile_n
            down, across = min(tile_m, height - m0), min(tile_n, width - n0)
            fill_offsets(numbers, m_runs, m0, down, rows)
            if by_rows:
                for m in range(down):
                    read, written = source + rows[0, m] + n0, target + rows[1, m] + n0
                    for n in range(across):
                        y[written + n] = x[read + n]
                continue
            fill_offsets(numbers, n_runs, n0, across, columns)
            # The inner loop follows the result, unless that would make it very short.
            inner, outer, inner_count, outer_count = rows, columns, down, across
            if keeps_last_axis or down < 8:
                inner, outer, inner_count, outer_count = columns, rows, across, down
            for slow in range(outer_count):
                read, written = source + outer[0, slow], target + outer[1, slow]
                for fast in range(np.uint64(inner_count)):
                    y[written + inner[1, fast]] = x[read + inner[0, fast]]

    return transpose_blocks
