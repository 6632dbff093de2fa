"""The Numba kernel of the `scatter` variant."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilewright.backends.cpu.elements import inline, pointer
from tilewright.backends.cpu.runs import next_runs, offsets_at
from tilewright.core.errors import ArgumentError

_FIRST_RUNS = 11


class IndexOutOfRange(ArgumentError):
    def __str__(self) -> str:
        index, places = self.args
        return f"indices holds {index}, and output_size has {places} positions; use -1 to {places - 1}"


@inline
def _offset(numbers: Any, at: int, member: int) -> int:
    return member * numbers[at + 2] if numbers[at] == 1 else offsets_at(numbers, at, member)[0]


def build(word: str, index_name: str) -> Callable[..., None]:
    def unpool_scatter(
        first: int, last: int, numbers: Any, value_address: int, result_address: int, index_address: int
    ) -> None:
        values, result = pointer(value_address, word), pointer(result_address, word)
        indices = pointer(index_address, index_name)
        channels, most_inner, sources, places, flat, vc, vn, rc, rn, kc, kn = numbers[:_FIRST_RUNS]
        result_runs = next_runs(numbers, _FIRST_RUNS)
        index_runs = next_runs(numbers, result_runs)
        for item in range(first, last):
            n, chunk = divmod(item, (channels + most_inner - 1) // most_inner)
            c0, c1 = chunk * most_inner, min(channels, (chunk + 1) * most_inner)
            step = 1 if flat else numbers[result_runs + 2]
            for place in range(places):
                for c in range(c0, c1):
                    result[n * rn + c * rc + place * step] = 0
            for member in range(sources):
                source = n * vn + _offset(numbers, _FIRST_RUNS, member)
                key = n * kn + _offset(numbers, index_runs, member)
                for c in range(c0, c1):
                    place = indices[key + c * kc]
                    if not -1 <= place < places:
                        raise IndexOutOfRange(place, places)
                    if place >= 0:
                        result[n * rn + c * rc + _offset(numbers, result_runs, place)] = values[
                            source + c * vc
                        ]

    return unpool_scatter
