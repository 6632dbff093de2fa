"""Compile a launch's kernel for a target. No GPU is needed."""

from __future__ import annotations

import pkgutil
import threading
from typing import Any

from tilewright.backends.gpu.signature import BinaryKey, Leaf, leaves, map_leaves
from tilewright.core.device import Device
from tilewright.core.errors import DeviceError
from tilewright.core.program import GpuLaunch, Pointer, Static

_binaries: dict[tuple[BinaryKey, Device], Any] = {}
_lock = threading.Lock()


def import_triton() -> Any:
    try:
        import triton
    except ImportError as error:
        raise DeviceError("GPU kernels need Triton; install Tilewright with its `gpu` extra") from error
    return triton


def triton_type(element: str) -> str:
    return element.replace("uint", "u").replace("int", "i")


def _leaf_type(leaf: Leaf) -> str:
    if isinstance(leaf, Static):
        return "constexpr"
    return "*" * isinstance(leaf, Pointer) + triton_type(leaf.element)


def _compile(launch: GpuLaunch, device: Device) -> Any:
    triton = import_triton()
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    if triton.knobs.runtime.interpret:
        raise DeviceError("TRITON_INTERPRET is set, so Triton cannot compile for a GPU; unset it")
    kernel = pkgutil.resolve_name(launch.kernel)
    if list(launch.arguments) != kernel.arg_names:
        raise AssertionError(f"{launch.kernel} takes {kernel.arg_names}, not {list(launch.arguments)}")
    constants, attributes = {}, {}
    for path, leaf in leaves(launch):
        if isinstance(leaf, Static):
            constants[path] = leaf.value
        elif isinstance(leaf, Pointer):
            attributes[path] = [["tt.divisibility", leaf.alignment]]
    source = ASTSource(kernel, map_leaves(launch, _leaf_type), constants, attributes)
    backend, arch = ("cuda", device.sm) if device.sm else ("hip", device.arch)
    options = {"num_warps": launch.warps, "num_stages": 1}
    if launch.max_registers and device.sm:
        options["maxnreg"] = launch.max_registers
    return triton.compile(source, GPUTarget(backend, arch, device.warp_size), options)


def compile_launch(launch: GpuLaunch, device: Device) -> Any:
    """Triton's compiled kernel, from memory, from Triton's disk cache, or compiled now."""
    key = BinaryKey.of(launch), device
    with _lock:
        if key not in _binaries:
            _binaries[key] = _compile(launch, device)
        return _binaries[key]


def binary_count() -> int:
    """How many distinct kernels this process has compiled or loaded."""
    return len(_binaries)
