"""The GPU instance for a plain transpose: a pure function of the problem and the device.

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
from tilewright.ops.transpose.matrices import extended_matrix
from tilewright.ops.transpose.problem import TransposeProblem, WordTranspose

VARIANTS = (Tile, Direct, Thin, Packed)

_LONG_ROW_BYTES = 1024  # shorter rows gain from being read in groups (0.96 against 0.93)
_LARGE_BYTES = 32 << 20
_TILE_SIDE = 64
_LONG_SIDE = 512


def _kept_last_axis(transpose: WordTranspose) -> Instance:
    row = transpose.write_run
    is_large = transpose.count * transpose.word >= _LARGE_BYTES
    has_short_rows = (
        len(transpose.runs) > 1 and row.source == 1 and row.extent * transpose.word < _LONG_ROW_BYTES
    )
    if has_short_rows and is_large:
        if transpose.word == 8:
            return Direct(2)
        return Packed(2048) if transpose.word > 2 else Packed(1024, 4)
    if transpose.load_vector * transpose.word < 8:
        return Direct(8)
    return Direct(4 if has_short_rows else 2)


def _packs_better(transpose: WordTranspose, packed: Packed, device: Device) -> bool:
    """Whether a short axis spoils a tile's vectors, and a box that holds it whole has full ones."""
    full = VECTOR_BYTES // transpose.word

    def is_awkward(extent: int, max_extent: int) -> bool:
        return extent < max_extent and extent % min(full, 4) != 0 and extent != 2

    height, width, _ = map(volume, extended_matrix(transpose, _TILE_SIDE, _TILE_SIDE))
    spoils_loads = is_awkward(transpose.read_run.extent, _TILE_SIDE) and width < 4 * _TILE_SIDE
    spoils_stores = is_awkward(transpose.write_run.extent, _TILE_SIDE // 4) and height < 4 * _TILE_SIDE
    return (spoils_loads or spoils_stores) and packed.vectors(transpose, device) == (full, full)


def _tile(transpose: WordTranspose) -> Instance:
    height, width, _ = map(volume, extended_matrix(transpose, _TILE_SIDE, _TILE_SIDE))
    if min(height, width) <= _TILE_SIDE // 4:
        thin = max(4, next_power_of_two(min(height, width)))
        long = min(4096 if transpose.word == 1 or thin > 4 else 2048, 8192 // transpose.word) // thin
        return Tile("lds", thin, long) if height < width else Tile("lds", long, thin)
    if height <= _TILE_SIDE // 2:
        return Tile("lds", 32, 128 if transpose.word == 1 else 64)
    if width <= _TILE_SIDE // 2:
        return Tile("lds", 128, 32)
    if height > _TILE_SIDE and transpose.word > 2:
        return (
            Tile("lds", 32, 64)
            if transpose.store_vector * transpose.word < 16
            else Tile("lds", _TILE_SIDE, _TILE_SIDE, 4, 2)
        )
    has_small_loads = transpose.load_vector * transpose.word < (4 if transpose.word == 2 else 8)
    has_small_vectors = has_small_loads and transpose.store_vector * transpose.word < 8
    ragged_bytes = transpose.word == 1 and transpose.store_vector < transpose.load_vector == VECTOR_BYTES
    if (has_small_vectors and height >= _LONG_SIDE) or (
        ragged_bytes and 3 * _TILE_SIDE <= height < _LONG_SIDE
    ):
        return Tile("lds", 128, 32, 4, 2)  # rows end within sectors, and a tall tile has few such ends
    is_large = min(height, width) >= _LONG_SIDE and transpose.count * transpose.word >= _LARGE_BYTES
    if transpose.word == 2 and is_large and transpose.load_vector == transpose.store_vector == 8:
        return Tile("lds", 128, 128, 4, 2)  # rows of 256 bytes: 0.97 against 0.93
    if transpose.word == 1 and width >= _LONG_SIDE and transpose.load_vector == transpose.store_vector == 16:
        return Tile("lds", _TILE_SIDE, 128, 4, 2)  # whole cache lines
    if transpose.word == 2 and _TILE_SIDE < height <= 128 and transpose.store_vector < transpose.load_vector:
        return Tile("lds", 128, _TILE_SIDE, 4, 2)  # one tile spans the odd rows of the result
    return Tile("lds", _TILE_SIDE, _TILE_SIDE, 4, 2)


def choose(problem: TransposeProblem, device: Device) -> Instance:
    """The GPU instance for a plain call."""
    if problem.input.size == 0:
        return Direct()
    transpose = problem.in_words
    if transpose.keeps_last_axis:
        return _kept_last_axis(transpose)
    if (
        transpose.word == 8
        and volume(extended_matrix(transpose, _TILE_SIDE, _TILE_SIDE).height) <= _TILE_SIDE // 2
    ):
        return Direct(4)  # a program then uses all of each sector that it reads, so a tile gains nothing
    # Only splitting gains: a lane's stores of whole pixels would each fill half a sector.
    if (planes := find_planes(transpose)) and planes.splits and planes.long.extent >= _TILE_SIDE:
        return Thin(lanes=2)
    packed = Packed(max(1024, 4096 // transpose.word))
    return packed if _packs_better(transpose, packed, device) else _tile(transpose)
