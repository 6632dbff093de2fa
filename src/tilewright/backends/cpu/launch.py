"""Run CPU programs."""

from __future__ import annotations

from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from tilewright.backends.cpu.compile import BUFFERS, compile_kernel
from tilewright.backends.cpu.threads import OUT_OF_MEMORY, get_num_threads, run_shared
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError
from tilewright.core.program import CpuLaunch, Launcher, in_order

_WORK_PER_THREAD = 1 << 18  # waking a thread costs about as much as this many element operations


def _bind(launch: CpuLaunch) -> Launcher:
    compiled = compile_kernel(launch.kernel, launch.traits)
    kernel, numbers = compiled.entry_point, np.array(launch.numbers, np.int64)  # past Numba's dispatcher
    pick, items = itemgetter(*(*launch.buffers, *[0] * BUFFERS)[:BUFFERS]), launch.items
    most_threads, at = min(items, launch.work // _WORK_PER_THREAD), numbers.ctypes.data

    def run(addresses: Sequence[int], numbers: np.ndarray = numbers) -> None:
        if most_threads > 1 and (threads := min(most_threads, get_num_threads())) > 1:
            status = run_shared(kernel, (items, at, *pick(addresses)), threads)
        else:
            status = kernel(0, 0, items, at, *pick(addresses))
        if status == OUT_OF_MEMORY:
            raise MemoryError("a CPU kernel could not get its scratch memory")
        if status:
            raise ArgumentError(launch.refusal)

    return run


def prepare(launches: Sequence[CpuLaunch], device: Device) -> Launcher:
    """A function that runs the launches on buffers at the given addresses."""
    return in_order([_bind(launch) for launch in launches])
