"""One problem on one device: run it, verify it, time it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from tilewright.backends.arrays import kind_of
from tilewright.backends.devices import current, place, to_numpy
from tilewright.core.device import Device
from tilewright.core.op import Expected, Op, Problem
from tilewright.engine.data import make_input
from tilewright.engine.measure import Method, Timing, measure, rotation
from tilewright.engine.verify import Mismatch, first_mismatch, poison
from tilewright.runtime.dispatch import call, interpreting, plan_for
from tilewright.runtime.plan import Request


def bytes_needed(problem: Problem, *, verify: bool) -> int:
    """Roughly the host memory that a trial takes. A reference may hold two fp64 numbers per output."""
    return problem.bytes_moved + verify * sum(2 * view.nbytes + 16 * view.size for view in problem.outputs)


@contextmanager
def running_on(device: Device) -> Iterator[None]:
    with current(device), interpreting() if device.kind == "interpret" else nullcontext():
        yield


class Trial:
    """Use it inside `running_on(device)`. `x` is the input on the device, and `host_x` on the host."""

    def __init__(
        self, op: Op, host_x: np.ndarray, arguments: tuple[Any, ...], config: Any, device: Device
    ) -> None:
        self.host_x, self.x = host_x, place(host_x, device)
        kind = kind_of("x", self.x)
        self._host_indices = op.describe(kind.view(self.x), *arguments).sample_indices()
        self.indices = [place(each, device) for each in self._host_indices]
        self.plan = plan_for(Request(op, self.x, arguments, None, config, *self.indices))
        self._request = (op, arguments, config)
        self._outputs = [kind.allocator(view, self.x)() for view in self.plan.problem.outputs]
        read = self.plan.problem.outputs[: self.plan.problem.reads_output]
        self._priors = [make_input(view, "integers", seed=1) for view in read]

    def __call__(self, x: Any, outputs: Sequence[Any] | None = None, indices: Any = None) -> Any:
        op, arguments, config = self._request
        out = outputs[0] if outputs and len(outputs) == 1 else outputs
        return call(op, x, (), arguments, out, config, *(self.indices if indices is None else [indices]))

    def expected(self) -> tuple[Expected, ...]:
        return self.plan.op.reference(self.plan.problem, self.host_x, *self._priors, *self._host_indices)

    def _fill_outputs(self, fillings: Sequence[np.ndarray]) -> None:
        for output, filling in zip(self._outputs, fillings, strict=False):
            kind_of("out", output).copy(output, place(filling, self.plan.device))

    def run(self) -> list[np.ndarray]:
        self._fill_outputs(self._priors)
        self(self.x, self._outputs)
        return [to_numpy(output).copy() for output in self._outputs]

    def verify(self, expected: Sequence[Expected]) -> tuple[list[np.ndarray], Mismatch | None]:
        """Run into outputs that are wrong everywhere beforehand, unless they are read, and compare."""
        views = self.plan.problem.outputs
        poisons = [poison(wanted, view.dtype.numpy) for wanted, view in zip(expected, views, strict=True)]
        self._fill_outputs(poisons)
        results = self.run()
        return results, first_mismatch(results, expected, poisons)

    def time(self, method: Method) -> Timing:
        """Inputs and outputs both rotate, and no allocation is timed."""
        device, nbytes = self.plan.device, self.plan.problem.bytes_moved
        count = method.copies(nbytes, device)
        arrays, end = (self.x, *self._outputs, *self.indices), 1 + len(self._outputs)
        turns = list(zip(*(rotation(array, count) for array in arrays), strict=True))
        return measure(lambda turn: self(turn[0], turn[1:end], *turn[end:]), turns, nbytes, device, method)
