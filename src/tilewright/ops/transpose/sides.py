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


def continued_sides(moves: Moves, tile_height: int, tile_width: int) -> Sides:
    """Sides that take in further axes while tiles fit them badly.

    A side takes only the axis that continues it in memory. Any other would cut its rows at tile edges.
    """
    height, width, rest = plain_sides(moves)

    def waste(side: list[Run], tile: int) -> float:
        return ceil_div(volume(side), tile) * tile / volume(side)

    def continuation(side: list[Run], array: str) -> Run | None:
        end = getattr(side[-1], array) * side[-1].extent if side else None
        return next((run for run in rest if getattr(run, array) == end), None)

    while True:
        options = [
            (waste(side, tile), side, run)
            for side, tile, array in ((height, tile_height, "target"), (width, tile_width, "source"))
            if waste(side, tile) > _TOLERATED_WASTE and (run := continuation(side, array))
        ]
        if not options:
            break
        _, side, run = max(options, key=lambda option: option[0])
        side.append(run)
        rest.remove(run)
    return Sides(height, width, rest)


def filled_sides(moves: Moves, tile_height: int, tile_width: int) -> Sides:
    """Where both sides are still short, idle lanes cost more than cut rows."""
    height, width, rest = continued_sides(moves, tile_height, tile_width)
    while rest and volume(height) * volume(width) < tile_height * tile_width // 4:
        height.append(rest.pop(0))
    return Sides(height, width, rest)


def interleaved(runs: list[Run], read: int, written: int) -> list[Run]:
    """An order for outer axes that lengthens the stretches read and written by turns.

    Programs that run at the same time then share DRAM pages on both sides. `read` and `written` are
    the words that one step already covers.
    """
    rest, order = list(runs), []
    while rest:
        taken = min(rest, key=lambda run: abs(run.target)) if written <= read else by_source(rest)[0]
        read, written = (read, written * taken.extent) if written <= read else (read * taken.extent, written)
        order.append(taken)
        rest.remove(taken)
    return order
