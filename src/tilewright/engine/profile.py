"""Verify and time someone else's function, beside our instance and a copy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.backends.devices import to_device, to_numpy, use_device
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError, DeviceError
from tilewright.core.instance import Instance
from tilewright.core.op import Op
from tilewright.core.problem import Problem
from tilewright.core.views import View
from tilewright.engine.data import make_inputs
from tilewright.engine.harness import Harness
from tilewright.engine.measure import Method, Timing, measure, measure_copy, rotation
from tilewright.engine.verify import expected_outputs, first_mismatch, lenient
from tilewright.runtime.plan import best_instance


@dataclass(frozen=True)
class Profile:
    """The time of a user's function, of Tilewright's `instance` and of a copy, on one problem.

    A function with a wrong result has a `mismatch` and no `timing`.
    """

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


def _in_memory_order(values: np.ndarray, view: View) -> np.ndarray:
    """A dense copy whose axes lie in memory as the view's do."""
    return values.transpose(view.order).copy().transpose(np.argsort(view.order))


def profile(
    op: Op,
    problem: Problem,
    device: Device,
    function: Callable[..., Any],
    adopt: Callable[[Any], Any],
    method: Method,
) -> Profile:
    """Profile a function of the problem's inputs. It gets each one dense, and passed through `adopt`."""
    is_empty = not (problem.input.size and problem.output.size)
    if device.kind == "interpret" or problem.outputs_read or is_empty:
        raise ArgumentError("a profile needs a real device, and a problem that is not empty and has no beta")
    generated = make_inputs(problem, problem.fill)
    inputs = {name: _in_memory_order(generated[name], view) for name, view in problem.inputs.items()}
    expected = [lenient(each, problem) for each in expected_outputs(op, problem, inputs)]
    instance, _ = best_instance(op, problem, device)
    nbytes = sum(view.nbytes for view in problem.inputs)
    with use_device(device):
        placed = tuple(to_device(x, device) for x in inputs.values())
        copies = [tuple(map(adopt, each)) for each in rotation(placed, max(2, method.copies(nbytes, device)))]
        result = function(*copies[0])
        results = list(map(to_numpy, result if isinstance(result, tuple | list) else (result,)))
        if len(results) != len(expected):
            raise ArgumentError(
                f"fn returned {len(results)} array(s), and the problem has {len(expected)} output(s)"
            )
        mismatch = first_mismatch(results, expected)
        timing = None if mismatch else measure(lambda each: function(*each), copies, nbytes, device, method)
        harness = Harness(op, problem, device)
        program = instance.lower(problem, device)
        if ours_wrong := harness.verify(program):
            raise DeviceError(f"{instance} failed verification: {ours_wrong}")
        ours = harness.time(program, method)
        copy = measure_copy(problem.bytes_moved, device, method)
    return Profile(str(mismatch) if mismatch else None, timing, instance, ours, copy)
