"""Turn flat indices into memory offsets inside CPU kernels."""

from __future__ import annotations

from collections.abc import Iterator

from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.vectors import Value

_FIELDS = 3  # scalars for each run: its extent and two strides


class RunWalker:
    """A list of runs (merged axes) inside a kernel. It reads them from the launch's next scalars.

    `extent`, `source` and `target` are the fastest run's extent and its strides in the input and the output.
    """

    def __init__(self, k: KernelBuilder) -> None:
        self._k = k
        self._count = k.scalars[0]
        self._runs = k.scalars + 1
        self.extent, self.source, self.target = (self._runs[at] for at in range(_FIELDS))
        k.scalars = self._runs + _FIELDS * self._count

    def offsets(self, counter: Value) -> tuple[Value, ...]:
        """The offsets of a flat index in the input and the output. The last run needs no division."""
        k = self._k
        state = Variable(counter, k.constant(0), k.constant(0))
        last = _FIELDS * (self._count - 1)
        for at in k.loop(0, last, _FIELDS):
            rest, source, target = state.get()
            rest, digit = divmod(rest, self._runs[at])
            state.set(rest, source + digit * self._runs[at + 1], target + digit * self._runs[at + 2])
        rest, source, target = state.get()
        return source + rest * self._runs[last + 1], target + rest * self._runs[last + 2]

    def segments(
        self, begin: Value, end: Value, max_length: Value | None = None
    ) -> Iterator[tuple[Value, ...]]:
        """A loop over the flat indices from `begin` to `end`, in segments that stay within the fastest run.

        It yields each segment's first index, its length, and its offsets in the input and the output.
        """
        k = self._k
        next_counter = Variable(begin)
        next_along = Variable(begin)  # the position within the fastest run
        with k.when(begin >= self.extent):
            next_along.set(begin % self.extent)
        for _ in k.while_loop(lambda: next_counter.get()[0] < end):
            (counter,) = next_counter.get()
            (along,) = next_along.get()
            length = (self.extent - along).minimum(end - counter)
            if max_length is not None:
                length = length.minimum(max_length)
            yield counter, length, *self.offsets(counter)
            next_counter.set(counter + length)
            next_along.set((along + length == self.extent).where(0, along + length))
