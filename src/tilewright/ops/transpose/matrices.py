"""Any permutation as a batch of matrix transposes."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.core.axes import Run, by_source, volume
from tilewright.core.integers import ceil_div
from tilewright.ops.transpose.problem import WordTranspose

_MAX_WASTE = 1.04  # tiles may cover this much of a side before it takes in another axis


class MatrixAxes(NamedTuple):
    """The axes that make up a matrix's two sides, and the rest. Each list has its fastest axis first.

    `width` starts with the input's fastest axis, and `height` with the result's.
    """

    height: list[Run]
    width: list[Run]
    batch: list[Run]


def plain_matrix(transpose: WordTranspose) -> MatrixAxes:
    """A matrix with one axis a side. Where both arrays have the same fastest axis, the height is the next."""
    rest = [run for run in transpose.runs if run != transpose.read_run]
    return MatrixAxes(rest[:1], [transpose.read_run], rest[1:])


def extended_matrix(transpose: WordTranspose, tile_height: int, tile_width: int) -> MatrixAxes:
    """A matrix whose sides take in further axes while tiles fit them badly.

    A side takes only the axis that continues it in memory. Any other would cut its rows at tile edges.
    """
    height, width, rest = plain_matrix(transpose)

    def waste(side: list[Run], tile: int) -> float:
        return ceil_div(volume(side), tile) * tile / volume(side)

    def continuation(side: list[Run], array: str) -> Run | None:
        """The axis that starts where the side ends in the "source" or the "target" array."""
        end = getattr(side[-1], array) * side[-1].extent if side else None
        return next((run for run in rest if getattr(run, array) == end), None)

    while True:
        options = [
            (waste(side, tile), side, run)
            for side, tile, array in ((height, tile_height, "target"), (width, tile_width, "source"))
            if waste(side, tile) > _MAX_WASTE and (run := continuation(side, array))
        ]
        if not options:
            return MatrixAxes(height, width, rest)
        _, side, run = max(options, key=lambda option: option[0])
        side.append(run)
        rest.remove(run)


def filled_matrix(transpose: WordTranspose, tile_height: int, tile_width: int) -> MatrixAxes:
    """An extended matrix that fills at least a quarter of a tile. Idle lanes cost more than cut rows."""
    height, width, rest = extended_matrix(transpose, tile_height, tile_width)
    while rest and volume(height) * volume(width) < tile_height * tile_width // 4:
        height.append(rest.pop(0))
    return MatrixAxes(height, width, rest)


def launch_order(runs: list[Run], read: int, written: int) -> list[Run]:
    """The outer axes in an order that lengthens the contiguous reads and the contiguous writes by turns.

    Programs that run at the same time then share DRAM pages in both arrays. `read` and `written` are the
    contiguous words that one program already covers.
    """
    rest = list(runs)
    order = []
    while rest:
        if written <= read:
            taken = min(rest, key=lambda run: abs(run.target))
            written *= taken.extent
        else:
            taken = by_source(rest)[0]
            read *= taken.extent
        order.append(taken)
        rest.remove(taken)
    return order
