"""Time a call, with its data cold or warm."""

from __future__ import annotations

import statistics
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tilewright.backends.cpu.threads import thread_map
from tilewright.backends.devices import duplicate, to_device
from tilewright.backends.launch import prepare
from tilewright.core.device import Device
from tilewright.core.integers import ceil_div
from tilewright.core.problem import Problem
from tilewright.core.program import CpuLaunch, Program

METRICS = ("latency", "tflops", "bandwidth")  # in the order of `Timing.figures`
_CACHE_MULTIPLE = 5  # data is cold once this many caches' worth of other data has passed through
_MAX_COPIES = 10_000
_MAX_ROTATED_BYTES = 1 << 30


@dataclass(frozen=True)
class Method:
    """How to time a call.

    Calls take turns on up to `rotating_count` copies of the data, so that each finds it cold. With
    `flush_cache`, the cache is also emptied before each call if those copies are too few for that.
    """

    warmup: int = 20
    repeat: int = 100
    device_timer: bool = True
    flush_cache: bool = True
    rotating_count: int = 1000

    def copies(self, nbytes: int, device: Device) -> int:
        return max(1, min(self.rotating_count, _MAX_COPIES, ceil_div(_cold_bytes(device), max(nbytes, 1))))

    def flushes(self, nbytes: int, device: Device) -> bool:
        return self.flush_cache and self.copies(nbytes, device) * nbytes < _cold_bytes(device)

    def describe(self, nbytes: int, device: Device) -> str:
        calls = f"{self.warmup} warm-up and {self.repeat} timed call(s)"
        flush = "with" if self.flushes(nbytes, device) else "without"
        return f"{calls} on {self.copies(nbytes, device)} set(s) of data, {flush} cache flushes"


@dataclass(frozen=True)
class Timing:
    """A measured time. `seconds` is the samples' median, and `noise` their interquartile range over that."""

    seconds: float
    noise: float
    samples: int

    @classmethod
    def of(cls, samples: Sequence[float]) -> Timing:
        median = statistics.median(samples)
        low, _, high = statistics.quantiles(samples, method="inclusive") if len(samples) > 1 else [median] * 3
        return cls(median, (high - low) / median, len(samples))

    def figures(self, problem: Problem) -> tuple[float, float, float]:
        """Milliseconds, TFLOPS and GB/s."""
        return (
            self.seconds * 1e3,
            problem.flops / self.seconds / 1e12,
            problem.bytes_moved / self.seconds / 1e9,
        )


def _cold_bytes(device: Device) -> int:
    return min(_CACHE_MULTIPLE * device.cache_bytes, _MAX_ROTATED_BYTES)


def rotation(array: Any, count: int) -> list[Any]:
    return [array, *(duplicate(array) for _ in range(count - 1))]


@cache
def cache_flusher(device: Device) -> Callable[[], object]:
    """A function that empties the cache. It reads a buffer, since writing one would leave dirty lines."""
    buffer = to_device(np.ones(_cold_bytes(device) // 4, np.int32), device)
    if device.kind == "gpu":
        return buffer.max
    return lambda: thread_map(np.max, np.array_split(buffer, 4 * device.cores))


def _waiter(device: Device) -> Callable[[], object]:
    if device.kind != "gpu":
        return lambda: None
    import torch

    return torch.cuda.synchronize


def measure(
    call: Callable[[Any], Any], inputs: Sequence[Any], nbytes: int, device: Device, method: Method
) -> Timing:
    """Time call(input) over the inputs in turn. Each input has `nbytes` bytes."""
    flush = cache_flusher(device) if method.flushes(nbytes, device) else None
    # Holding on to results makes the allocator hand out cold memory too.
    results: deque[Any] = deque(maxlen=len(inputs))
    turns = (inputs[turn % len(inputs)] for turn in range(1 << 62))
    warmup = method.warmup
    if warmup and not flush:
        warmup = max(warmup, len(inputs))  # a whole rotation evicts what an earlier measurement left cached
    for _ in range(warmup):
        results.append(call(next(turns)))

    if device.kind == "gpu" and method.device_timer:
        from tilewright.backends.gpu.timing import device_times, trace

        def work() -> None:
            for _ in range(method.repeat):
                if flush:
                    flush()
                results.append(call(next(turns)))

        return Timing.of(device_times(work, method.repeat, leading=len(trace(flush)) if flush else 0))

    wait = _waiter(device)
    samples = []
    for _ in range(method.repeat):
        if flush:
            flush()
        x = next(turns)
        wait()
        start = time.perf_counter()
        result = call(x)
        wait()
        samples.append(time.perf_counter() - start)
        results.append(result)
    return Timing.of(samples)


def measure_copy(bytes_moved: int, device: Device, method: Method) -> Timing:
    """Time a copy that reads and writes this many bytes in all. No kernel should be much faster."""
    size = max(1, bytes_moved // 8)
    count = method.copies(4 * size, device)
    if device.kind == "gpu":
        import torch

        sources = rotation(torch.rand(size, device=str(device)), count)
        # The copy engine wins at some sizes and a plain kernel at others.
        timings = [measure(copy, sources, 4 * size, device, method) for copy in (torch.clone, torch.neg)]
        return min(timings, key=lambda timing: timing.seconds)
    pairs = [(np.ones(size, np.float32), np.ones(size, np.float32)) for _ in range(count)]
    launch = CpuLaunch(
        "tilewright.backends.cpu.copy_kernel:copy_bytes", (), ("x", "y"), (), 4 * size, 2 * size
    )
    copy = prepare(Program((launch,)), launch.buffers, device, lambda: 0)
    return measure(copy, [[each.ctypes.data for each in pair] for pair in pairs], 4 * size, device, method)
