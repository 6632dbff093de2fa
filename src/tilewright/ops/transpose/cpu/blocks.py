"""The CPU variant: matrix tiles that fit the L1 cache."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.core.axes import flat_numbers, volume
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import CpuLaunch, Program
from tilewright.ops.transpose.problem import WORDS, TransposeProblem
from tilewright.ops.transpose.sides import filled_sides, plain_sides

_LEAST_ROW_BYTES = 64  # a kept last axis this long is copied row by row


@dataclass(frozen=True)
class Blocks(Instance):
    """A task is a tile of about `side` x `side` words."""

    variant = "blocks"
    backend = "cpu"
    pattern = "transpose_blocks_s{side}"

    side: int = knob(64, powers_of_two(512))

    def lower(self, problem: TransposeProblem, device: Device) -> Program:
        moves, area = problem.moves, self.side**2
        first = moves.runs[0]
        by_rows = first.source == 1 and (
            first.extent * moves.word >= _LEAST_ROW_BYTES or len(moves.runs) == 1
        )
        height, width, batch = plain_sides(moves) if by_rows else filled_sides(moves, self.side, self.side)
        tile_n = min(volume(width), area if by_rows else max(self.side, area // volume(height)))
        tile_m = min(volume(height), max(1, area // tile_n))
        items = ceil_div(volume(height), tile_m) * ceil_div(volume(width), tile_n) * volume(batch)
        sizes = (volume(height), volume(width), tile_m, tile_n, by_rows, moves.keeps_last_axis)
        numbers = (*sizes, *flat_numbers(height), *flat_numbers(width), *flat_numbers(batch))
        kernel = "tilewright.ops.transpose.cpu.blocks_kernel:build"
        return Program((CpuLaunch(kernel, (WORDS[moves.word],), (0, 1), numbers, items, moves.count),))
