"""Whether the installed Triton compiles for a GPU, and whether a binary fits it."""

from __future__ import annotations

import importlib.util
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from tilewright.backends.targets import KNOWN_TARGETS, max_shared_bytes
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError, UnsupportedError, suggest


@cache
def _compiles(backend: str, arch: str, warp_size: int) -> bool:
    """Whether a tiny kernel compiles. A child process tries it, since LLVM aborts on an unknown target."""
    script = Path(__file__).with_name("trial_kernel.py")
    variables = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-P", str(script), backend, arch, str(warp_size)]
    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:  # the usual cache may be unusable
        variables["TRITON_CACHE_DIR"] = folder
        return subprocess.run(command, env=variables, capture_output=True).returncode == 0


def require_target(device: Device) -> None:
    """Raise unless Triton compiles for this GPU."""
    if device.arch in KNOWN_TARGETS:
        return
    backend, arch = ("cuda", str(device.sm)) if device.sm else ("hip", device.arch)
    if importlib.util.find_spec("triton") is None:
        fault = "is not a known GPU, and there is no Triton to ask"
    elif not _compiles(backend, arch, device.warp_size):
        fault = "is not a GPU that the installed Triton compiles for"
    else:
        return
    raise ArgumentError(f"target={device.arch!r} {fault}; {suggest(device.arch, KNOWN_TARGETS)}")


def require_fit(compiled: Any, device: Device) -> None:
    """Raise if the binary needs more shared memory than the GPU has. `objections` can only estimate it."""
    if compiled.metadata.shared > max_shared_bytes(device):
        raise UnsupportedError(
            f"the kernel {compiled.metadata.name} needs {compiled.metadata.shared} bytes of shared memory, "
            f"and {device.arch} has {max_shared_bytes(device)}; use an instance with a smaller tile"
        )
