"""The kernels of the `blocks` variant.

A matrix's rows run along the input's fastest axis, and its columns along the result's.
"""

from __future__ import annotations

from typing import NamedTuple

from tilewright.backends.cpu.host import CACHE_LINE_BYTES
from tilewright.backends.cpu.kernel import KernelBuilder
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.runs import RunWalker
from tilewright.backends.cpu.vectors import Value, bits_of, concatenate
from tilewright.core.integers import next_power_of_two
from tilewright.ops.transpose.cpu.blocks import Tiling

_SQUARE_ROW_BYTES = 16  # every processor interleaves within pieces of this size in one instruction
_MIN_PREFETCH_ROWS = 4
_MAX_PREFETCH_ROWS = 16
_PREFETCH_BYTES = 2048


def _transposed(rows: list[Value]) -> list[Value]:
    """The rows with each square of len(rows) elements transposed, by rounds of interleaving."""
    side, lanes = len(rows), rows[0].lanes
    half = side // 2
    # Within each square, the first halves of two rows, interleaved.
    low = [(at // side) * side + (at % side) // 2 + (at % 2) * lanes for at in range(lanes)]
    high = [at + half for at in low]
    for _ in range(side.bit_length() - 1):
        rows = [rows[r].shuffle(order, rows[r + half]) for r in range(half) for order in (low, high)]
    return rows


class _TileTask(NamedTuple):
    """The tile whose corner is row `m0` and column `n0`. `x` and `y` point to the start of its matrix."""

    x: CpuPointer
    y: CpuPointer
    m0: Value
    n0: Value
    height: Value
    width: Value


class _TransposeEmitter:
    """The emitter of each walk's code. `down` steps through a matrix's rows, and `across` its columns."""

    def __init__(self, k: KernelBuilder, word: str, gathers: bool, scatters: bool, streams: bool) -> None:
        self.k = k
        self.word = word
        self.lanes = k.lanes(word)
        self.scatters = scatters
        self.streams = streams
        self.tiling = k.read(Tiling)
        self.down, self.across, self.batch = (RunWalker(k) for _ in range(3))
        self.load_step = self.across.source if gathers else None

    def tile(self, item: Value) -> _TileTask:
        k, tiling = self.k, self.tiling
        rest, m = divmod(item, (tiling.height + tiling.tile_m - 1) // tiling.tile_m)
        rest, n = divmod(rest, (tiling.width + tiling.tile_n - 1) // tiling.tile_n)
        source, target = self.batch.offsets(rest)
        m0, n0 = m * tiling.tile_m, n * tiling.tile_n
        return _TileTask(
            x=k.buffer("x", self.word) + source,
            y=k.buffer("y", self.word) + target,
            m0=m0,
            n0=n0,
            height=tiling.tile_m.minimum(tiling.height - m0),
            width=tiling.tile_n.minimum(tiling.width - n0),
        )

    def _copy(self, target: CpuPointer, source: CpuPointer, count: Value) -> None:
        for span in self.k.spans(count, self.lanes, unroll=False):
            if not self.streams:
                self.k.prefetch(target + _PREFETCH_BYTES // target.itemsize, span)
            target.store(span, source.load(span), self.down.target if self.scatters else None)

    def _write(self, target: CpuPointer, source: CpuPointer, count: Value) -> None:
        """Copy part of a row of the result, with streaming stores if the result is large."""
        if not self.streams:
            self._copy(target, source, count)
            return
        # Only whole cache lines are streamed: one that also gets a plain store goes to memory and back.
        line = CACHE_LINE_BYTES // target.itemsize
        head = (((0 - target.address) // target.itemsize) & (line - 1)).minimum(count)
        tail = head + ((count - head) & -line)
        self._copy(target, source, head)
        for at in self.k.loop(head, tail, self.lanes):
            target.stream(Span(at, self.lanes), source.load(Span(at, self.lanes)))
        self._copy(target + tail, source + tail, count - tail)

    def rows(self, tile: _TileTask) -> None:
        store_step = self.across.target if self.scatters else None
        for m in self.k.loop(tile.m0, tile.m0 + tile.height):
            row = tile.x + m * self.down.source + tile.n0 * self.across.source
            target = tile.y + m * self.down.target + tile.n0 * self.across.target
            if self.streams:
                self._write(target, row, tile.width)
            else:
                for span in self.k.spans(tile.width, self.lanes):
                    self.k.prefetch(row + _MIN_PREFETCH_ROWS * self.down.source, span)
                    target.store(span, row.load(span, self.load_step), store_step)

    def squares(self) -> None:
        """The `squares` walk, over all of the thread's tiles.

        It is double-buffered: one tile is read into a stage while the one before is written from the other.
        """
        k, tiling, lanes = self.k, self.tiling, self.lanes
        itemsize = bits_of(self.word) // 8
        side = _SQUARE_ROW_BYTES // itemsize
        line = CACHE_LINE_BYTES // itemsize

        def odd_lines(words: Value) -> Value:
            """A pitch of an odd number of cache lines, which spreads a column over every set of the cache."""
            return (((words + line - 1) // line) | 1) * line

        # Short rows that lie end to end are staged as one.
        is_flat = (self.down.source == tiling.tile_n) & (self.across.source == 1)
        is_flat &= (tiling.tile_n == tiling.width) & (tiling.width < 4 * line)
        pitch = is_flat.where(tiling.width, odd_lines(tiling.tile_n))
        column_pitch = odd_lines(tiling.tile_m)
        stage_size = (tiling.tile_m + lanes) * pitch
        stages = k.scratch(self.word, 2 * stage_size)
        columns = k.scratch(self.word, column_pitch * side)
        # Each step writes `side` columns, and reads this many rows.
        step_rows = (tiling.tile_m * side + tiling.tile_n - 1) // tiling.tile_n
        ahead = step_rows.maximum(_MIN_PREFETCH_ROWS).minimum(_MAX_PREFETCH_ROWS) * self.down.source
        ahead = is_flat.where(step_rows * tiling.width, ahead)

        def read_rows(tile: _TileTask, stage: CpuPointer, begin: Value, end: Value) -> None:
            for first, count, source, _ in self.down.segments(begin, end):
                for r in k.loop(0, is_flat.where(1, count)):
                    row = tile.x + source + r * self.down.source + tile.n0 * self.across.source
                    staged = stage + (first - tile.m0 + r) * pitch
                    for span in k.spans(is_flat.where(count, 1) * tile.width, lanes, unroll=False):
                        k.prefetch(row + ahead, span)
                        staged.store(span.whole, row.load(span, self.load_step))

        def transpose_columns(stage: CpuPointer, n: Value, height: Value) -> None:
            for at in k.loop(0, height, lanes):
                pieces = [
                    (stage + (at + r) * pitch + n).load(Span(k.constant(0), side)) for r in range(lanes)
                ]
                rows = [concatenate(pieces[r::side]) for r in range(side)]
                for number, column in enumerate(_transposed(rows)):
                    (columns + number * column_pitch).store(Span(at, lanes), column)

        def write_columns(tile: _TileTask, begin: Value, end: Value) -> None:
            for first, count, _, target in self.across.segments(begin, end):
                for c in k.loop(0, count):
                    y = tile.y + target + c * self.across.target + tile.m0 * self.down.target
                    self._write(y, columns + (first - begin + c) * column_pitch, tile.height)

        # The first turn only reads, and the last only writes.
        for item in k.loop(k.first, k.last + 1):
            read = self.tile(item.minimum(k.last - 1))
            written = self.tile((item - 1).maximum(k.first))
            read_stage = stages + (item & 1) * stage_size
            written_stage = stages + ((item + 1) & 1) * stage_size
            read_height = (item < k.last).where(read.height, 0)
            written_width = (item > k.first).where(written.width, 0)
            for n in k.loop(0, tiling.tile_n, side):
                m = read.m0 + (n // side) * step_rows
                read_rows(read, read_stage, m, (m + step_rows).minimum(read.m0 + read_height))
                transpose_columns(written_stage, n, (n < written_width).where(written.height, 0))
                write_columns(written, written.n0 + n, written.n0 + written_width.minimum(n + side))

    def interleave(self, tile: _TileTask, count: int) -> None:
        planes = [tile.x + tile.n0 + plane * self.down.source for plane in range(count)]
        for span in self.k.spans(tile.width, self.lanes, unroll=False):
            for plane in planes:
                self.k.prefetch(plane + _PREFETCH_BYTES // plane.itemsize, span)
            loaded = [plane.load(span) for plane in planes]
            loaded += [loaded[0]] * (next_power_of_two(count) - count)  # `concatenate` takes a power of two
            order = [(at % count) * span.lanes + at // count for at in range(count * span.lanes)]
            (tile.y + tile.n0 * count).store(span.times(count), concatenate(loaded).shuffle(order))

    def deinterleave(self, tile: _TileTask, count: int) -> None:
        x = tile.x + tile.m0 * count
        for span in self.k.spans(tile.height, self.lanes, unroll=False):
            self.k.prefetch(x + _PREFETCH_BYTES // x.itemsize, span.times(count))
            pixels = x.load(span.times(count))
            for plane in range(count):
                values = pixels.shuffle(range(plane, pixels.lanes, count))
                (tile.y + tile.m0 + plane * self.across.target).store(span, values)


def transpose_blocks(
    k: KernelBuilder, word: str, walk: str, planes: int, gathers: bool, scatters: bool, streams: bool
) -> None:
    """Emit one walk's kernel. Only `interleave` and `deinterleave` have a number of `planes`."""
    emitter = _TransposeEmitter(k, word, gathers, scatters, streams)
    if walk == "squares":
        emitter.squares()
    else:
        for item in k.loop(k.first, k.last):
            if walk == "rows":
                emitter.rows(emitter.tile(item))
            elif walk == "interleave":
                emitter.interleave(emitter.tile(item), planes)
            else:
                emitter.deinterleave(emitter.tile(item), planes)
    if streams:
        k.builder.fence("seq_cst")  # streaming stores are not ordered with later ones
