"""Any permutation as a batch of matrix transposes."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.core.axes import Run, by_source, volume
from tilewright.core.integers import ceil_div
from tilewright.ops.transpose.problem import Moves

_TOLERATED_WASTE = 1.04  # tiles may cover this much of a side before it takes in another axis


class Sides(NamedTuple):
    """`width` starts with the input's fastest axis, and `height` with the result's. All are fastest first."""

    height: list[Run]
    width: list[Run]
    batch: list[Run]


def plain_sides(moves: Moves) -> Sides:
    """One axis a side. Where both arrays have the same fastest axis, the height is the next one."""
    rest = [run for run in moves.runs if run != moves.read_run]
    return Sides(rest[:1], [moves.read_run], rest[1:])


def filled_sides(moves: Moves, tile_height: int, tile_width: int) -> Sides:
    """Sides that take in further axes while tiles fit them badly."""
    height, width, rest = plain_sides(moves)

    def waste(side: list[Run], tile: int) -> float:
        return ceil_div(volume(side), tile) * tile / volume(side)

    while rest and max(waste(height, tile_height), waste(width, tile_width)) > _TOLERATED_WASTE:
        # A side prefers the axis that continues it in memory, and leaves the other side's alone.
        next_read = by_source(rest)[0]
        continues_height = bool(height) and rest[0].target == height[-1].target * height[-1].extent
        continues_width = next_read.source == width[-1].source * width[-1].extent
        needs = [
            (waste(side, tile) > _TOLERATED_WASTE, continues, waste(side, tile))
            for side, tile, continues in ((height, tile_height, continues_height), (width, tile_width, continues_width))
        ]
        side, taken = (height, rest[0]) if needs[0] > needs[1] else (width, next_read)
        side.append(taken)
        rest.remove(taken)
    return Sides(height, width, rest)


def interleaved(runs: list[Run], read: int, written: int) -> list[Run]:
    """An order for outer axes that lengthens the stretches read and written by turns.

    Programs that run at the same time then share DRAM pages on both sides. `read` and `written` are
    the words that one step already covers.
    """
    rest, order = list(runs), []
    while rest:
        taken = min(rest, key=lambda run: run.target) if written <= read else by_source(rest)[0]
        read, written = (read, written * taken.extent) if written <= read else (read * taken.extent, written)
        order.append(taken)
        rest.remove(taken)
    return order
