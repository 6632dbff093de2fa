"""Verify and time someone else's function, beside our instance and a copy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tilewright.backends.devices import to_device, to_numpy, use_device
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError, DeviceError
from tilewright.core.instance import Instance
from tilewright.core.op import Op
from tilewright.core.problem import Problem
from tilewright.engine.bench import lenient
from tilewright.engine.data import make_input
from tilewright.engine.harness import Harness
from tilewright.engine.measure import Method, Timing, measure, measure_copy, rotation
from tilewright.engine.verify import first_mismatch
from tilewright.runtime.plan import best_instance


@dataclass(frozen=True)
class Profile:
    """A function with a wrong result has a `mismatch` and no `timing`."""

    mismatch: str | None
    timing: Timing | None
    instance: Instance
    ours: Timing
    copy: Timing

    @property
    def verified(self) -> bool:
        return self.mismatch is None

    def __str__(self) -> str:
        def line(label: str, timing: Timing) -> str:
            share = self.copy.seconds / timing.seconds
            return (
                f"{label:11} {timing.seconds * 1e6:10.1f} µs, noise {timing.noise:5.1%}, {share:.2f} of copy"
            )

        yours = line("yours", self.timing) if self.timing else f"yours       is wrong: {self.mismatch}"
        return "\n".join(
            [yours, f"{line('Tilewright', self.ours)} ({self.instance})", line("copy", self.copy)]
        )


def profile(
    op: Op,
    problem: Problem,
    device: Device,
    function: Callable[[Any], Any],
    adopt: Callable[[Any], Any],
    method: Method,
) -> Profile:
    """`function` gets dense inputs in the problem's memory order, after `adopt`."""
    view = problem.input
    if device.kind == "interpret" or problem.outputs_read or not (view.size and problem.output.size):
        raise ArgumentError("a profile needs a real device, and a problem that is not empty and has no beta")
    if len(problem.inputs) > 1:
        raise ArgumentError(
            f"a profile passes fn one array, and this problem also reads {problem.inputs.names[1]}"
        )
    order, values = view.order, make_input(view, problem.fill)
    x = values.transpose(order).copy().transpose([order.index(axis) for axis in range(len(order))])
    expected = [lenient(each, problem) for each in op.reference(problem, x)]
    instance, _ = best_instance(op, problem, device)
    with use_device(device):
        inputs = list(map(adopt, rotation(to_device(x, device), max(2, method.copies(view.nbytes, device)))))
        result = function(inputs[0])
        results = list(map(to_numpy, result if isinstance(result, tuple | list) else (result,)))
        if len(results) != len(expected):
            raise ArgumentError(
                f"fn returned {len(results)} array(s), and the problem has {len(expected)} output(s)"
            )
        mismatch = first_mismatch(results, expected)
        timing = None if mismatch else measure(function, inputs, view.nbytes, device, method)
        harness, program = Harness(op, problem, device), instance.lower(problem, device)
        if ours_wrong := harness.verify(program):
            raise DeviceError(f"{instance} failed verification: {ours_wrong}")
        ours, copy = harness.time(program, method), measure_copy(problem.bytes_moved, device, method)
    return Profile(str(mismatch) if mismatch else None, timing, instance, ours, copy)
