"""Compile and run GPU programs."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.backends.gpu import cuda_driver
from tilewright.backends.gpu.compile import compile_launch
from tilewright.backends.gpu.signature import Leaf, map_leaves
from tilewright.backends.gpu.support import require_fit
from tilewright.core.device import Device
from tilewright.core.program import GpuLaunch, Launcher, Pointer, Slots


def _through_triton(
    kernels: Sequence[tuple[GpuLaunch, Any]], slots: Slots, device: Device, current_stream: Callable[[], int]
) -> Launcher:
    """A launcher that uses Triton's own. It takes more host time than `cuda_driver`, but runs any binary."""
    import torch

    from tilewright.backends.gpu.cache import launcher_for

    def run(addresses: Sequence[int]) -> None:
        def value(leaf: Leaf) -> Any:
            return addresses[slots[leaf.buffer]] if isinstance(leaf, Pointer) else leaf.value

        with torch.cuda.device(device.index):
            for launch, compiled in kernels:
                try:
                    run_kernel = launcher_for(compiled, launch.programs)  # the first use loads the binary
                except RuntimeError as error:
                    if device.sm:
                        cuda_driver.blame_old_driver(compiled, error)
                    raise
                run_kernel(*map_leaves(launch, value).values(), stream=current_stream())

    return run


def prepare(
    launches: Sequence[GpuLaunch], slots: Slots, device: Device, current_stream: Callable[[], int]
) -> Launcher:
    """A function that runs the launches on buffers at the given addresses."""
    kernels = [(launch, compile_launch(launch, device)) for launch in launches]
    for _, compiled in kernels:  # a build folder's binaries were not compiled here
        require_fit(compiled, device)
    direct = device.sm and os.environ.get("TILEWRIGHT_LAUNCHER") != "triton"
    if direct and all(cuda_driver.matches(*kernel) for kernel in kernels):
        return cuda_driver.prepare(kernels, slots, device.index, current_stream)
    return _through_triton(kernels, slots, device, current_stream)
