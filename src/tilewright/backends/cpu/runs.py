"""Walk runs of axes inside CPU kernels."""

from __future__ import annotations

from collections.abc import Iterator

from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.vectors import Value


class RunWalker:
    """The launch's next scalars, as `flat_numbers` wrote them. The attributes are the first run's."""

    def __init__(self, k: KernelBuilder) -> None:
        self._k, self._count, self._runs = k, k.scalars[0], k.scalars + 1
        self.extent, self.source, self.target = (self._runs[at] for at in range(3))
        k.scalars = self._runs + 3 * self._count

    def offsets(self, counter: Value) -> tuple[Value, ...]:
        """Where a counter stands in the input and the output. The last run needs no division."""
        k = self._k
        state, last = Variable(counter, k.constant(0), k.constant(0)), 3 * (self._count - 1)
        for at in k.loop(0, last, 3):
            rest, source, target = state.get()
            rest, digit = divmod(rest, self._runs[at])
            state.set(rest, source + digit * self._runs[at + 1], target + digit * self._runs[at + 2])
        rest, source, target = state.get()
        return source + rest * self._runs[last + 1], target + rest * self._runs[last + 2]

    def segments(self, begin: Value, end: Value, most: Value | None = None) -> Iterator[tuple[Value, ...]]:
        """Cut the counters where the first run wraps around: (counter, length, source, target) for each."""
        k, state, digit = self._k, Variable(begin), Variable(begin)
        with k.when(begin >= self.extent):
            digit.set(begin % self.extent)
        for _ in k.while_loop(lambda: state.get()[0] < end):
            (counter,), (along,) = state.get(), digit.get()
            length = (self.extent - along).minimum(end - counter)
            length = length if most is None else length.minimum(most)
            yield counter, length, *self.offsets(counter)
            state.set(counter + length)
            digit.set((along + length == self.extent).where(0, along + length))
