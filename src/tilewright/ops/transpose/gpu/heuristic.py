"""The instance for a plain call: a pure function of the problem and the device.

Figures in the comments are shares of copy on an H100.
"""

from __future__ import annotations

from tilewright.core.axes import volume
from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.integers import next_power_of_two
from tilewright.core.views import VECTOR_BYTES
from tilewright.ops.transpose.gpu.direct import Direct
from tilewright.ops.transpose.gpu.packed import Packed
from tilewright.ops.transpose.gpu.thin import Thin, find_planes
from tilewright.ops.transpose.gpu.tile import Tile
from tilewright.ops.transpose.problem import Moves, TransposeProblem
from tilewright.ops.transpose.sides import continued_sides

VARIANTS = (Tile, Direct, Thin, Packed)

_LONG_ROW_BYTES = 1024  # shorter rows gain from being read in groups (0.96 against 0.93)
_SIDE = 64
_LONG_SIDE = 512


def _kept_last_axis(moves: Moves) -> Instance:
    row = moves.runs[0]
    if len(moves.runs) == 1 or row.source != 1 or row.extent * moves.word >= _LONG_ROW_BYTES:
        return Direct(2 if moves.load_vector * moves.word >= 8 else 8)
    return Packed(2048) if moves.word > 2 else Packed(4096, 4, 8)


def _packs_better(moves: Moves, packed: Packed, device: Device) -> bool:
    """Whether a short axis spoils a tile's vectors, and a box that holds it whole has full ones."""
    full = VECTOR_BYTES // moves.word

    def is_awkward(extent: int, longest: int) -> bool:
        return extent < longest and extent % min(full, 4) != 0 and extent != 2

    awkward = is_awkward(moves.read_run.extent, _SIDE) or is_awkward(moves.runs[0].extent, _SIDE // 2)
    return awkward and packed.vectors(moves, device) == (full, full)


def _tile(moves: Moves) -> Instance:
    height, width, _ = map(volume, continued_sides(moves, _SIDE, _SIDE))
    if min(height, width) <= _SIDE // 4:
        thin = max(4, next_power_of_two(min(height, width)))
        long = (4096 if moves.word == 1 or thin > 4 else 2048) // thin
        return Tile("lds", thin, long) if height < width else Tile("lds", long, thin)
    if moves.store_vector * moves.word < 8 and height > _SIDE:
        # Each row of a tile then starts and ends in a sector that another program also writes.
        return {1: Tile("lds", 128, 128, 4, 2), 2: Tile("lds", 64, 64)}.get(
            moves.word, Tile("lds", 128, 64, 4, 2)
        )
    if moves.word == 2 and min(height, width) >= _LONG_SIDE and moves.load_vector == moves.store_vector == 8:
        return Tile("lds", 128, 128, 4, 2)  # rows of 256 bytes: 0.97 against 0.93
    return Tile("lds", _SIDE, _SIDE, 4, 2)


def choose(problem: TransposeProblem, device: Device) -> Instance:
    if problem.input.size == 0:
        return Direct()
    moves = problem.moves
    if moves.keeps_last_axis:
        return _kept_last_axis(moves)
    # Only splitting gains: a lane's stores of whole pixels would each fill half a sector.
    if (planes := find_planes(moves)) and planes.splits and planes.long.extent >= _SIDE:
        return Thin(lanes=2)
    packed = Packed(4096 if moves.word == 1 else 2048)
    return packed if _packs_better(moves, packed, device) else _tile(moves)
