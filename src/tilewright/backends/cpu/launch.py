"""Compile and run CPU programs."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import numba
import numpy as np

from tilewright.backends.cpu.entry import as_function, spec_of
from tilewright.backends.cpu.threads import OUT_OF_MEMORY, get_num_threads, run_shared
from tilewright.backends.sources import source_digest
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError
from tilewright.core.program import CpuLaunch, Launcher, in_order

_WORK_PER_THREAD = 1 << 18  # waking a thread costs about as much as this many element operations
_BUFFERS = 5


@cache
def _compile(kernel: str, traits: tuple[str | float, ...]) -> Any:
    function = as_function(spec_of(kernel, traits))
    # Numba names its cache files after the function. Kernels that shared a name would share an index
    # file, and two processes that compile at once could then swap their entries. Its cache does not
    # notice changes to our sources, hence their digest.
    identity = hashlib.sha256(repr((kernel, traits, source_digest(kernel, "cpu"))).encode())
    function.__qualname__ = f"{kernel.partition(':')[2]}_{identity.hexdigest()[:20]}"
    signature, options = (
        numba.int64(*[numba.int64] * (4 + _BUFFERS)),
        {"nogil": True, "no_cfunc_wrapper": True},
    )
    try:
        return numba.njit(signature, cache=True, **options)(function)
    except (
        RuntimeError,
        OSError,
        EOFError,
        pickle.UnpicklingError,
    ):  # no cache folder, or a full or damaged one
        return numba.njit(signature, **options)(function)


def _bind(launch: CpuLaunch) -> Launcher:
    (compiled,) = _compile(launch.kernel, launch.traits).overloads.values()
    kernel, numbers = compiled.entry_point, np.array(launch.numbers, np.int64)  # past Numba's dispatcher
    pick, items = itemgetter(*(*launch.buffers, *[0] * _BUFFERS)[:_BUFFERS]), launch.items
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
