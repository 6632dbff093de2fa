"""Pick a device by name, and move host data to it."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tilewright.backends.arrays import kind_of
from tilewright.backends.cpu.host import host
from tilewright.core.device import INTERPRETER, Device
from tilewright.core.errors import ArgumentError, DeviceError


def _gpu_count() -> int:
    if importlib.util.find_spec("torch") is None:
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def find_device(name: str) -> Device:
    """The device named "auto", "cpu", "gpu", "cuda", "cuda:N" or "interpret".

    "auto" is the first GPU if there is one, and otherwise the CPU.
    """
    if name == "interpret":
        os.environ["TRITON_INTERPRET"] = "1"
        return INTERPRETER
    if name == "cpu" or (name == "auto" and not _gpu_count()):
        return host()
    match = re.fullmatch(r"auto|(?:gpu|cuda)(?::([0-9]{1,4}))?", name)
    if match is None:
        raise ArgumentError(f"device={name!r} is unknown; use auto, cpu, cuda, cuda:N or interpret")
    index = int(match[1] or 0)
    if index >= _gpu_count():
        found = (
            f"{_gpu_count()} GPU(s) were found" if importlib.util.find_spec("torch") else "PyTorch is missing"
        )
        raise DeviceError(
            f"device={name!r} is not there: {found}. Use --device cpu, or install the `gpu` extra"
        )
    from tilewright.backends.tensors import gpu_device

    return gpu_device(index)


@contextmanager
def use_device(device: Device) -> Iterator[None]:
    """Within the block, the device is PyTorch's current one."""
    if device.kind != "gpu":
        yield
        return
    import torch

    with torch.cuda.device(device.index):
        yield


def to_device(array: np.ndarray, device: Device) -> Any:
    """The array as a tensor on a GPU. For any other device, it is the same NumPy array."""
    if device.kind != "gpu":
        return array
    from tilewright.backends.tensors import from_numpy

    return from_numpy(array, str(device))


def duplicate(array: Any) -> Any:
    """A copy of an array, a tensor or a tuple of them, in the same memory order."""
    if isinstance(array, tuple):
        return tuple(map(duplicate, array))
    return array.copy(order="K") if isinstance(array, np.ndarray) else array.clone()


def to_numpy(array: Any) -> np.ndarray:
    return kind_of("array", array).to_numpy(array)


def toolchain(device: Device) -> dict[str, str]:
    """The versions of what compiles and runs this device's kernels."""
    if device.kind == "cpu":
        import numba

        return {"numba": numba.__version__}
    import triton

    if device.kind == "interpret":
        return {"triton": triton.__version__}
    import torch

    platform = {"rocm": torch.version.hip} if torch.version.hip else {"cuda": torch.version.cuda}
    return {**platform, "triton": triton.__version__, "torch": str(torch.__version__)}


def all_devices() -> list[Device]:
    return [host(), *(find_device(f"cuda:{index}") for index in range(_gpu_count()))]
