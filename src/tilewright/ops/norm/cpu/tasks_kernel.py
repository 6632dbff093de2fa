"""The CPU kernel of the norms and of their gradient.

Sums are in fp64. The partials are a [fields, splits, batches, columns] array. The forward pass has three
fields: a pivot near the mean, the sum of x - pivot, and the sum of its squares. The backward pass has two:
the sum of dz, and the sum of dz * (x - mean).
"""

from __future__ import annotations

from collections.abc import Iterator

from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.vectors import TYPES, Value
from tilewright.ops.norm.cpu.formulas import Coefficients, CpuNorm
from tilewright.ops.norm.cpu.tasks import APPLY, FINISH, ROWS_AT_ONCE, SUM, SUM_SAMPLES, NormTasks
from tilewright.ops.norm.folding import Folding

# A pivot is the mean of a column's first elements. Their number bounds what an outlier among them can cancel.
_PIVOT_ROWS = 8
_PIVOT_PIXELS = 128


def _sum_lanes(vector: Value) -> Value:
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = vector.shuffle(range(half)) + vector.shuffle(range(half, 2 * half))
    return vector.like(vector.builder.extract_element(vector.code, TYPES["int32"](0)))


class _NormTask:
    """One task: the columns from `first` up to `last` of some rows of one batch."""

    def __init__(
        self,
        k: KernelBuilder,
        norm: CpuNorm,
        folding: Folding,
        tasks: NormTasks,
        item: Value,
        scratch: list[CpuPointer],
    ) -> None:
        self.k = k
        self.norm = norm
        self.folding = folding
        self.tasks = tasks
        self.tables = scratch[: len(Coefficients._fields)]
        self.sums = scratch[len(Coefficients._fields) :]
        self.lanes = k.lanes(norm.work)
        self.eps = tasks.eps.view("fp64")
        blocks = (tasks.width + folding.columns - 1) // tasks.width
        rest, block = divmod(item, blocks)
        self.batch, self.split = divmod(rest, tasks.launch_splits)
        self.first = block * tasks.width
        self.last = (self.first + tasks.width).minimum(folding.columns)
        self.first_row = self.split * tasks.split_rows
        self.last_row = (self.first_row + tasks.split_rows).minimum(folding.rows)

    def start(self, row: Value, column: Value) -> Value:
        """The offset of a column's first element in a row."""
        return ((self.batch * self.folding.rows + row) * self.folding.columns + column) * self.folding.inner

    def partials(self, field: int, split: Value, batch: Value) -> CpuPointer:
        """One row of the partials, which is indexed by column."""
        row = (self.tasks.splits * field + split) * self.folding.batches + batch
        return self.k.buffer("partials", "fp64") + row * self.folding.columns

    def cohort_of(self, column: Value) -> Value:
        return (self.batch * self.folding.columns + column) // self.folding.cohort_columns

    def coefficients(self, column: Value, *, averaged: bool) -> Coefficients:
        channel = column // self.folding.channel_columns
        return self.norm.coefficients(self.cohort_of(column), channel, self.eps, averaged=averaged)

    def terms(self, start: Value, span: Span, around: Coefficients | Value) -> tuple[Value, Value]:
        """Two factors in fp64. The partials are the sums of the first and of their product."""
        self.norm.prefetch(start + self.tasks.ahead, span)
        if isinstance(around, Coefficients):
            dz, centred = self.norm.gradient_terms(start, span, around)
            return dz.to("fp64"), centred.to("fp64")
        centred = self.norm.load("x", start, span).to("fp64") - around
        if span.count is not None:
            centred = span.mask.where(centred, 0)
        return centred, centred

    def _fill_tables(self, *, averaged: bool) -> None:
        """Write each column's coefficients to scratch memory. A vector may spill into the next channel's."""
        k, step = self.k, self.folding.channel_columns
        for column in k.loop(self.first, self.last, step):
            coefficients = self.coefficients(column, averaged=averaged)
            for table, value in zip(self.tables, coefficients, strict=True):
                table[column - self.first] = value
            for at in k.loop(1, step, self.lanes):
                for table, value in zip(self.tables, coefficients, strict=True):
                    (table + (column - self.first)).store(Span(at, self.lanes), value)

    def _apply(self, start: Value, span: Span, coefficients: Coefficients) -> None:
        self.norm.prefetch(start + self.tasks.ahead, span, result=True)
        self.norm.store_result(start, span, coefficients)

    # Vectors along planes.

    def sum_planes(self) -> None:
        k, inner = self.k, self.folding.inner
        zeros = k.constant(0, "fp64", self.lanes)
        for column in k.loop(self.first, self.last):
            fields = []
            around: Coefficients | Value
            if self.norm.is_backward:
                around = self.coefficients(column, averaged=False)
            else:
                count = inner.minimum(_PIVOT_PIXELS)
                total = Variable(zeros)
                for span in k.spans(count, self.lanes, unroll=False):
                    total.set(
                        total.get()[0]
                        + self.norm.load("x", self.start(self.first_row, column), span).to("fp64")
                    )
                around = _sum_lanes(total.get()[0]) / count.to("fp64")
                fields.append(around)
            sums = Variable(zeros, zeros)
            for row in k.loop(self.first_row, self.last_row):
                start = self.start(row, column)
                for span in k.spans(inner, self.lanes, unroll=False):
                    plain, product = sums.get()
                    a, b = self.terms(start, span, around)
                    sums.set(plain + a, a.apply("fmuladd", b, product))
            fields += map(_sum_lanes, sums.get())
            for field, value in enumerate(fields):
                self.partials(field, self.split, self.batch)[column] = value

    def apply_planes(self) -> None:
        k = self.k
        self._fill_tables(averaged=True)
        for row in k.loop(self.first_row, self.last_row):
            for column in k.loop(self.first, self.last):
                coefficients = Coefficients(*(table[column - self.first] for table in self.tables))
                start = self.start(row, column)
                for span in k.spans(self.folding.inner, self.lanes, unroll=False):
                    self._apply(start, span, coefficients)

    # Vectors along columns.

    def _spans(self) -> Iterator[Span]:
        return self.k.spans(self.last - self.first, self.lanes, unroll=False)

    def _read_tables(self, span: Span) -> Coefficients:
        return Coefficients(*(table.load(span.whole) for table in self.tables))

    def _add_rows(self, row: Value, count: int) -> None:
        pivots, plains, products = self.sums
        starts = [self.start(row + each, self.first) for each in range(count)]
        for span in self._spans():
            around = self._read_tables(span) if self.norm.is_backward else pivots.load(span.whole)
            plain, product = plains.load(span.whole), products.load(span.whole)
            for start in starts:
                a, b = self.terms(start, span, around)
                plain += a
                product = a.apply("fmuladd", b, product)
            plains.store(span.whole, plain)
            products.store(span.whole, product)

    def sum_columns(self) -> None:
        k = self.k
        pivots, plains, products = self.sums
        zeros = k.constant(0, "fp64", self.lanes)
        if self.norm.is_backward:
            self._fill_tables(averaged=False)
        for span in self._spans():
            plains.store(span.whole, zeros)
            products.store(span.whole, zeros)
            if not self.norm.is_backward:
                count = (self.last_row - self.first_row).minimum(_PIVOT_ROWS)
                total = Variable(zeros)
                for row in k.loop(self.first_row, self.first_row + count):
                    total.set(
                        total.get()[0] + self.norm.load("x", self.start(row, self.first), span).to("fp64")
                    )
                pivots.store(
                    span.whole, total.get()[0] * (k.constant(1, "fp64") / count.maximum(1).to("fp64"))
                )
        tail = self.last_row - (self.last_row - self.first_row) % ROWS_AT_ONCE
        for row in k.loop(self.first_row, tail, ROWS_AT_ONCE):
            self._add_rows(row, ROWS_AT_ONCE)
        for row in k.loop(tail, self.last_row):
            self._add_rows(row, 1)
        for span in self._spans():
            for field, sums in enumerate((plains, products) if self.norm.is_backward else self.sums):
                (self.partials(field, self.split, self.batch) + self.first).store(span, sums.load(span.whole))

    def apply_columns(self) -> None:
        self._fill_tables(averaged=True)
        for row in self.k.loop(self.first_row, self.last_row):
            start = self.start(row, self.first)
            for span in self._spans():
                self._apply(start, span, self._read_tables(span))

    # Merging the partials.

    def _cohort_size(self) -> Value:
        folding = self.folding
        return (folding.rows * folding.inner * folding.cohort_columns).maximum(1).to("fp64")

    def _moments(self, first: Value) -> Iterator[tuple[Value, ...]]:
        """A loop over the (count, pivot, sum, sum of squares) of the cohort that starts at a column."""
        k, tasks = self.k, self.tasks
        for split in k.loop(0, tasks.splits):
            rows = tasks.split_rows.minimum(self.folding.rows - split * tasks.split_rows)
            count = (rows * self.folding.inner).to("fp64")
            fields = [self.partials(field, split, self.batch) for field in range(3)]
            for column in k.loop(first, first + self.folding.cohort_columns):
                yield count, *(field[column] for field in fields)

    def finish_forward(self, updates_running: bool) -> None:
        k, norm, size = self.k, self.norm, self._cohort_size()
        zero = k.constant(0, "fp64")
        for first in k.loop(self.first, self.last, self.folding.cohort_columns):
            total = Variable(zero)
            for count, pivot, linear, _ in self._moments(first):
                total.set(total.get()[0] + (count * pivot + linear))
            centre = total.get()[0] / size
            sums = Variable(zero, zero)
            for count, pivot, linear, square in self._moments(first):
                step = centre - pivot
                moved = linear - count * step
                all_linear, all_square = sums.get()
                sums.set(all_linear + moved, all_square + (square - step * (linear + moved)))
            shift = sums.get()[0] / size
            variance = sums.get()[1] / size - shift * shift
            variance = (variance < 0).where(0, variance)
            mean = centre + shift
            cohort = self.cohort_of(first)
            norm.put("mean", cohort, mean)
            norm.put("rstd", cohort, k.constant(1, "fp64") / (variance + self.eps).apply("sqrt"))
            if updates_running:
                momentum = self.tasks.momentum.view("fp64")
                for name, new in (("running_mean", mean), ("running_var", variance * (size / (size - 1)))):
                    norm.put(
                        name, cohort, (1 - momentum) * norm.get(name, cohort).to("fp64") + momentum * new
                    )

    def save_running_statistics(self) -> None:
        """In inference, write the outputs `mean` and `rstd`."""
        for column in self.k.loop(self.first, self.last, self.folding.cohort_columns):
            cohort = self.cohort_of(column)
            for name, value in zip(("mean", "rstd"), self.norm.statistics(cohort, self.eps), strict=True):
                self.norm.put(name, cohort, value)

    def _channel_sums(self, first: Value, batch: Value) -> tuple[Value, Value]:
        """One batch's share of dbias and dweight, for the channel that starts at a column."""
        k, folding = self.k, self.folding
        sums = Variable(k.constant(0, "fp64"), k.constant(0, "fp64"))
        for split in k.loop(0, self.tasks.splits):
            plains, products = (self.partials(field, split, batch) for field in range(2))
            for column in k.loop(first, first + folding.channel_columns):
                plain, product = sums.get()
                sums.set(plain + plains[column], product + products[column])
        _, rstd = self.norm.statistics((batch * folding.columns + first) // folding.cohort_columns, self.eps)
        plain, product = sums.get()
        return plain, product * rstd.to("fp64")

    def _put_parameter_gradients(self, channel: Value, dbias: Value, dweight: Value) -> None:
        for name, value in (("dbias", dbias), ("dweight", dweight)):
            if self.norm.has(name):
                self.norm.put(name, channel, value)

    def finish_backward(self, is_batch_norm: bool) -> None:
        k, folding, size = self.k, self.folding, self._cohort_size()
        for first in k.loop(self.first, self.last, folding.cohort_columns):
            sums = Variable(k.constant(0, "fp64"), k.constant(0, "fp64"))
            for column in k.loop(first, first + folding.cohort_columns, folding.channel_columns):
                channel = column // folding.channel_columns
                dbias, dweight = self._channel_sums(column, self.batch)
                if is_batch_norm:
                    self._put_parameter_gradients(channel, dbias, dweight)
                weight = self.norm.weight(channel).to("fp64")
                plain, product = sums.get()
                sums.set(plain + weight * dbias, product + weight * dweight)
            if self.norm.training:
                for field, total in enumerate(sums.get()):
                    self.norm.put("averages", self.cohort_of(first) * 2 + field, total / size)

    def sum_samples(self) -> None:
        k, folding = self.k, self.folding
        for column in k.loop(self.first, self.last, folding.channel_columns):
            sums = Variable(k.constant(0, "fp64"), k.constant(0, "fp64"))
            for batch in k.loop(0, folding.batches):
                dbias, dweight = self._channel_sums(column, batch)
                all_dbias, all_dweight = sums.get()
                sums.set(all_dbias + dbias, all_dweight + dweight)
            self._put_parameter_gradients(column // folding.channel_columns, *sums.get())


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
    folding = k.read(Folding)
    tasks = k.read(NormTasks)
    norm = CpuNorm(k, types.split(), training, activation)
    scratch = [k.scratch(norm.work, tasks.width) for _ in Coefficients._fields]
    if norm.has("partials") and not by_planes:
        scratch += [k.scratch("fp64", tasks.width) for _ in range(3)]
    for item in k.loop(k.first, k.last):
        task = _NormTask(k, norm, folding, tasks, item, scratch)
        if norm.has("partials"):
            with k.when((tasks.steps & SUM) != 0):
                if by_planes:
                    task.sum_planes()
                else:
                    task.sum_columns()
            with k.when((tasks.steps & FINISH) != 0):
                if norm.is_backward:
                    task.finish_backward(is_batch_norm)
                else:
                    task.finish_forward(updates_running)
        elif norm.has("mean") and not norm.is_backward:
            with k.when(task.split == 0):
                task.save_running_statistics()
        with k.when((tasks.steps & APPLY) != 0):
            if by_planes:
                task.apply_planes()
            else:
                task.apply_columns()
        if norm.is_backward and not is_batch_norm:
            with k.when((tasks.steps & SUM_SAMPLES) != 0):
                task.sum_samples()
