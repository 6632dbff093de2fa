"""The kernel of the `blocks` variant. Rows run along the input's fastest axis, columns along the result's."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.backends.cpu.host import CACHE_LINE_BYTES
from tilewright.backends.cpu.kernel import KernelBuilder
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.runs import RunWalker
from tilewright.backends.cpu.vectors import Value, bits_of, concatenate
from tilewright.core.integers import next_power_of_two
from tilewright.ops.transpose.cpu.blocks import Tiles

_PIECE_BYTES = 16  # every processor interleaves within pieces of this size in one instruction
_ROWS_AHEAD = 4
_AHEAD_BYTES = 2048


def _transposed(rows: list[Value]) -> list[Value]:
    """Transpose each square of len(rows) lanes on its own."""
    side, half = len(rows), len(rows) // 2
    low = [at // side * side + at % side // 2 + at % 2 * rows[0].lanes for at in range(rows[0].lanes)]
    for _ in range(side.bit_length() - 1):
        rows = [
            rows[r].shuffle([at + skip for at in low], rows[r + half])
            for r in range(half)
            for skip in (0, half)
        ]
    return rows


class _Tile(NamedTuple):
    """`x` and `y` are at the start of its matrix."""

    x: CpuPointer
    y: CpuPointer
    m0: Value
    n0: Value
    height: Value
    width: Value


class _Mover:
    def __init__(self, k: KernelBuilder, word: str, gathers: bool, scatters: bool, streams: bool) -> None:
        self.k, self.word, self.lanes, self.streams, self.tiles = (
            k,
            word,
            k.lanes(word),
            streams,
            k.read(Tiles),
        )
        self.down, self.across, self.batch = RunWalker(k), RunWalker(k), RunWalker(k)
        self.step = self.across.source if gathers else None
        self.scatters = scatters

    def tile(self, item: Value) -> _Tile:
        k, tiles = self.k, self.tiles
        rest, m = divmod(item, (tiles.height + tiles.tile_m - 1) // tiles.tile_m)
        rest, n = divmod(rest, (tiles.width + tiles.tile_n - 1) // tiles.tile_n)
        source, target = self.batch.offsets(rest)
        x, y = k.buffer("x", self.word) + source, k.buffer("y", self.word) + target
        m0, n0 = m * tiles.tile_m, n * tiles.tile_n
        return _Tile(
            x, y, m0, n0, tiles.tile_m.minimum(tiles.height - m0), tiles.tile_n.minimum(tiles.width - n0)
        )

    def _copy(self, target: CpuPointer, source: CpuPointer, count: Value) -> None:
        for span in self.k.spans(count, self.lanes, unroll=False):
            if not self.streams:
                self.k.prefetch(target + _AHEAD_BYTES // target.itemsize, span)
            target.store(span, source.load(span), self.down.target if self.scatters else None)

    def _write(self, target: CpuPointer, source: CpuPointer, count: Value) -> None:
        """Copy a stretch of the result, past the caches if it is large."""
        if not self.streams:
            self._copy(target, source, count)
            return
        # Only whole cache lines are streamed: one that also gets a plain store goes to memory and back.
        line = CACHE_LINE_BYTES // target.itemsize
        head = ((0 - target.address) // target.itemsize & line - 1).minimum(count)
        tail = head + (count - head & -line)
        self._copy(target, source, head)
        for at in self.k.loop(head, tail, self.lanes):
            target.stream(Span(at, self.lanes), source.load(Span(at, self.lanes)))
        self._copy(target + tail, source + tail, count - tail)

    def rows(self, tile: _Tile) -> None:
        for m in self.k.loop(tile.m0, tile.m0 + tile.height):
            row = tile.x + m * self.down.source + tile.n0 * self.across.source
            target = tile.y + m * self.down.target + tile.n0 * self.across.target
            if self.streams:
                self._write(target, row, tile.width)
                continue
            for span in self.k.spans(tile.width, self.lanes):
                self.k.prefetch(row + _ROWS_AHEAD * self.down.source, span)
                target.store(span, row.load(span, self.step), self.across.target if self.scatters else None)

    def squares(self) -> None:
        """One tile is read into a stage while the one before is written, so that both directions are busy."""
        k, tiles, lanes, zero = self.k, self.tiles, self.lanes, self.k.constant(0)
        side, line = (8 * size // bits_of(self.word) for size in (_PIECE_BYTES, CACHE_LINE_BYTES))
        # Rows an odd number of cache lines apart spread a column over every set of the cache.
        pitch, turned_pitch = (
            ((size + line - 1) // line | 1) * line for size in (tiles.tile_n, tiles.tile_m)
        )
        # Short rows that lie end to end are staged as one.
        abutting = (
            (self.down.source == tiles.tile_n) & (self.across.source == 1) & (tiles.tile_n == tiles.width)
        )
        abutting &= tiles.width < 4 * line
        pitch = abutting.where(tiles.width, pitch)
        stage_size = (tiles.tile_m + lanes) * pitch
        stages, turned = k.scratch(self.word, 2 * stage_size), k.scratch(self.word, turned_pitch * side)
        share = (
            tiles.tile_m * side + tiles.tile_n - 1
        ) // tiles.tile_n  # rows read for `side` columns written
        ahead = share.maximum(_ROWS_AHEAD).minimum(16) * self.down.source
        ahead = abutting.where(share * tiles.width, ahead)
        for item in k.loop(k.first, k.last + 1):
            read, written = self.tile(item.minimum(k.last - 1)), self.tile((item - 1).maximum(k.first))
            filled, emptied = (stages + ((item + turn) & 1) * stage_size for turn in (0, 1))
            height, width = (item < k.last).where(read.height, 0), (item > k.first).where(written.width, 0)
            for n in k.loop(0, tiles.tile_n, side):
                m = read.m0 + n // side * share
                for first, count, source, _ in self.down.segments(m, (m + share).minimum(read.m0 + height)):
                    for r in k.loop(0, abutting.where(1, count)):
                        row = read.x + source + r * self.down.source + read.n0 * self.across.source
                        staged = filled + (first - read.m0 + r) * pitch
                        for span in k.spans(abutting.where(count, 1) * read.width, lanes, unroll=False):
                            k.prefetch(row + ahead, span)
                            staged.store(span.whole, row.load(span, self.step))
                for at in k.loop(0, (n < width).where(written.height, 0), lanes):
                    pieces = [(emptied + (at + r) * pitch + n).load(Span(zero, side)) for r in range(lanes)]
                    for number, column in enumerate(
                        _transposed([concatenate(pieces[r::side]) for r in range(side)])
                    ):
                        (turned + number * turned_pitch).store(Span(at, lanes), column)
                n0 = written.n0 + n
                for first, count, _, target in self.across.segments(n0, written.n0 + width.minimum(n + side)):
                    for c in k.loop(0, count):
                        y = written.y + target + c * self.across.target + written.m0 * self.down.target
                        self._write(y, turned + (first - n0 + c) * turned_pitch, written.height)

    def interleave(self, tile: _Tile, ways: int) -> None:
        planes = [tile.x + tile.n0 + way * self.down.source for way in range(ways)]
        for span in self.k.spans(tile.width, self.lanes, unroll=False):
            for plane in planes:
                self.k.prefetch(plane + _AHEAD_BYTES // plane.itemsize, span)
            loaded = [plane.load(span) for plane in planes]
            order = [at % ways * span.lanes + at // ways for at in range(ways * span.lanes)]
            padded = loaded + loaded[:1] * (next_power_of_two(ways) - ways)
            (tile.y + tile.n0 * ways).store(span.times(ways), concatenate(padded).shuffle(order))

    def separate(self, tile: _Tile, ways: int) -> None:
        x = tile.x + tile.m0 * ways
        for span in self.k.spans(tile.height, self.lanes, unroll=False):
            self.k.prefetch(x + _AHEAD_BYTES // x.itemsize, span.times(ways))
            pixels = x.load(span.times(ways))
            for way in range(ways):
                plane = pixels.shuffle(range(way, pixels.lanes, ways))
                (tile.y + tile.m0 + way * self.across.target).store(span, plane)


def transpose_blocks(
    k: KernelBuilder, word: str, walk: str, gathers: bool, scatters: bool, streams: bool
) -> None:
    """`walk` is "rows", "squares", "interleave N" or "separate N"."""
    mover, (name, *ways) = _Mover(k, word, gathers, scatters, streams), walk.split()
    if name == "squares":
        mover.squares()
    else:
        for item in k.loop(k.first, k.last):
            getattr(mover, name)(mover.tile(item), *map(int, ways))
    if streams:
        k.builder.fence("seq_cst")
