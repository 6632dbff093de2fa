"""Hand a program to the back end of its device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilewright.backends import sources  # noqa: F401 (it takes its digest when Tilewright is imported)
from tilewright.backends.forks import delays_forks
from tilewright.core.device import Device
from tilewright.core.program import Launcher, Program


@delays_forks
def prepare(program: Program, device: Device, current_stream: Callable[[], int]) -> Launcher:
    """Compile the program. The result runs it on buffers at the given addresses."""
    launches: Any = program.launches
    if not launches:
        return lambda addresses: None
    if device.kind == "cpu":
        from tilewright.backends.cpu import launch as cpu

        return cpu.prepare(launches, device)
    if device.kind == "interpret":
        from tilewright.backends.gpu import interpret

        return interpret.prepare(launches)
    from tilewright.backends.gpu import launch as gpu

    return gpu.prepare(launches, device, current_stream)
