"""The kernel of the `scatter` walk: the gradient of a maximum or a minimum.

A block is summed in scratch memory. A vector pass turns the indices into offsets in the block, and a scalar
pass adds the gradients there. Their order does not depend on the threads, so the sums always round alike.
"""

from __future__ import annotations

from typing import NamedTuple

from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.backward.cpu.blocks import MAX_INDEX_GAP, Spatial
from tilewright.ops.pool.backward.cpu.tasks import WIDTH, Extent, GradientEmitter, GradientTask
from tilewright.ops.pool.cpu.windows import window_at
from tilewright.ops.pool.strides import Strides

_BATCH = 512  # additions that are listed before any is made
_PARTS = 4


class _Taps(NamedTuple):
    """Tables of the taps that each window has in the block, along one axis.

    Along the width, they have an entry for each channel of each window.
    """

    code: CpuPointer  # what the first of them adds to an index
    offset: CpuPointer  # and to an offset in the block
    number: CpuPointer  # how many there are


class _ScatterEmitter(GradientEmitter):
    def __init__(
        self, k: KernelBuilder, dtype: str, work: str, gathers: bool, index_type: str, indexes_taps: bool
    ) -> None:
        super().__init__(k, dtype, work, gathers)
        self.indexes_taps = indexes_taps
        self.index_steps = k.read(Strides)
        self.steps_per_tap = k.read(Spatial)
        self.indices = k.buffer("indices", index_type)
        self.index_kind = "int64" if index_type == "int64" else "int32"

        block = self.block
        row = block.width * block.channels
        self.pitches = Spatial(block.height * row, row, block.channels)
        self.size = block.depth * self.pitches.depth
        self.sums = k.scratch(work, self.size)
        row_elements = self.max_windows.width * block.channels
        self.taps = [
            _Taps(*(k.scratch(kind, entries) for kind in (self.index_kind, "int32", "int32")))
            for entries in (*self.max_windows[:WIDTH], row_elements)
        ]
        # The additions that are still to be made, and their number.
        self.offsets = k.scratch("int32", _BATCH + row_elements)
        self.gradients = k.scratch(work, _BATCH + row_elements)
        self.pending = Variable(k.constant(0))

    def _spare(self, lanes: int) -> Value:
        """An offset past the block for each lane."""
        return self.k.constant(range(lanes), "int32", lanes) + self.size.to("int32")

    def prepare(self, axis: int, extent: Extent) -> None:
        k, scalars, taps = self.k, self.axes[axis], self.taps[axis]
        within_block = scalars._replace(low=extent.first, high=extent.first + extent.size)
        channels = self.block.channels if axis == WIDTH else k.constant(1)
        for number in k.loop(0, extent.windows):
            window = window_at(k, extent.first_window + number, within_block)
            tap = ((extent.first - window.start).maximum(0) + scalars.dilation - 1) // scalars.dilation
            at = window.start + tap * scalars.dilation
            if self.indexes_taps:
                index = tap
                for later in self.axes[axis + 1 :]:
                    index *= later.window
            else:
                index = at * self.index_steps[2 + axis]
            offset = (at - extent.first) * self.pitches[axis]
            for channel in k.loop(0, channels):
                entry = number * channels + channel
                taps.code[entry] = index + channel * self.index_steps.c
                taps.offset[entry] = offset + channel
                taps.number[entry] = window.counted

    def _locate(self, indices: Value, first_index: Value, first_offset: Value, numbers: Spatial) -> Value:
        """The offsets of the elements that these indices name, given their windows' taps in the block.

        An index that names none of those taps gets a spare offset.
        """
        gap = indices.to(self.index_kind) - first_index
        is_named = (gap & -MAX_INDEX_GAP) == 0
        gap, offsets = is_named.where(gap, 0).to("int32"), first_offset
        for axis, step in enumerate(self.steps_per_tap):
            if axis == WIDTH and self.indexes_taps:
                tap = gap
            else:
                tap = ((gap.to("fp32") + 0.5) * (self.k.constant(1, "fp32") / step.to("fp32"))).to("int32")
                gap -= tap * step.to("int32")
            is_named &= tap < numbers[axis]
            offsets += tap * (self.pitches[axis] * self.axes[axis].dilation).to("int32")
        if not self.indexes_taps:
            is_named &= gap == 0
        return is_named.where(offsets, self._spare(indices.lanes))

    def _add_row(self, task: GradientTask, od: Value, oh: Value) -> None:
        k, (depth, height, width) = self.k, self.taps
        plane = self.index_steps.offset(task.n, task.c).to(self.index_kind)
        row_index = plane + depth.code[od] + height.code[oh]
        row_offset = depth.offset[od] + height.offset[oh]
        depth_taps, height_taps = depth.number[od], height.number[oh]
        for ow, length in self.pieces(task, task.width.windows, self.dy_strides, self.indices_strides):
            dy, indices = (
                array + (task.window_offset(strides) + strides.offset(0, 0, od, oh, ow))
                for array, strides in ((self.dy, self.dy_strides), (self.indices, self.indices_strides))
            )
            (pending,) = self.pending.get()
            for span in k.spans(length, self.lanes, unroll=False, overlap=True):
                entries = Span(ow * self.block.channels + span.at, span.lanes)
                offsets = self._locate(
                    self.load(indices, span, self.indices_strides),
                    width.code.load(entries) + row_index,
                    width.offset.load(entries) + row_offset,
                    Spatial(depth_taps, height_taps, width.number.load(entries)),
                )
                (self.offsets + pending).store(span.whole, offsets)
                (self.gradients + pending).store(span.whole, self.load_gradients(dy, span))
            self.pending.set(pending + length)
            with k.when(pending + length >= _BATCH):
                self._add_pending()

    def _add_pending(self) -> None:
        """Neighbouring windows often name one element, and each such addition would wait for the last.

        So the additions take turns among several parts of the list, which lie far apart.
        """
        k, (pending,) = self.k, self.pending.get()
        self.offsets.store(Span(pending, _PARTS), self._spare(_PARTS))
        part = (pending + _PARTS - 1) // _PARTS
        for at in k.loop(0, part):
            places = [at + number * part for number in range(_PARTS)]
            offsets = [self.offsets[place].to("int64") for place in places]
            for offset, place in zip(offsets, places, strict=True):
                self.sums[offset] += self.gradients[place]
            self.fetch_ahead()
        self.pending.set(k.constant(0))

    def fill(self, task: GradientTask) -> None:
        k, unrolled = self.k, self.k.unrolled_lanes(self.lanes)
        self.start_fetching(task)
        for at in k.loop(0, self.size, unrolled):
            self.sums.store(Span(at, unrolled), k.constant(0, self.work))
        for od in k.loop(0, task.depth.windows):
            for oh in k.loop(0, task.height.windows):
                self._add_row(task, od, oh)
        self._add_pending()
        for dx, d, h, w, length in self.runs_of_dx(task, joins_rows=True):
            sums = self.sums + Strides(0, 0, *self.pitches).offset(0, 0, d, h, w)
            for span in k.spans(length, self.lanes, overlap=True):
                self.store(dx, span, sums.load(span.whole))


def pool_backward_scatter(
    k: KernelBuilder, dtype: str, work: str, gathers: bool, index_type: str, indexes_taps: bool
) -> None:
    """Emit the kernel. With `indexes_taps` an index is a tap's number, and otherwise a position."""
    _ScatterEmitter(k, dtype, work, gathers, index_type, indexes_taps).emit()
