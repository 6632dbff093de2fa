"""The CPU variant: tiles that are read in the input's order and written in the result's."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tilewright.core.axes import by_source, flat_numbers, volume
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import CpuLaunch, Program
from tilewright.ops.transpose.problem import Moves, TransposeProblem
from tilewright.ops.transpose.sides import Sides, continued_sides, plain_sides

_MIN_STREAMED_BYTES = 8 << 20  # a smaller result is likely to be read from the cache
_MIN_STRETCH_BYTES = 512
_THIN = 8  # a side up to this long is regrouped in registers


class Tiles(NamedTuple):
    height: Any
    width: Any
    tile_m: Any
    tile_n: Any


def _walk(moves: Moves, sides: Sides) -> str:
    if moves.keeps_last_axis:
        return "rows"
    down, across = sides.height[0], sides.width[0]
    if across.source == down.target == 1 and len(sides.height) == len(sides.width) == 1:
        if down.extent <= _THIN and across.target == down.extent:
            return f"interleave {down.extent}"
        if across.extent <= _THIN and down.source == across.extent:
            return f"separate {across.extent}"
    return "squares"


@dataclass(frozen=True)
class Blocks(Instance[TransposeProblem]):
    """A task is a tile of about `side` x `side` groups of four bytes."""

    variant = "blocks"
    backend = "cpu"
    pattern = "transpose_blocks_s{side}"
    writes_strided = True

    side: int = knob(64, powers_of_two(512))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(32), cls(256))

    def lower(self, problem: TransposeProblem, device: Device) -> Program:
        moves = problem.moves
        side = max(1, 4 * self.side // moves.word)
        sides = plain_sides(moves) if moves.keeps_last_axis else continued_sides(moves, side, side)
        walk, area = _walk(moves, sides), side * self.side
        height, width, batch = volume(sides.height), volume(sides.width), by_source(sides.batch)
        if walk == "rows" or walk.startswith("separate"):
            tile_n = min(width, area) if walk == "rows" else width
            tile_m = min(height, max(1, area // tile_n))
        else:
            tile_m = min(height, max(side, area // width)) if walk == "squares" else height
            tile_n = min(width, max(side, area // tile_m))
        items = ceil_div(height, tile_m) * ceil_div(width, tile_n) * volume(batch)
        runs = (number for each in (sides.height, sides.width, batch) for number in flat_numbers(each))
        scalars = (*Tiles(height, width, tile_m, tile_n), *runs)
        kernel = "tilewright.ops.transpose.cpu.blocks_kernel:transpose_blocks"
        gathers, stretch = moves.read_run.source != 1, {"squares": tile_m, "rows": tile_n}.get(walk, 0)
        large = problem.input.nbytes >= _MIN_STREAMED_BYTES and stretch * moves.word >= _MIN_STRETCH_BYTES
        scatters = moves.runs[0].target != 1
        constants = (f"int{8 * moves.word}", walk, gathers, scatters, large and not (gathers or scatters))
        return Program(
            (CpuLaunch(kernel, constants, problem.operands.names, scalars, items, 2 * moves.count),)
        )


VARIANTS = (Blocks,)


def choose(problem: TransposeProblem, device: Device) -> Instance:
    return Blocks(256 if problem.input.dtype.itemsize >= 4 else 128)
