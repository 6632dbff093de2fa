"""The CPU kernel of the norms and of their gradient.

Sums are in fp64. The partials are a [2, splits, batches, pieces] array. The forward pass sums x - pivot and
its square, where a cohort's pivot is the mean of its first elements. The backward pass sums dz and
dz * (x - mean), which do not cancel as a variance does, so it first adds short blocks in the work type.

A task has a few cohorts, channels and columns. What it works out for each is a vector loop too, since planes
and batches may be so small that this is most of the work.
"""

from __future__ import annotations

from collections.abc import Iterator

from tilewright.backends.cpu.kernel import KernelBuilder, Partial, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.norm.cpu.formulas import Coefficients, CpuNorm
from tilewright.ops.norm.cpu.runs import fill_runs, masked_spans, sum_lanes, sum_runs
from tilewright.ops.norm.cpu.tasks import APPLY, FINISH, ROWS_AT_ONCE, SUM, SUM_SAMPLES, NormTasks
from tilewright.ops.norm.folding import Folding

_BLOCK_VECTORS = 16  # of a plane


class _NormKernel:
    """What the tasks of a launch share. After `locate`, the methods work on one of them.

    A task has `columns` columns from `first` on, in some rows of one batch.
    """

    def __init__(self, k: KernelBuilder, norm: CpuNorm, by_planes: bool, is_batch_norm: bool) -> None:
        self.k = k
        self.norm = norm
        self.by_planes = by_planes
        self.is_batch_norm = is_batch_norm
        self.folding = folding = k.read(Folding)
        self.tasks = tasks = k.read(NormTasks)
        self.tables = {name: k.scratch(norm.work, tasks.width) for name in Coefficients._fields}
        if norm.has("partials"):
            self.pivots, *self.sums = (k.scratch("fp64", tasks.width) for _ in range(3))
        self.lanes = k.lanes(norm.work)
        self.zeros = k.constant(0, "fp64", self.lanes)
        self.empty_block = (k.constant(0, norm.work, self.lanes) if norm.is_backward else self.zeros,) * 2
        self.eps = tasks.eps.view("fp64")
        self.blocks = (tasks.width + folding.columns - 1) // tasks.width
        self.batch_pieces = folding.columns // tasks.piece
        self.all_cohorts = folding.batches * folding.columns // folding.cohort_columns
        self.cohort_size = (folding.rows * folding.inner * folding.cohort_columns).maximum(1).to("fp64")
        # A task that is narrower than a cohort has only a part of its group.
        self.group = folding.cohort_columns.minimum(tasks.width) // folding.channel_columns

    def locate(self, item: Value) -> None:
        folding, tasks = self.folding, self.tasks
        rest, block = divmod(item, self.blocks)
        self.batch, self.split = divmod(rest, tasks.launch_splits)
        self.first = block * tasks.width
        self.columns = tasks.width.minimum(folding.columns - self.first)
        self.first_row = self.split * tasks.split_rows
        self.last_row = (self.first_row + tasks.split_rows).minimum(folding.rows)
        self.first_cohort, self.into_cohort = divmod(
            self.batch * folding.columns + self.first, folding.cohort_columns
        )
        self.cohorts = (self.columns // folding.cohort_columns).maximum(1)
        self.first_piece, self.pieces = self.first // tasks.piece, self.columns // tasks.piece
        self.first_channel, self.channels = self.first, self.columns
        if not self.by_planes:
            self.first_channel //= folding.channel_columns
            self.channels //= folding.channel_columns

    def _start(self, row: Value | int, column: Value | int = 0) -> Value:
        """The offset of the first element in a row of one of the task's columns."""
        folding = self.folding
        return ((self.batch * folding.rows + row) * folding.columns + self.first + column) * folding.inner

    def _partials(self, split: Value | int, batch: Value) -> list[CpuPointer]:
        """The two fields, from the task's first piece on."""
        rows = ((self.tasks.splits * field + split) * self.folding.batches + batch for field in range(2))
        return [
            self.k.buffer("partials", "fp64") + row * self.batch_pieces + self.first_piece for row in rows
        ]

    def _each(self, count: Value) -> Iterator[Span]:
        return masked_spans(self.k, count, self.lanes)

    def _fill_tables(self, *, averaged: bool) -> None:
        """Write each column's coefficients to scratch memory. Those that the pass never uses are left out."""
        norm, tables = self.norm, self.tables
        filled = ["mean", "scale"]
        if averaged and norm.has("averages"):
            filled += ["offset", "slope"]
        for span in self._each(self.cohorts):
            mean, rstd = norm.statistics(self.first_cohort, span, self.eps)
            values = [mean, rstd]
            if "slope" in filled:
                values.append(rstd * norm.load("averages", self.first_cohort, span))
                values.append(rstd * norm.load("averages", self.all_cohorts + self.first_cohort, span) * rstd)
            for name, value in zip(filled, values, strict=True):
                tables[name].store(span.whole, value)
        if not self.is_batch_norm:
            fill_runs(self.k, [tables[name] for name in filled], self.cohorts, self.group)
        if norm.is_backward and not (averaged or norm.activation):
            filled = ["mean"]
        elif norm.activation or not norm.is_backward:
            filled.append("bias")
        if "scale" in filled:
            for span in self._each(self.channels):
                weight, bias = (norm.parameter(name, self.first_channel, span) for name in ("weight", "bias"))
                tables["scale"].store(span.whole, tables["scale"].load(span.whole) * weight)
                tables["bias"].store(span.whole, bias)
        if not self.by_planes:
            fill_runs(self.k, [tables[name] for name in filled], self.channels, self.folding.channel_columns)

    def _add(self, sums: Partial, start: Value, span: Span, around: Coefficients | Value) -> Partial:
        """Add a vector's terms to a block's two sums."""
        self.norm.prefetch(start + self.tasks.ahead, span)
        if isinstance(around, Coefficients):
            term, centred = self.norm.gradient_terms(start, span, around)
        else:
            centred = self.norm.load("x", start, span).to("fp64") - around
            term = centred = centred if span.count is None else span.mask.where(centred, 0)
        return sums[0] + term, term.apply("fmuladd", centred, sums[1])

    def _apply(self, start: Value, span: Span, coefficients: Coefficients) -> None:
        self.norm.prefetch(start + self.tasks.ahead, span, result=True)
        self.norm.store_result(start, span, coefficients)

    # Vectors along planes.

    def _plane_coefficients(self, column: Value) -> Coefficients:
        return Coefficients(*(table[column] for table in self.tables.values()))

    def _plane_pivot(self, piece: Value) -> Value:
        """The pivot of a piece's cohort. The task that has the cohort's start saves it."""
        start = self._start(0, piece * self.tasks.piece - self.into_cohort)
        total = Variable(self.zeros)
        for span in self._each(self.tasks.pivot_terms):
            total.set(total.get()[0] + self.norm.load("x", start, span).to("fp64"))
        pivot = sum_lanes(total.get()[0]) / self.tasks.pivot_terms.to("fp64")
        with self.k.when(self.split + self.into_cohort == 0):
            self.k.buffer("pivots", "fp64")[self.first_cohort + piece] = pivot
        return pivot

    def sum_planes(self) -> None:
        """A piece of several planes occurs only in a group norm, where they lie end to end."""
        k, is_backward, length = self.k, self.norm.is_backward, self.tasks.piece * self.folding.inner
        if is_backward:
            self._fill_tables(averaged=False)
        for piece in k.loop(0, self.pieces):
            around = self._plane_coefficients(piece) if is_backward else self._plane_pivot(piece)
            sums = Variable(self.zeros, self.zeros)
            for row in k.loop(self.first_row, self.last_row):
                start = self._start(row, piece * self.tasks.piece)
                for at in k.loop(0, length, _BLOCK_VECTORS * self.lanes):
                    block = Variable(*self.empty_block)
                    for span in k.spans(
                        (length - at).minimum(_BLOCK_VECTORS * self.lanes), self.lanes, unroll=False
                    ):
                        block.set(*self._add(block.get(), start + at, span, around))
                    sums.set(*(a + b.to("fp64") for a, b in zip(sums.get(), block.get(), strict=True)))
            for field, total in zip(self._partials(self.split, self.batch), sums.get(), strict=True):
                field[piece] = sum_lanes(total)

    def apply_planes(self) -> None:
        k = self.k
        self._fill_tables(averaged=True)
        for row in k.loop(self.first_row, self.last_row):
            for column in k.loop(0, self.columns):
                coefficients, start = self._plane_coefficients(column), self._start(row, column)
                for span in k.spans(self.folding.inner, self.lanes, overlap=True):
                    self._apply(start, span, coefficients)

    # Vectors along columns.

    def _spans(self) -> Iterator[Span]:
        return self.k.spans(self.columns, self.lanes, unroll=False)

    def _read_tables(self, span: Span) -> Coefficients:
        return Coefficients(*(table.load(span.whole) for table in self.tables.values()))

    def _find_column_pivots(self) -> None:
        """Give each column its cohort's pivot. The first split saves them."""
        k, rows, run = self.k, self.tasks.pivot_terms, self.folding.cohort_columns
        for span in self._each(self.columns):
            total = Variable(self.zeros)
            for row in k.loop(0, rows):
                total.set(total.get()[0] + self.norm.load("x", self._start(row), span).to("fp64"))
            self.pivots.store(span.whole, total.get()[0])
        sum_runs(k, [self.pivots], self.cohorts, run)
        for span in self._each(self.cohorts):
            pivots = self.pivots.load(span.whole) / (rows * run).maximum(1).to("fp64")
            self.pivots.store(span.whole, pivots)
            with k.when(self.split == 0):
                (k.buffer("pivots", "fp64") + self.first_cohort).store(span, pivots)
        fill_runs(k, [self.pivots], self.cohorts, run)

    def _add_rows(self, row: Value, count: int) -> None:
        starts = [self._start(row + each) for each in range(count)]
        for span in self._spans():
            around = self._read_tables(span) if self.norm.is_backward else self.pivots.load(span.whole)
            block: Partial = self.empty_block
            for start in starts:
                block = self._add(block, start, span, around)
            for sums, value in zip(self.sums, block, strict=True):
                sums.store(span.whole, sums.load(span.whole) + value.to("fp64"))

    def sum_columns(self) -> None:
        k = self.k
        if self.norm.is_backward:
            self._fill_tables(averaged=False)
        else:
            self._find_column_pivots()
        for span in self._each(self.columns):
            for sums in self.sums:
                sums.store(span.whole, self.zeros)
        tail = self.last_row - (self.last_row - self.first_row) % ROWS_AT_ONCE
        for row in k.loop(self.first_row, tail, ROWS_AT_ONCE):
            self._add_rows(row, ROWS_AT_ONCE)
        for row in k.loop(tail, self.last_row):
            self._add_rows(row, 1)
        sum_runs(k, self.sums, self.pieces, self.tasks.piece)
        for span in self._each(self.pieces):
            for field, sums in zip(self._partials(self.split, self.batch), self.sums, strict=True):
                field.store(span, sums.load(span.whole))

    def apply_columns(self) -> None:
        self._fill_tables(averaged=True)
        for row in self.k.loop(self.first_row, self.last_row):
            start = self._start(row)
            for span in self.k.spans(self.columns, self.lanes, overlap=True):
                self._apply(start, span, self._read_tables(span))

    # Merging the partials.

    def _total(self, span: Span, *, of_batches: bool = False) -> tuple[Value, ...]:
        """The pieces' two sums over all splits, or else those of the first split over all batches."""
        totals = Variable(self.zeros, self.zeros)
        for at in self.k.loop(0, self.folding.batches if of_batches else self.tasks.splits):
            fields = self._partials(0, at) if of_batches else self._partials(at, self.batch)
            totals.set(*(total + field.load(span) for total, field in zip(totals.get(), fields, strict=True)))
        return totals.get()

    def _cohort_means(self) -> Iterator[tuple[Span, Value, Value]]:
        """A loop over the cohorts, with the two means of each. `sums` must hold the pieces' totals."""
        if not self.is_batch_norm:
            sum_runs(self.k, self.sums, self.cohorts, self.folding.cohort_columns // self.tasks.piece)
        share = self.k.constant(1, "fp64") / self.cohort_size
        for span in self._each(self.cohorts):
            yield span, self.sums[0].load(span.whole) * share, self.sums[1].load(span.whole) * share

    def finish_forward(self, updates_running: bool) -> None:
        norm, cohort, size = self.norm, self.first_cohort, self.cohort_size
        for span in self._each(self.pieces):
            for sums, total in zip(self.sums, self._total(span), strict=True):
                sums.store(span.whole, total)
        for span, shift, square in self._cohort_means():
            variance = square - shift * shift
            variance = (variance < 0).where(0, variance)
            mean = (self.k.buffer("pivots", "fp64") + cohort).load(span) + shift
            mean = (variance == variance).where(mean, variance)  # an infinity makes both NaN
            norm.store("mean", cohort, span, mean)
            norm.store("rstd", cohort, span, self.k.constant(1, "fp64") / (variance + self.eps).apply("sqrt"))
            if updates_running:
                momentum = self.tasks.momentum.view("fp64")
                for name, new in (("running_mean", mean), ("running_var", variance * (size / (size - 1)))):
                    old = norm.load(name, cohort, span).to("fp64")
                    norm.store(name, cohort, span, (1 - momentum) * old + momentum * new)

    def save_running_statistics(self) -> None:
        """In inference, write the outputs `mean` and `rstd`."""
        for span in self._each(self.cohorts):
            values = self.norm.statistics(self.first_cohort, span, self.eps)
            for name, value in zip(("mean", "rstd"), values, strict=True):
                self.norm.store(name, self.first_cohort, span, value)

    def _store_parameter_gradients(self, span: Span, dbias: Value, dweight: Value) -> None:
        for name, value in (("dbias", dbias), ("dweight", dweight)):
            if self.norm.has(name):
                self.norm.store(name, self.first_channel, span, value)

    def finish_backward(self) -> None:
        """A group norm leaves each sample's share of dbias and dweight in the partials of the first split."""
        norm, rstds = self.norm, self.tables["scale"]
        for span in self._each(self.cohorts):
            rstds.store(span.whole, norm.statistics(self.first_cohort, span, self.eps)[1])
        if not self.is_batch_norm:
            fill_runs(self.k, [rstds], self.cohorts, self.group)
        for span in self._each(self.channels):
            plain, product = self._total(span)
            gradients = plain, product * rstds.load(span.whole).to("fp64")
            if self.is_batch_norm:
                self._store_parameter_gradients(span, *gradients)
            else:
                for field, value in zip(self._partials(0, self.batch), gradients, strict=True):
                    field.store(span, value)
            weight = norm.parameter("weight", self.first_channel, span).to("fp64")
            for sums, value in zip(self.sums, gradients, strict=True):
                sums.store(span.whole, weight * value)
        if norm.training:
            for span, first, second in self._cohort_means():
                norm.store("averages", self.first_cohort, span, first)
                norm.store("averages", self.all_cohorts + self.first_cohort, span, second)

    def sum_samples(self) -> None:
        for span in self._each(self.channels):
            self._store_parameter_gradients(span, *self._total(span, of_batches=True))


def normalize(
    k: KernelBuilder,
    types: str,
    by_planes: bool,
    is_batch_norm: bool,
    training: bool,
    activation: str,
    updates_running: bool,
) -> None:
    """`types` names the type of each buffer."""
    norm = CpuNorm(k, types.split(), training, activation)
    task = _NormKernel(k, norm, by_planes, is_batch_norm)
    steps = task.tasks.steps
    for item in k.loop(k.first, k.last):
        task.locate(item)
        if norm.has("partials"):
            with k.when((steps & SUM) != 0):
                if by_planes:
                    task.sum_planes()
                else:
                    task.sum_columns()
            with k.when((steps & FINISH) != 0):
                if norm.is_backward:
                    task.finish_backward()
                else:
                    task.finish_forward(updates_running)
        elif norm.has("mean") and not norm.is_backward:
            with k.when(task.split == 0):
                task.save_running_statistics()
        with k.when((steps & APPLY) != 0):
            if by_planes:
                task.apply_planes()
            else:
                task.apply_columns()
        if norm.is_backward and not is_batch_norm:
            with k.when((steps & SUM_SAMPLES) != 0):
                task.sum_samples()
