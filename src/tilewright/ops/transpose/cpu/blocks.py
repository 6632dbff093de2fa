"""The CPU variant of transposes. A task reads a tile in the input's order, and writes it in the result's.

It has four walks:

- `rows`: the fastest axis stays, so rows are copied.
- `squares`: small squares are transposed in registers. It runs every other problem.
- `interleave`: a few planes become pixels, in registers.
- `deinterleave`: pixels of a few channels become planes, in registers.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tilewright.backends.cpu.walks import WalkingInstance
from tilewright.core.axes import by_source, flat_numbers, volume
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import CpuLaunch, Program
from tilewright.ops.transpose.matrices import MatrixAxes, extended_matrix, plain_matrix
from tilewright.ops.transpose.problem import TransposeProblem, WordTranspose

_WALKS = ("rows", "interleave", "deinterleave", "squares")  # fastest first
_MIN_STREAMED_BYTES = 8 << 20  # a smaller result is likely to be read from the cache
_MIN_STREAMED_ROW_BYTES = 512
_MAX_PLANES = 8


class Tiling(NamedTuple):
    """The extents of a matrix and of a task's tile, in words."""

    height: Any
    width: Any
    tile_m: Any
    tile_n: Any


def _walk_objections(walk: str, transpose: WordTranspose, matrix: MatrixAxes) -> Iterator[str]:
    if walk == "rows":
        if not transpose.keeps_last_axis:
            yield "the input and the result have different fastest axes"
        return
    if transpose.keeps_last_axis:
        yield "the input and the result have the same fastest axis"
        return
    if walk == "squares":
        return
    down, across = matrix.height[0], matrix.width[0]
    if across.source != 1 or down.target != 1:
        yield "the fastest axis of the input or the result has gaps"
    if walk == "interleave":
        has_pixels = down.extent <= _MAX_PLANES and across.target == down.extent
    else:
        has_pixels = across.extent <= _MAX_PLANES and down.source == across.extent
    if not has_pixels or len(matrix.height) > 1 or len(matrix.width) > 1:
        array = "result" if walk == "interleave" else "input"
        yield f"the {array} has no long rows of pixels with 2 to {_MAX_PLANES} channels"


@dataclass(frozen=True)
class Blocks(WalkingInstance[TransposeProblem]):
    """The variant in which a task moves a tile of about `side` x `side` x 4 bytes."""

    variant = "blocks"
    pattern = "transpose_blocks_s{side}"
    writes_strided = True

    side: int = knob(64, powers_of_two(512))
    walk: str | None = knob(None, (None, *_WALKS))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(32), cls(256), *(cls(walk=walk) for walk in _WALKS))

    def _side_words(self, transpose: WordTranspose) -> int:
        return max(1, 4 * self.side // transpose.word)

    def _matrix(self, transpose: WordTranspose) -> MatrixAxes:
        if transpose.keeps_last_axis:
            return plain_matrix(transpose)
        return extended_matrix(transpose, self._side_words(transpose), self._side_words(transpose))

    def default_walk(self, transpose: WordTranspose) -> str:
        matrix = self._matrix(transpose)
        return next(walk for walk in _WALKS if not any(_walk_objections(walk, transpose, matrix)))

    def objections(self, problem: TransposeProblem, device: Device) -> Iterable[str]:
        if self.walk and problem.input.size:
            yield from _walk_objections(self.walk, problem.in_words, self._matrix(problem.in_words))

    def _tiling(self, walk: str, transpose: WordTranspose, matrix: MatrixAxes) -> Tiling:
        height, width = volume(matrix.height), volume(matrix.width)
        side = self._side_words(transpose)
        area = side * self.side
        if walk in ("rows", "deinterleave"):
            tile_n = min(width, area) if walk == "rows" else width
            tile_m = min(height, max(1, area // tile_n))
        else:
            tile_m = min(height, max(side, area // width)) if walk == "squares" else height
            tile_n = min(width, max(side, area // tile_m))
        return Tiling(height, width, tile_m, tile_n)

    def lower(self, problem: TransposeProblem, device: Device) -> Program:
        transpose = problem.in_words
        walk = self.walk or self.default_walk(transpose)
        matrix = self._matrix(transpose)
        tiling = self._tiling(walk, transpose, matrix)
        batch = by_source(matrix.batch)
        scalars = (*tiling, *flat_numbers(matrix.height), *flat_numbers(matrix.width), *flat_numbers(batch))

        planes = {"interleave": tiling.height, "deinterleave": tiling.width}.get(walk, 0)
        gathers = transpose.read_run.source != 1
        scatters = transpose.write_run.target != 1
        row_bytes = {"squares": tiling.tile_m, "rows": tiling.tile_n}.get(walk, 0) * transpose.word
        is_large = problem.input.nbytes >= _MIN_STREAMED_BYTES and row_bytes >= _MIN_STREAMED_ROW_BYTES
        streams = is_large and not (gathers or scatters)
        constants = (f"int{8 * transpose.word}", walk, planes, gathers, scatters, streams)

        items = ceil_div(tiling.height, tiling.tile_m) * ceil_div(tiling.width, tiling.tile_n) * volume(batch)
        kernel = "tilewright.ops.transpose.cpu.blocks_kernel:transpose_blocks"
        launch = CpuLaunch(kernel, constants, problem.operands.names, scalars, items, 2 * transpose.count)
        return Program((launch,))


VARIANTS = (Blocks,)


def choose(problem: TransposeProblem, device: Device) -> Instance:
    """The CPU instance for a plain call."""
    blocks = Blocks(256 if problem.input.dtype.itemsize >= 4 else 128)
    if problem.input.size == 0:
        return blocks
    return Blocks(blocks.side, walk=blocks.default_walk(problem.in_words))
