"""Compile and run CPU programs."""

from __future__ import annotations

import pkgutil
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from tilewright.backends.cpu.threads import run_split
from tilewright.backends.sources import source_digest
from tilewright.core.device import Device
from tilewright.core.program import CpuLaunch, Launcher, in_order

_WORK_PER_THREAD = 1 << 18  # waking a thread costs about as much as this many element operations


@cache
def _compile(kernel: str, traits: tuple[str | float, ...], buffers: int) -> Any:
    import numba

    function = pkgutil.resolve_name(kernel)(*traits)
    # Numba names its cache files after the function. Kernels that shared a name would share an
    # index file, and two processes that compile at once could then swap their entries. Its cache
    # notices changes to a kernel's own file only, hence the digest.
    function.__qualname__ = "_".join([function.__name__, *map(str, traits), source_digest(kernel, "cpu")])
    signature = numba.void(numba.int64, numba.int64, numba.int64[::1], *[numba.int64] * buffers)
    try:
        return numba.njit(signature, nogil=True, error_model="numpy", cache=True)(function)
    except RuntimeError:  # no writable cache folder
        return numba.njit(signature, nogil=True, error_model="numpy")(function)


def _bind(launch: CpuLaunch, device: Device) -> Launcher:
    kernel = _compile(launch.kernel, launch.traits, len(launch.buffers))
    numbers = np.array(launch.numbers, np.int64)
    parts = min(device.cores, launch.items, launch.work // _WORK_PER_THREAD)

    def run(addresses: Sequence[int]) -> None:
        used = [addresses[buffer] for buffer in launch.buffers]
        if parts > 1:
            run_split(lambda first, last: kernel(first, last, numbers, *used), launch.items, parts)
        else:
            kernel(0, launch.items, numbers, *used)

    return run


def prepare(launches: Sequence[CpuLaunch], device: Device) -> Launcher:
    """A function that runs the launches on buffers at the given addresses."""
    return in_order([_bind(launch, device) for launch in launches])
