"""What the CPU gradient's kernels share: their arguments, the loop over tasks, and the loads and stores."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.backends.cpu.elements import decode, encode, storage
from tilewright.backends.cpu.host import CACHE_LINE_BYTES
from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value
from tilewright.core.dtypes import DTYPES
from tilewright.ops.pool.backward.cpu.blocks import Block, Spatial
from tilewright.ops.pool.cpu.scalars import MIN_PREFETCH_BYTES, AxisScalars, Totals
from tilewright.ops.pool.cpu.windows import windows_over
from tilewright.ops.pool.strides import Strides

DEPTH, HEIGHT, WIDTH = range(3)


class Extent(NamedTuple):
    """A block along one axis: its elements of dx, and the windows that reach into them."""

    first: Value
    size: Value
    first_window: Value
    windows: Value


class GradientTask(NamedTuple):
    """One task: some channels of one image, within the extents."""

    n: Value
    c: Value
    channels: Value
    depth: Extent
    height: Extent
    width: Extent

    def element_offset(self, strides: Strides) -> Value:
        """The offset of the first element in dx."""
        return strides.offset(self.n, self.c, *(each.first for each in self[3:]))

    def window_offset(self, strides: Strides) -> Value:
        """The offset of the first window in dy or in the indices."""
        return strides.offset(self.n, self.c, *(each.first_window for each in self[3:]))


class GradientEmitter(ABC):
    """The emitter of a gradient's kernel. A subclass fills its tables in `prepare`, and a block in `fill`.

    In scratch memory a pixel always takes `block.channels` elements, also in a task that has fewer.
    """

    def __init__(self, k: KernelBuilder, dtype: str, work: str, gathers: bool) -> None:
        self.k = k
        self.dtype = DTYPES[dtype]
        self.work = work
        self.gathers = gathers
        self.lanes = k.lanes(work)

        self.dy_strides, self.indices_strides, self.dx_strides = (k.read(Strides) for _ in range(3))
        self.axes = Spatial(*(k.read(AxisScalars) for _ in range(3)))
        self.totals = k.read(Totals)
        self.block = k.read(Block)
        self.max_windows = k.read(Spatial)
        self.dy = k.buffer("dy", storage(self.dtype))
        self.dx = k.buffer("dx", storage(self.dtype))
        self._unfetched = Variable(k.constant(0), k.constant(0))  # a range of offsets in dx

    @abstractmethod
    def prepare(self, axis: int, extent: Extent) -> None:
        """Fill one axis's tables. Tasks with the same extent share them."""

    @abstractmethod
    def fill(self, task: GradientTask) -> None: ...

    def pieces(self, task: GradientTask, pixels: Value, *arrays: Strides) -> Iterator[tuple[Value, Value]]:
        """A loop over the evenly spaced pieces of a row. It gives each one's first pixel and its elements.

        A row whose pixels lie end to end in these arrays is one piece. Otherwise each pixel is a piece.
        """
        is_one_piece = task.channels == self.block.channels
        for strides in arrays:
            is_one_piece &= strides.w == task.channels * strides.c
        is_one_piece |= self.block.channels == 1
        length = is_one_piece.where(pixels * task.channels, task.channels)
        for pixel in self.k.loop(0, is_one_piece.where(1, pixels)):
            yield pixel, length

    def _prefetch(self, piece: CpuPointer, span: Span, strides: Strides) -> None:
        """Fetch what follows in memory, or the same pixel's next channels, which the next task takes."""
        is_split = (self.block.channels < self.totals.channels) & (strides.c == 1)
        ahead = is_split.where(self.block.channels, MIN_PREFETCH_BYTES // piece.itemsize)
        self.k.prefetch(piece + ahead, span)

    def start_fetching(self, task: GradientTask) -> None:
        """Aim `fetch_ahead` at the task's block of dx, if its rows lie end to end."""
        corner, row = task.element_offset(self.dx_strides), self.block.width * self.block.channels
        self._unfetched.set(corner, corner + (self.dx_strides.h == row).where(task.height.size * row, 0))

    def fetch_ahead(self, lines: int = 1) -> None:
        """Prefetch more cache lines of dx, while the memory is idle."""
        at, end = self._unfetched.get()
        span = Span(at, lines * CACHE_LINE_BYTES // self.dx.itemsize)
        self.k.prefetch(self.dx, span)
        self._unfetched.set((at + span.lanes).minimum(end), end)

    def load(self, piece: CpuPointer, span: Span, strides: Strides) -> Value:
        """Load from a piece of dy or of the indices."""
        if self.gathers:
            return piece.load(span, (self.block.channels == 1).where(strides.w, strides.c))
        self._prefetch(piece, span, strides)
        return piece.load(span)

    def load_gradients(self, piece: CpuPointer, span: Span) -> Value:
        return decode(self.k, self.load(piece, span, self.dy_strides), self.dtype, self.work)

    def store(self, piece: CpuPointer, span: Span, values: Value) -> None:
        self._prefetch(piece, span, self.dx_strides)
        piece.store(span, encode(self.k, values, self.dtype))

    def runs_of_dx(
        self, task: GradientTask, *, joins_rows: bool
    ) -> Iterator[tuple[CpuPointer, Value, Value, Value, Value]]:
        """A loop over the contiguous runs of a task's dx. It gives each one's start, d, h, w and length.

        With `joins_rows`, a run takes all the rows of a slab that lie end to end.
        """
        k, strides, rows, columns = self.k, self.dx_strides, task.height.size, task.width.size
        corner = self.dx + task.element_offset(strides)
        has_whole_pixels = strides.w == self.block.channels
        length = has_whole_pixels.where(columns * task.channels, task.channels)
        if joins_rows:
            has_whole_rows = has_whole_pixels & (self.block.width == self.axes.width.size)
            length, rows = has_whole_rows.where(length * rows, length), has_whole_rows.where(1, rows)
        for d in k.loop(0, task.depth.size):
            for h in k.loop(0, rows):
                for w in k.loop(0, has_whole_pixels.where(1, columns)):
                    yield corner + strides.offset(0, 0, d, h, w), d, h, w, length

    def _extent(self, axis: int, number: Value) -> Extent:
        scalars, longest = self.axes[axis], self.block[1 + axis]
        first = number * longest
        size = longest.minimum(scalars.size - first)
        first_window, _ = windows_over(self.k, first, scalars)
        _, end_window = windows_over(self.k, first + size - 1, scalars)
        return Extent(first, size, first_window, (end_window - first_window).maximum(0))

    def emit(self) -> None:
        """Emit the loop over this thread's tasks. Neighbouring tasks differ in their channels."""
        k, block, totals = self.k, self.block, self.totals
        sizes = (totals.channels, self.axes.depth.size, self.axes.height.size)
        channel_blocks, depth_blocks, row_blocks = (
            (size + longest - 1) // longest for size, longest in zip(sizes, block, strict=False)
        )
        prepared = [Variable(k.constant(-1)) for _ in self.axes]
        next_item = Variable(k.first)
        for _ in k.while_loop(lambda: next_item.get()[0] < k.last):
            (item,) = next_item.get()
            rest, first_block = divmod(item, channel_blocks)
            rest, row_block = divmod(rest, row_blocks)
            rest, depth_block = divmod(rest, depth_blocks)
            # The columns change slowest, since they have the largest tables.
            column_block, n = divmod(rest, totals.batch)
            extents = []
            for axis, number in enumerate((depth_block, row_block, column_block)):
                extents.append(self._extent(axis, number))
                with k.when(prepared[axis].get()[0] != number):
                    self.prepare(axis, extents[-1])
                    prepared[axis].set(number)
            count = (channel_blocks - first_block).minimum(k.last - item)
            for channel_block in k.loop(first_block, first_block + count):
                c = channel_block * block.channels
                self.fill(GradientTask(n, c, block.channels.minimum(totals.channels - c), *extents))
            next_item.set(item + count)
