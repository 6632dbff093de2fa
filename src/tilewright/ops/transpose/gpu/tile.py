"""The variant that moves one matrix tile per program, with Composable Kernel's knobs and pipelines."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tilewright.backends.gpu.limits import SECTOR_BYTES
from tilewright.backends.gpu.shared_memory import shared_objections
from tilewright.core.axes import Run, digits, merge_runs, volume
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import Divider, GpuLaunch, Program, Static
from tilewright.ops.transpose.gpu.arguments import has_64bit_offsets, pointers
from tilewright.ops.transpose.matrices import MatrixAxes, filled_matrix, launch_order, plain_matrix
from tilewright.ops.transpose.problem import TransposeProblem, WordTranspose

PIPELINES = ("universal", "lds")
_MAX_TILE_BYTES = 64 << 10  # the shared memory of every GPU since sm_70
_MAX_THREAD_WORDS = 256
_NAME = (
    r"transpose_(?P<pipeline>[a-z]+)_(?P<block_m>\d{1,9})x(?P<block_n>\d{1,9})_"
    r"(?P<warp_m>\d{1,9})x(?P<warp_n>\d{1,9})_(?P<pad>nopad|padm|padn|pad)"
)
_PADS = {"pad": (True, True), "padm": (True, False), "padn": (False, True), "nopad": (False, False)}


class MatrixDigits(NamedTuple):
    """The digits that turn a row, a column and a matrix's number into offsets in one array."""

    m: Any
    n: Any
    batch: Any


class MatrixExtents(NamedTuple):
    """A matrix's extents, and dividers by its tile counts."""

    height: Any
    width: Any
    tiles_m: Any
    tiles_n: Any


@dataclass(frozen=True)
class TileShape:
    """The compile-time shape of a tile. Neighbouring tiles share `overlap` rows."""

    m: int
    n: int
    load_vector: int
    store_vector: int
    pad_m: bool
    pad_n: bool
    overlap: int
    threads: int

    @property
    def is_masked(self) -> bool:
        return self.pad_m or self.pad_n


@dataclass(frozen=True)
class Tile(Instance[TransposeProblem]):
    """The variant that turns [batch, height, width] into [batch, width, height], in tiles of M rows by N.

    `universal` transposes a patch in each thread's registers; `lds` goes through shared memory.
    Without `pad_m` or `pad_n` that edge has no mask, so the tile must divide the extent.
    """

    variant = "tile"
    writes_strided = True

    pipeline: str = knob("lds", PIPELINES)
    block_m: int = knob(64, powers_of_two(4096))
    block_n: int = knob(64, powers_of_two(4096))
    warp_m: int = knob(2, powers_of_two(16))
    warp_n: int = knob(2, powers_of_two(16))
    pad_m: bool = knob(True, (False, True))
    pad_n: bool = knob(True, (False, True))

    @property
    def name(self) -> str:
        pad = next(word for word, pads in _PADS.items() if pads == (self.pad_m, self.pad_n))
        return f"transpose_{self.pipeline}_{self.block_m}x{self.block_n}_{self.warp_m}x{self.warp_n}_{pad}"

    @classmethod
    def parse(cls, name: str) -> Self | None:
        if not (match := re.fullmatch(_NAME, name, re.ASCII)):
            return None
        pipeline, *numbers, pad = match.groups()
        block_m, block_n, warp_m, warp_n = map(int, numbers)
        return cls(pipeline, block_m, block_n, warp_m, warp_n, *_PADS[pad])

    @classmethod
    def stock(cls) -> Iterable[Self]:
        tiles = (
            (32, 64, 1, 1),
            (64, 32, 1, 1),
            (64, 64, 1, 1),
            (64, 64, 2, 2),
            (128, 128, 2, 2),
            (256, 32, 2, 2),
        )
        return (
            cls(pipeline, *tile, pad, pad)
            for pipeline, tile, pad in itertools.product(PIPELINES, tiles, (True, False))
        )

    def in_words(self, problem: TransposeProblem) -> WordTranspose:
        """The transpose on the largest words whose tile fits in shared memory."""
        return problem.in_words_up_to(_MAX_TILE_BYTES // (self.block_m * self.block_n))

    def matrix_axes(self, transpose: WordTranspose) -> MatrixAxes:
        return (
            filled_matrix(transpose, self.block_m, self.block_n)
            if self.pad_m and self.pad_n
            else plain_matrix(transpose)
        )

    def objections(self, problem: TransposeProblem, device: Device) -> Iterable[str]:
        threads = self.warp_m * self.warp_n * device.warp_size
        words = self.block_m * self.block_n
        if threads > 1024:
            yield "the block has more than 1024 threads"
        if not threads <= words <= threads * _MAX_THREAD_WORDS:
            yield f"{threads} threads share {words} elements, and each must have 1 to {_MAX_THREAD_WORDS}"
        if problem.input.size == 0:
            return
        if (nbytes := words * min(problem.input.dtype.itemsize, problem.in_words.word)) > _MAX_TILE_BYTES:
            yield f"the tile has {nbytes} bytes, and the limit is {_MAX_TILE_BYTES}"
        if self.pipeline == "lds":
            yield from shared_objections(words * self.in_words(problem).word, device)
        height, width, _ = plain_matrix(self.in_words(problem))
        for letter, what, side in (("m", "height", height), ("n", "width", width)):
            block = getattr(self, f"block_{letter}")
            if not getattr(self, f"pad_{letter}") and volume(side) % block:
                fault = f"block_{letter} = {block} does not divide the {what}, {volume(side)}"
                yield f"pad_{letter} is off, and {fault}"

    def vectors(self, transpose: WordTranspose, device: Device) -> tuple[int, int]:
        """The words per load and per store. Every thread must have work, or Triton would regroup them."""
        per_thread = self.block_m * self.block_n // (self.warp_m * self.warp_n * device.warp_size)
        load = min(transpose.load_vector, self.block_n, per_thread)
        store = 1 if transpose.keeps_last_axis else min(transpose.store_vector, self.block_m, per_thread)
        while self.pipeline == "universal" and load * store > per_thread:
            if load >= store:
                load //= 2
            else:
                store //= 2
        return load, store

    def overlap(self, transpose: WordTranspose) -> int:
        """The rows that tiles share: a sector's worth, if they would otherwise write parts of one sector.

        The L2 cache is slow to merge parts that come from different multiprocessors.
        """
        height = self.matrix_axes(transpose).height
        sector = SECTOR_BYTES // transpose.word
        dense = [run.source for run in merge_runs(Run(run.extent, run.target) for run in height)] == [1]
        ragged = volume(height) > self.block_m >= 4 * sector and volume(height) % sector != 0
        pays = self.pipeline == "lds" and transpose.word > 1  # with single bytes, instructions are the limit
        return sector if pays and self.pad_m and dense and ragged else 0

    def lower(self, problem: TransposeProblem, device: Device) -> Program:
        transpose = self.in_words(problem)
        height, width, batch = self.matrix_axes(transpose)
        batch = launch_order(batch, volume(width), volume(height))
        load, store = self.vectors(transpose, device)
        overlap, threads = self.overlap(transpose), self.warp_m * self.warp_n * device.warp_size
        shape = TileShape(self.block_m, self.block_n, load, store, self.pad_m, self.pad_n, overlap, threads)
        tiles = (
            ceil_div(volume(height) - overlap, self.block_m - overlap),
            ceil_div(volume(width), self.block_n),
        )

        def matrix_digits(array: str, vector: int, along: list[Run]) -> MatrixDigits:
            return MatrixDigits(
                *(digits(runs, array, vector, along=runs is along) for runs in (height, width, batch))
            )

        arguments = {
            **pointers(transpose, load, store),
            "source": matrix_digits("source", load, width),
            "target": matrix_digits("target", store, height),
            "matrix": MatrixExtents(volume(height), volume(width), *map(Divider.of, tiles)),
            "BLOCK": Static(shape),
        }
        kernel = f"tilewright.ops.transpose.gpu.tile_kernel:transpose_{self.pipeline}"
        programs = tiles[0] * tiles[1] * volume(batch)
        return Program(
            (GpuLaunch(kernel, programs, self.warp_m * self.warp_n, arguments, has_64bit_offsets(transpose)),)
        )
