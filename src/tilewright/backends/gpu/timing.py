"""Time GPU work by the device's own record of each kernel, which leaves out the gaps between launches."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import torch
from torch.profiler import ProfilerActivity, profile

from tilewright.backends.torch_private import profiler_events
from tilewright.core.errors import DeviceError

_ATTEMPTS = 5  # the tracer drops a record now and then


def trace(work: Callable[[], object]) -> list[float]:
    """The seconds of each kernel and copy that `work` runs, from any library, in order."""
    torch.cuda.synchronize()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Profiler clears events")
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            work()
            torch.cuda.synchronize()
    events = [event for event in profiler_events(profiler) if event.device_type().name == "CUDA"]
    return [event.duration_ns() * 1e-9 for event in sorted(events, key=lambda event: event.start_ns())]


def complete_trace(work: Callable[[], object], is_complete: Callable[[int], bool]) -> list[float]:
    """A trace that lacks no record. `is_complete` judges that from the number of records."""
    for _ in range(_ATTEMPTS):
        if is_complete(len(kernels := trace(work))):
            return kernels
    raise DeviceError(
        f"the GPU's tracer saw {len(kernels)} kernels, not every call's; is another profiler attached?"
    )


def device_times(work: Callable[[], object], calls: int, leading: int) -> list[float]:
    """The GPU time of each of the `calls` that `work` makes, without each call's first `leading` kernels."""
    kernels = complete_trace(work, lambda count: count > leading * calls and count % calls == 0)
    per_call = len(kernels) // calls
    return [sum(kernels[first + leading : first + per_call]) for first in range(0, len(kernels), per_call)]
