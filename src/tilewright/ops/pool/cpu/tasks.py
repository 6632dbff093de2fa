"""What every walk's kernel shares: its arguments, the loop over tasks, and the stores.

With indices, each tap carries a code, which is its position in the plane or its number in the window. Of two
equal taps, the one with the lower code comes first.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.backends.cpu.elements import storage
from tilewright.backends.cpu.host import CACHE_LINE_BYTES
from tilewright.backends.cpu.kernel import KernelBuilder, Partial, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.cpu.outputs import OutputPointer, Outputs, at_position
from tilewright.ops.pool.cpu.reducer import CpuWindowReducer
from tilewright.ops.pool.cpu.scalars import (
    MIN_PREFETCH_BYTES,
    AxisScalars,
    OutputPrefetch,
    PixelFlags,
    Reciprocal,
    TaskShape,
    Totals,
)
from tilewright.ops.pool.cpu.walks import ROW_WALKS
from tilewright.ops.pool.cpu.windows import Window, window_at
from tilewright.ops.pool.strides import Strides


class WalkConstants(NamedTuple):
    """The compile-time arguments that shape a kernel's loops, loads and stores."""

    walk: str
    stride: int  # along the width, or 0 if it is passed at run time
    channels: int  # of a pixel, or 0 likewise
    gathers: bool  # whether the elements of a loaded vector lie apart in memory
    scatters: bool  # the same, of a stored vector
    index_type: str  # or "" without indices
    indexes_taps: bool  # whether an index is a tap's number, rather than a position


class PoolTask(NamedTuple):
    """One task: a block of `channels` x `rows` x `columns` outputs at one depth of one image."""

    x: CpuPointer  # the input at the depth's tap 0, row 0 and column `w`
    depth: Window
    oh: Value  # the first output row
    channels: Value
    rows: Value
    columns: Value
    w: Value  # the first input column that is read
    input_columns: Value
    target: Outputs
    plane: Value  # what the first channel's plane adds to an index


class WindowTables(NamedTuple):
    """The `Window` of each of a task's output columns, as one table for each field."""

    start: CpuPointer
    first: CpuPointer
    end: CpuPointer
    counted: CpuPointer


class PoolEmitter(ABC):
    """The emitter of a pooling kernel. A subclass emits the code of one task, in `pool`."""

    def __init__(self, k: KernelBuilder, reducer: CpuWindowReducer, constants: WalkConstants) -> None:
        self.k = k
        self.reducer = reducer
        self.constants = constants
        self.lanes = k.lanes(*reducer.kinds)

        self.x_strides = k.read(Strides)
        self.index_steps = k.read(Strides)
        self.depth, self.height, self.width = (k.read(AxisScalars) for _ in range(3))
        self.totals = k.read(Totals)
        self.reciprocal = k.read(Reciprocal)
        self.shape = k.read(TaskShape)
        self.flags = k.read(PixelFlags)
        y_strides, indices_strides = k.read(Strides), k.read(Strides)
        ahead = k.read(OutputPrefetch)

        self.x = k.buffer("x", storage(reducer.dtype))
        self.outputs: Outputs = (
            OutputPointer(k.buffer("y", storage(reducer.result_type)), y_strides, ahead.y),
        )
        if constants.index_type:
            indices = k.buffer("indices", constants.index_type)
            self.outputs += (OutputPointer(indices, indices_strides, ahead.indices),)
        kinds = ("int64", "int64", "int64", "int32")
        self.windows = WindowTables(*(k.scratch(kind, self.shape.columns) for kind in kinds))
        self.may_stream = constants.walk == "pixels" and not (constants.gathers or constants.scatters)
        # The input of the next output row, or for short rows of one a little further on.
        next_row = self.x_strides.h * self.height.stride
        self.prefetch_distance = next_row.maximum(MIN_PREFETCH_BYTES // self.x.itemsize)

    @abstractmethod
    def pool(self, task: PoolTask) -> None: ...

    def prepare_columns(self, ow: Value, columns: Value) -> None:
        """Fill the tables for the output columns from `ow` on. Tasks with the same columns share them."""
        k = self.k
        for column in k.loop(0, columns, k.lanes("int64")):
            span = Span(column, k.lanes("int64"))
            window = window_at(k, span.lane_ids() + ow + column, self.width)
            for table, values in zip(self.windows, window, strict=True):
                table.store(span, values)

    def row_codes(self, depth: Window, height: Window, kd: Value, kh: Value) -> list[Value]:
        """The code of the first column in a window's row (kd, kh). The list is empty without indices."""
        if self.constants.indexes_taps:
            code = (kd * self.height.window + kh) * self.width.window
        else:
            d = depth.start + kd * self.depth.dilation
            h = height.start + kh * self.height.dilation
            code = (d * self.height.size + h) * self.width.size
        return [code.to(kind) for kind in self.reducer.code_kinds]

    def window_rows(
        self, task: PoolTask, height: Window, start: Value
    ) -> Iterator[tuple[CpuPointer, list[Value]]]:
        """A loop over the rows of the window at column `start`. It gives each row's tap 0, and its codes."""
        strides, depth = self.x_strides, task.depth
        for kd in self.k.loop(depth.first, depth.end):
            slab = task.x + kd * self.depth.dilation * strides.d
            for kh in self.k.loop(height.first, height.end):
                h = height.start + kh * self.height.dilation
                yield (
                    slab + h * strides.h + (start - task.w) * strides.w,
                    self.row_codes(depth, height, kd, kh),
                )

    def with_column(self, part: Partial, start: Value, kw: Value) -> Partial:
        """The partial result with its code moved to tap `kw` of the window that starts at column `start`."""
        if not self.reducer.code_kinds:
            return part
        value, code = part
        column = kw if self.constants.indexes_taps else start + kw * self.width.dilation
        return value, code + column.to(code.kind)

    def lane_step(self, output: OutputPointer) -> Value | None:
        """The distance between the elements of a stored vector, or None if they are neighbours."""
        if not self.constants.scatters:
            return None
        return output.strides.w if self.constants.walk in ROW_WALKS else output.strides.c

    def _stream(self, pointer: CpuPointer, span: Span, values: Value) -> None:
        """Store a whole span past the caches, a register at a time."""
        lanes = min(span.lanes, self.k.lanes(pointer.kind))
        for lane in range(0, span.lanes, lanes):
            register = values.shuffle(range(lane, lane + lanes)).to(pointer.kind)
            pointer.stream(Span(span.at + lane, lanes), register)

    def store(self, target: Outputs, span: Span, part: Partial, count: Value, plane: Value) -> None:
        """Finish and store windows of `count` taps. `plane` is what each one's plane adds to its index."""
        k = self.k
        results = [self.reducer.finish(part, count, self.totals.divisor, self.reciprocal)]
        if self.constants.index_type:
            code = part[1]
            kind = "int64" if self.constants.index_type == "int64" else code.kind
            index = code.to(kind) * self.index_steps.w.to(kind) + plane.to(kind)
            results.append((count == 0).where(-1, index))
        streams = k.constant(0, "bool")
        if self.may_stream and span.count is None:
            addresses = self.outputs[0].pointer.address | self.outputs[-1].pointer.address
            streams = (self.flags.streams != 0) & ((addresses & (CACHE_LINE_BYTES - 1)) == 0)
            with k.when(streams):
                for output, values in zip(target, results, strict=True):
                    self._stream(output.pointer, span, values)
        with k.when(~streams):
            for output, values in zip(target, results, strict=True):
                k.prefetch(output.pointer + output.prefetch_distance, span)
                output.pointer.store(span, values, self.lane_step(output))

    def _task(self, n: Value, c: Value, od: Value, oh: Value, ow: Value, columns: Value) -> PoolTask:
        width = self.width
        depth = window_at(self.k, od, self.depth)
        w = self.windows.start[0].maximum(0)
        end = self.windows.start[columns - 1] + (width.window - 1) * width.dilation + 1
        return PoolTask(
            x=self.x + self.x_strides.offset(n, c, depth.start, 0, w),
            depth=depth,
            oh=oh,
            channels=self.shape.channels.minimum(self.totals.channels - c),
            rows=self.shape.rows.minimum(self.height.out - oh),
            columns=columns,
            w=w,
            input_columns=(end.minimum(width.size) - w).maximum(0),
            target=at_position(self.outputs, n, c, od, oh, ow),
            plane=self.index_steps.offset(n, c),
        )

    def emit(self) -> None:
        """Emit the loop over this thread's tasks."""
        k, shape = self.k, self.shape
        row_blocks = (self.height.out + shape.rows - 1) // shape.rows
        channel_blocks = (self.totals.channels + shape.channels - 1) // shape.channels
        slabs = (
            k.constant(1) if self.constants.walk == "images" else self.depth.out
        )  # it takes them all at once
        prepared = Variable(k.constant(-1))
        for item in k.loop(k.first, k.last):
            rest, row_block = divmod(item, row_blocks)
            rest, od = divmod(rest, slabs)
            rest, channel_block = divmod(rest, channel_blocks)
            # The columns change slowest, since each change refills the tables.
            column_block, n = divmod(rest, self.totals.batch)
            ow = column_block * shape.columns
            columns = shape.columns.minimum(self.width.out - ow)
            with k.when(prepared.get()[0] != column_block):
                self.prepare_columns(ow, columns)
                prepared.set(column_block)
            self.pool(self._task(n, channel_block * shape.channels, od, row_block * shape.rows, ow, columns))
        if self.may_stream:
            k.builder.fence("seq_cst")  # streaming stores are not ordered with later ones
