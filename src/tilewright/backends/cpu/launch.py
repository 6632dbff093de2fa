"""Run CPU programs."""

from __future__ import annotations

from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from tilewright.backends.cpu.compile import compile_kernel
from tilewright.backends.cpu.threads import OUT_OF_MEMORY, get_num_threads, run_shared
from tilewright.core.errors import ArgumentError
from tilewright.core.program import CpuLaunch, Launcher, Slots, in_order

_WORK_PER_THREAD = 1 << 18  # waking a thread costs about as much as this many element operations


def useful_threads(launch: CpuLaunch, work_per_thread: int = _WORK_PER_THREAD) -> int:
    """The most threads that a launch has enough work for."""
    return min(launch.items, launch.work // work_per_thread)


def _bind(launch: CpuLaunch, slots: Slots) -> Launcher:
    kernel = compile_kernel(launch).entry_point  # past Numba's dispatcher
    scalars, items = np.array(launch.scalars, np.int64), launch.items
    # The extra address makes the getter return a tuple even for one buffer.
    pick = itemgetter(*map(slots.__getitem__, launch.buffers), 0)
    max_threads, at = useful_threads(launch), scalars.ctypes.data

    def run(addresses: Sequence[int], scalars: np.ndarray = scalars) -> None:
        if max_threads > 1 and (threads := min(max_threads, get_num_threads())) > 1:
            status = run_shared(kernel, (items, at, pick(addresses)), threads)
        else:
            status = kernel(0, 0, items, at, pick(addresses))
        if status == OUT_OF_MEMORY:
            raise MemoryError("a CPU kernel could not get its scratch memory")
        if status:
            raise ArgumentError(launch.refusal)

    return run


def prepare(launches: Sequence[CpuLaunch], slots: Slots) -> Launcher:
    """A function that runs the launches on buffers at the given addresses."""
    return in_order([_bind(launch, slots) for launch in launches])
