"""Time GPU work by the device's own record of each kernel, which leaves out the gaps between launches."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import torch
from torch.profiler import ProfilerActivity, profile

from tilewright.core.errors import DeviceError

_ATTEMPTS = 3  # the tracer drops a record now and then


def trace(work: Callable[[], object]) -> list[float]:
    """The seconds of each kernel and copy that `work` runs, from any library, in order."""
    torch.cuda.synchronize()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Profiler clears events")
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            work()
            torch.cuda.synchronize()
    events = [
        event for event in profiler.profiler.kineto_results.events() if event.device_type().name == "CUDA"
    ]
    return [event.duration_ns() * 1e-9 for event in sorted(events, key=lambda event: event.start_ns())]


def device_times(work: Callable[[], object], calls: int, leading: int) -> list[float]:
    """The kernel time of each of the `calls` that `work` makes, less each one's `leading` kernels."""
    for _ in range(_ATTEMPTS):
        kernels = trace(work)
        each, extra = divmod(len(kernels), calls)
        if each > leading and not extra:
            return [sum(kernels[first + leading : first + each]) for first in range(0, len(kernels), each)]
    raise DeviceError(
        f"the GPU's tracer saw {len(kernels)} kernels in {calls} calls; is another profiler attached?"
    )
