"""Walk runs of axes inside Numba kernels. `at` is where `flat_numbers` put them among the numbers."""

from typing import Any

import numba

_compiled = numba.njit(error_model="numpy")


@_compiled
def next_runs(numbers: Any, at: int) -> int:
    return at + 1 + 3 * numbers[at]


@_compiled
def offsets_at(numbers: Any, at: int, counter: int) -> tuple[int, int]:
    """The offsets in the input and the output at which a counter stands."""
    source = target = 0
    for run in range(at + 1, next_runs(numbers, at), 3):
        digit = counter % numbers[run]
        source, target = source + digit * numbers[run + 1], target + digit * numbers[run + 2]
        counter //= numbers[run]
    return source, target


@_compiled
def fill_offsets(numbers: Any, at: int, first: int, count: int, table: Any) -> None:
    """table[:, i] = offsets_at(first + i), dividing only where the first run wraps around."""
    extent, source_step, target_step = numbers[at + 1], numbers[at + 2], numbers[at + 3]
    done = 0
    while done < count:
        source, target = offsets_at(numbers, at, first + done)
        length = min(count - done, extent - (first + done) % extent)
        for step in range(length):
            table[0, done + step] = source + step * source_step
            table[1, done + step] = target + step * target_step
        done += length
