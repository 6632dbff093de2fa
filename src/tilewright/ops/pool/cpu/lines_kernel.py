"""The kernel of the `lines` variant.

It first reduces each output row's input rows into a line, and then reduces along the lines. A tap's code
is its position in the plane or its number, so of two equal taps the one with the lower code comes first.
"""

from __future__ import annotations

from typing import NamedTuple

from tilewright.backends.cpu.elements import storage
from tilewright.backends.cpu.host import CACHE_LINE_BYTES
from tilewright.backends.cpu.kernel import KernelBuilder, Partial, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.cpu.numbers import MIN_AHEAD_BYTES, Line, OutputAhead, PixelFlags, Steps, Tasks
from tilewright.ops.pool.cpu.outputs import OutputPointer, Outputs, at_position, next_column, next_row
from tilewright.ops.pool.cpu.rule import Rule
from tilewright.ops.pool.cpu.windows import Window, window_at


class Task(NamedTuple):
    """`x` is at the depth's tap 0, row 0 and column `w`, the first of the `columns` that are read."""

    x: CpuPointer
    depth: Window
    oh: Value
    rows: Value
    inner: Value
    w: Value
    columns: Value
    outputs: Value
    target: Outputs
    plane: Value


class Pooling:
    def __init__(
        self,
        k: KernelBuilder,
        rule: Rule,
        index: str,
        numbers_taps: bool,
        walk: str,
        gathers: bool,
        scatters: bool,
    ) -> None:
        self.k, self.rule, self.numbers_taps, self.walk, self.gathers = k, rule, numbers_taps, walk, gathers
        self.by_channels = walk in ("pixels", "planes")
        self.scatters = scatters
        self.x_steps, *out_steps, self.index_steps = (k.read(Steps) for _ in range(4))
        out_ahead = k.read(OutputAhead)
        self.depth, self.height, self.width = (k.read(Line) for _ in range(3))
        self.tasks, self.lanes = k.read(Tasks), k.lanes(*rule.kinds)
        self.flags, self.batch = k.read(PixelFlags), k.scalars[0]
        self.plain_pixels = walk == "pixels" and len(rule.kinds) == 1 and not gathers  # only these have flags
        self.x, self.y = (k.buffer(name, storage(rule.dtype)) for name in ("x", "y"))
        self.indices = k.buffer("indices", index) if index else None
        pointers = filter(None, (self.y, self.indices))
        self.outputs = tuple(map(OutputPointer, pointers, out_steps, out_ahead))
        self.lines = [k.scratch(kind, self.tasks.strip * self.tasks.pitch) for kind in rule.kinds]
        # The windows of the tile's columns, and for each of the strip's rows the taps that count.
        self.columns = [k.scratch(kind, self.tasks.tile) for kind in ("int64", "int64", "int64", "int32")]
        self.row_counts = k.scratch("int32", self.tasks.strip)
        self.padded = walk.startswith("stride")
        # What the next row needs, or for short rows what one a little further on does.
        self.ahead = (self.x_steps.h * self.height.stride).maximum(MIN_AHEAD_BYTES // self.x.itemsize)

    def prepare_tile(self, ow: Value, outputs: Value) -> None:
        """Once for each tile: its windows, and the padding of its lines."""
        k = self.k
        for o in k.loop(0, outputs, k.lanes("int64")):
            span = Span(o, k.lanes("int64"))
            for table, numbers in zip(
                self.columns, window_at(k, span.lane_ids() + ow + o, self.width), strict=True
            ):
                table.store(span, numbers)
        for span in (
            k.spans(self.tasks.strip * self.tasks.pitch, self.lanes, unroll=False) if self.padded else ()
        ):
            for line, value in zip(self.lines, self.rule.empty(span.lanes), strict=True):
                line.store(span.whole, value)

    def row_code(self, depth: Window, height: Window, kd: Value, kh: Value) -> Value:
        if self.numbers_taps:
            return (kd * self.height.window + kh) * self.width.window
        d, h = depth.start + kd * self.depth.dilation, height.start + kh * self.height.dilation
        return (d * self.height.size + h) * self.width.size

    def reduce_rows(
        self, corner: CpuPointer, depth: Window, height: Window, at: Value, length: Value
    ) -> None:
        """`corner` is the first element in the window's tap (0, 0), and `at` its place in the lines."""
        k, rule, steps = self.k, self.rule, self.x_steps
        step = (self.tasks.inner == 1).where(steps.w, steps.c) if self.gathers else None
        for span in k.spans(length, self.lanes):
            codes = [
                self.row_code(depth, height, depth.first, height.first).to(kind) for kind in rule.code_kinds
            ]
            values = rule.empty(span.lanes)[: len(rule.kinds) - len(codes)]
            total = Variable(*values, *(code.broadcast(span.lanes) for code in codes))
            for kd in k.loop(depth.first, depth.end):
                slab = corner + kd * self.depth.dilation * steps.d
                for kh in k.loop(height.first, height.end):
                    row = slab + kh * self.height.dilation * steps.h
                    with k.when(kh + self.height.stride >= self.height.window):  # the others were just read
                        self.k.prefetch(row + self.ahead, span)
                    codes = [self.row_code(depth, height, kd, kh).to(kind) for kind in rule.code_kinds]
                    total.set(*rule.merge(total.get(), rule.lift(row.load(span, step), *codes), ordered=True))
            for line, value, empty in zip(self.lines, total.get(), rule.empty(span.lanes), strict=True):
                (line + at).store(span.whole, value if span.count is None else span.mask.where(value, empty))

    def reduce_pair(self, task: Task, column: Value, start: Value, at: Value, length: Value) -> None:
        """For two windows a row apart, the first from row `start` on. Shared rows are read once."""
        k, rule, steps, window = self.k, self.rule, self.x_steps, self.height.window
        edges = [(start + rows).maximum(0).minimum(self.height.size) for rows in (0, 1, window, window + 1)]
        for span in k.spans(length, self.lanes):
            upper, shared, lower = totals = [Variable(*rule.empty(span.lanes)) for _ in range(3)]
            for kd in k.loop(task.depth.first, task.depth.end):
                for total, first, end in zip(totals, edges, edges[1:], strict=False):
                    for h in k.loop(first, end):
                        row = task.x + kd * self.depth.dilation * steps.d + h * steps.h + column * steps.w
                        for rows in (1, 2) if total is lower else ():
                            k.prefetch(row + rows * self.ahead, span)
                        total.set(*rule.merge(total.get(), rule.lift(row.load(span)), ordered=True))
            for number, own in enumerate((upper, lower)):
                (value,) = rule.merge(own.get(), shared.get(), ordered=True)
                (self.lines[0] + at + number * self.tasks.pitch).store(span, value)

    def with_column(self, part: Partial, start: Value, kw: Value) -> Partial:
        if not self.rule.code_kinds:
            return part
        column = kw if self.numbers_taps else start + kw * self.width.dilation
        return part[0], part[1] + column.to(part[1].kind)

    def lane_step(self, output: OutputPointer) -> Value | None:
        """The distance between the elements of a stored vector, or None if they are neighbours."""
        if not self.scatters:
            return None
        return output.steps.c if self.walk.endswith(("pixels", "planes")) else output.steps.w

    def store(self, target: Outputs, span: Span, part: Partial, count: Value, plane: Value) -> None:
        """`plane` is the flat index at which each lane's plane starts."""
        k, values = self.k, self.rule.finish(part, count, self.tasks.divisor)
        streams, y = k.constant(0, "bool"), target[0]
        if self.plain_pixels and span.count is None and not self.scatters:
            streams = (self.flags.streams != 0) & (self.y.address & CACHE_LINE_BYTES - 1 == 0)
            with k.when(streams):
                for lane in range(0, span.lanes, self.lanes):
                    y.pointer.stream(
                        Span(span.at + lane, self.lanes), values.shuffle(range(lane, lane + self.lanes))
                    )
        with k.when(~streams):
            for output in target:
                k.prefetch(output.pointer + output.ahead, span)
            y.pointer.store(span, values, self.lane_step(y))
        if self.indices is not None:
            kind = max(part[1].kind, self.indices.kind, key=lambda name: name == "int64")
            index = part[1].to(kind) * self.index_steps.w.to(kind) + plane.to(kind)
            target[1].pointer.store(span, (count == 0).where(-1, index), self.lane_step(target[1]))

    def along_pixels(self, task: Task, origin: Value, target: Outputs, count: Value) -> None:
        """Vectors hold channels. `origin` is where column 0 would be in the lines."""
        k, rule, inner = self.k, self.rule, task.inner
        for o in k.loop(0, task.outputs):
            start, first, end, counted = (table[o] for table in self.columns)
            for span in k.spans(inner, self.lanes):
                total = Variable(*rule.empty(span.lanes))
                for kw in k.loop(first, end):
                    at = origin + (start + kw * self.width.dilation) * inner
                    part = tuple((line + at).load(span.whole) for line in self.lines)
                    total.set(*rule.merge(total.get(), self.with_column(part, start, kw), ordered=False))
                # The product of vectors, which is slow, is the same for every span.
                planes = span.lane_ids() * self.index_steps.c + (task.plane + span.at * self.index_steps.c)
                self.store(next_column(target, o), span, total.get(), count * counted, planes)

    def along_row(self, task: Task, origin: Value, target: Outputs, count: Value) -> None:
        """Vectors hold neighbouring outputs."""
        k, rule = self.k, self.rule
        # Other taps are padding for the whole row.
        taps = (
            (self.columns[1][task.outputs - 1], self.columns[2][0]) if self.padded else (0, self.width.window)
        )
        for span in k.spans(task.outputs, self.lanes, unroll=self.padded):
            start, first, end, counted = (table.load(span.whole) for table in self.columns)
            total = Variable(*rule.empty(span.lanes))
            for kw in k.loop(*taps):
                at = origin + kw * self.width.dilation
                if self.padded:
                    stride, at = int(self.walk[-1]), at + self.columns[0][0]
                    loaded = ((line + at).load(span.whole.times(stride)) for line in self.lines)
                    part = tuple(each.shuffle(range(0, each.lanes, stride)) for each in loaded)
                else:
                    real = (first <= kw) & (end > kw) & span.mask
                    pairs = zip(self.lines, rule.empty(span.lanes), strict=True)
                    part = tuple(real.where(line.gather(start + at, real), empty) for line, empty in pairs)
                total.set(*rule.merge(total.get(), self.with_column(part, start, kw), ordered=False))
            self.store(target, span, total.get(), count.to("int32") * counted, task.plane)

    def run(self) -> None:
        k, tasks, width = self.k, self.tasks, self.width
        sizes = ((self.height.out, tasks.strip), (tasks.channels, tasks.inner))
        strips, chunks = ((total + part - 1) // part for total, part in sizes)
        prepared = Variable(k.constant(-1))
        for item in k.loop(k.first, k.last):
            rest, strip = divmod(item, strips)
            rest, od = divmod(rest, self.depth.out)
            rest, chunk = divmod(rest, chunks)
            tile, n = divmod(rest, self.batch)  # the slowest, since each tile needs its tables
            c, oh, ow = chunk * tasks.inner, strip * tasks.strip, tile * tasks.tile
            inner, rows = tasks.inner.minimum(tasks.channels - c), tasks.strip.minimum(self.height.out - oh)
            outputs, depth = tasks.tile.minimum(width.out - ow), window_at(k, od, self.depth)
            with k.when(prepared.get()[0] != tile):
                self.prepare_tile(ow, outputs)
                prepared.set(tile)
            w = self.columns[0][0].maximum(0)
            end = self.columns[0][outputs - 1] + (width.window - 1) * width.dilation + 1
            x = self.x + self.x_steps.offset(n, c, depth.start, 0, w)
            target, plane = at_position(self.outputs, n, c, od, oh, ow), self.index_steps.offset(n, c)
            columns = (end.minimum(width.size) - w).maximum(0)
            self.pool(Task(x, depth, oh, rows, inner, w, columns, outputs, target, plane))
        if self.plain_pixels:
            k.builder.fence("seq_cst")

    def pool(self, task: Task) -> None:
        k, tasks, steps, inner = self.k, self.tasks, self.x_steps, task.inner
        origin = 0 - (self.columns[0][0] if self.padded else task.w) * inner
        joined = (tasks.inner == 1) | (steps.w == inner * steps.c)
        paired = (self.flags.pairs != 0).where(task.rows & -2, 0) if self.plain_pixels else 0
        for r in k.loop(0, task.rows):
            self.row_counts[r] = task.depth.counted * window_at(k, task.oh + r, self.height).counted
        for r in k.loop(0, paired, 2) if isinstance(paired, Value) else ():
            for pixel in k.loop(0, joined.where(1, task.columns)):
                at, length = r * tasks.pitch + pixel * inner, joined.where(task.columns * inner, inner)
                self.reduce_pair(task, pixel, task.oh + r - self.height.left, at, length)
        for r in k.loop(paired, task.rows):
            height = window_at(k, task.oh + r, self.height)
            for piece in k.loop(0, joined.where(1, task.columns)) if self.by_channels else (0,):
                corner, at = task.x + height.start * steps.h + piece * steps.w, (task.w + piece) * inner
                length = joined.where(task.columns * inner, inner)
                self.reduce_rows(corner, task.depth, height, r * tasks.pitch + origin + at, length)
        for r in k.loop(0, task.rows):
            along = self.along_pixels if self.by_channels else self.along_row
            along(task, r * tasks.pitch + origin, next_row(task.target, r), self.row_counts[r])
