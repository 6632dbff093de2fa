"""Hand a program to the back end of its device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tilewright.backends import sources  # noqa: F401 (it takes its digest when Tilewright is imported)
from tilewright.backends.forks import delays_forks
from tilewright.core.device import Device
from tilewright.core.program import Launcher, Program


@delays_forks
def prepare(
    program: Program, operands: Sequence[str], device: Device, current_stream: Callable[[], int]
) -> Launcher:
    """Compile the program. The result takes the addresses of the named operands, then of the workspaces."""
    launches: Any = program.launches
    if not launches:
        return lambda addresses: None
    slots = {name: at for at, name in enumerate((*operands, *program.workspaces.names))}
    if device.kind == "cpu":
        from tilewright.backends.cpu import launch as cpu

        return cpu.prepare(launches, slots)
    if device.kind == "interpret":
        from tilewright.backends.gpu import interpret

        return interpret.prepare(launches, slots)
    from tilewright.backends.gpu import launch as gpu

    return gpu.prepare(launches, slots, device, current_stream)
