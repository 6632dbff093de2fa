"""The kernel of the `blocks` variant. A row runs along the input's fastest axis, and a column along the result's."""

from __future__ import annotations

from tilewright.backends.cpu.kernel import Kernel
from tilewright.backends.cpu.memory import Pointer, Span
from tilewright.backends.cpu.runs import Runs
from tilewright.backends.cpu.vectors import Value, joined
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
            rows[r].pick([at + skip for at in low], rows[r + half]) for r in range(half) for skip in (0, half)
        ]
    return rows


class _Mover:
    def __init__(self, k: Kernel, word: str, gathers: bool) -> None:
        self.k, self.word, self.lanes, self.tiles = k, word, k.lanes(word), k.read(Tiles)
        self.down, self.across, self.batch = Runs(k), Runs(k), Runs(k)
        self.step = self.across.source if gathers else None

    def make_stage(self) -> None:
        """Its rows are an odd number of cache lines apart, so that a column meets every set of the cache."""
        k, tiles, line = self.k, self.tiles, 512 // int(self.word[3:])
        self.pitch = ((tiles.tile_n + line - 1) // line | 1) * line
        self.stage = k.scratch(self.word, (tiles.tile_m + self.lanes) * self.pitch)
        self.columns = k.scratch("int64", tiles.tile_n)

    def rows(self, x: Pointer, y: Pointer, m0: Value, n0: Value, height: Value, width: Value) -> None:
        k = self.k
        for m in k.loop(m0, m0 + height):
            row = x + m * self.down.source + n0 * self.across.source
            for span in k.spans(width, self.lanes):
                (row + _ROWS_AHEAD * self.down.source).prefetch(span)
                (y + m * self.down.target + n0).store(span, row.load(span, self.step))

    def squares(self, x: Pointer, y: Pointer, m0: Value, n0: Value, height: Value, width: Value) -> None:
        k, side, zero = self.k, _PIECE_BYTES // x.itemsize, self.k.constant(0)
        for first, count, source, _ in self.down.stretches(m0, m0 + height):
            for m in k.loop(0, count):
                row = x + source + m * self.down.source + n0 * self.across.source
                for span in k.spans(width, self.lanes):
                    (row + _ROWS_AHEAD * self.down.source).prefetch(span)
                    (self.stage + (first - m0 + m) * self.pitch).store(span.whole, row.load(span, self.step))
        for first, count, _, target in self.across.stretches(n0, n0 + width):
            for n in k.loop(0, count):
                self.columns[first - n0 + n] = target + n * self.across.target + m0
        for n in k.loop(0, width, side):
            # Columns past the end fall on the last one, which is written last.
            targets = [y + self.columns[(n + c).at_most(width - 1)] for c in range(side)]
            later = [y + self.columns[(n + side + c).at_most(width - 1)] for c in range(side)]
            for span in k.spans(height, self.lanes, wide=False):
                corner = self.stage + span.at * self.pitch + n
                pieces = [(corner + r * self.pitch).load(Span(zero, side)) for r in range(span.lanes)]
                columns = _transposed([joined(pieces[r::side]) for r in range(side)])
                for c in reversed(range(side)):
                    later[c].prefetch(span)
                    targets[c].store(span, columns[c])

    def interleave(self, x: Pointer, y: Pointer, n0: Value, width: Value, ways: int) -> None:
        for span in self.k.spans(width, self.lanes, wide=False):
            planes = [x + n0 + way * self.down.source for way in range(ways)]
            for plane in planes:
                (plane + _AHEAD_BYTES // x.itemsize).prefetch(span)
            loaded = [plane.load(span) for plane in planes]
            order = [at % ways * span.lanes + at // ways for at in range(ways * span.lanes)]
            padded = loaded + loaded[:1] * (next_power_of_two(ways) - ways)
            (y + n0 * ways).store(span.times(ways), joined(padded).pick(order))

    def separate(self, x: Pointer, y: Pointer, m0: Value, height: Value, ways: int) -> None:
        for span in self.k.spans(height, self.lanes, wide=False):
            (x + m0 * ways + _AHEAD_BYTES // x.itemsize).prefetch(span.times(ways))
            pixels = (x + m0 * ways).load(span.times(ways))
            for way in range(ways):
                (y + m0 + way * self.across.target).store(span, pixels.pick(range(way, pixels.lanes, ways)))


def transpose_blocks(k: Kernel, word: str, walk: str, gathers: bool) -> None:
    """`walk` is "rows", "squares", "interleave N" or "separate N"."""
    mover, (name, _, ways) = _Mover(k, word, gathers), walk.partition(" ")
    tiles = mover.tiles
    if name == "squares":
        mover.make_stage()
    for item in k.loop(k.first, k.last):
        rest, m = divmod(item, (tiles.height + tiles.tile_m - 1) // tiles.tile_m)
        rest, n = divmod(rest, (tiles.width + tiles.tile_n - 1) // tiles.tile_n)
        x, y = (k.buffer(number, word) + offset for number, offset in enumerate(mover.batch.offsets(rest)))
        m0, n0 = m * tiles.tile_m, n * tiles.tile_n
        height, width = tiles.tile_m.at_most(tiles.height - m0), tiles.tile_n.at_most(tiles.width - n0)
        if name == "interleave":
            mover.interleave(x, y, n0, width, int(ways))
        elif name == "separate":
            mover.separate(x, y, m0, height, int(ways))
        else:
            getattr(mover, name)(x, y, m0, n0, height, width)
