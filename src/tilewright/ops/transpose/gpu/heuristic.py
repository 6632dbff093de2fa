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
_LARGE_BYTES = 32 << 20
_SIDE = 64
_LONG_SIDE = 512


def _kept_last_axis(moves: Moves) -> Instance:
    row, large = moves.runs[0], moves.count * moves.word >= _LARGE_BYTES
    short = len(moves.runs) > 1 and row.source == 1 and row.extent * moves.word < _LONG_ROW_BYTES
    if short and large:
        return Packed(2048) if moves.word > 2 else Packed(1024, 4)
    return Direct(8 if moves.load_vector * moves.word < 8 else 4 if short else 2)


def _packs_better(moves: Moves, packed: Packed, device: Device) -> bool:
    """Whether a short axis spoils a tile's vectors, and a box that holds it whole has full ones."""
    full = VECTOR_BYTES // moves.word

    def is_awkward(extent: int, longest: int) -> bool:
        return extent < longest and extent % min(full, 4) != 0 and extent != 2

    height, width, _ = map(volume, continued_sides(moves, _SIDE, _SIDE))
    reads = is_awkward(moves.read_run.extent, _SIDE) and width < 4 * _SIDE
    writes = is_awkward(moves.runs[0].extent, _SIDE // 4) and height < 4 * _SIDE
    return (reads or writes) and packed.vectors(moves, device) == (full, full)


def _tile(moves: Moves) -> Instance:
    height, width, _ = map(volume, continued_sides(moves, _SIDE, _SIDE))
    if min(height, width) <= _SIDE // 4:
        thin = max(4, next_power_of_two(min(height, width)))
        long = min(4096 if moves.word == 1 or thin > 4 else 2048, 8192 // moves.word) // thin
        return Tile("lds", thin, long) if height < width else Tile("lds", long, thin)
    if height <= _SIDE // 2:
        return Tile("lds", 32, 128 if moves.word == 1 else 64)
    if width <= _SIDE // 2:
        return Tile("lds", 128, 32)
    if height > _SIDE and moves.word > 2:
        return (
            Tile("lds", 32, 64) if moves.store_vector * moves.word < 16 else Tile("lds", _SIDE, _SIDE, 4, 2)
        )
    narrow = max(moves.load_vector, moves.store_vector) * moves.word < 8
    ragged_bytes = moves.word == 1 and moves.store_vector < moves.load_vector == VECTOR_BYTES
    if (narrow and height >= _LONG_SIDE) or (ragged_bytes and 3 * _SIDE <= height < _LONG_SIDE):
        return Tile("lds", 128, 32, 4, 2)  # rows end within sectors, and a tall tile has few such ends
    long = min(height, width) >= _LONG_SIDE and moves.count * moves.word >= _LARGE_BYTES
    if moves.word == 2 and long and moves.load_vector == moves.store_vector == 8:
        return Tile("lds", 128, 128, 4, 2)  # rows of 256 bytes: 0.97 against 0.93
    return Tile("lds", _SIDE, _SIDE, 4, 2)


def choose(problem: TransposeProblem, device: Device) -> Instance:
    if problem.input.size == 0:
        return Direct()
    moves = problem.moves
    if moves.keeps_last_axis:
        return _kept_last_axis(moves)
    if moves.word == 8 and volume(continued_sides(moves, _SIDE, _SIDE).height) <= _SIDE // 2:
        return Direct(4)  # a program then uses all of each sector that it reads, so a tile gains nothing
    # Only splitting gains: a lane's stores of whole pixels would each fill half a sector.
    if (planes := find_planes(moves)) and planes.splits and planes.long.extent >= _SIDE:
        return Thin(lanes=2)
    packed = Packed(4096 if moves.word == 1 else 2048)
    return packed if _packs_better(moves, packed, device) else _tile(moves)
