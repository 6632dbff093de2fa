"""Compile a launch's kernel for a target. No GPU is needed."""

from __future__ import annotations

import pkgutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tilewright.backends.forks import delays_forks
from tilewright.backends.gpu.signature import BinaryKey, Leaf, leaves, map_leaves
from tilewright.backends.gpu.support import require_fit, require_target
from tilewright.core.device import Device
from tilewright.core.errors import DeviceError
from tilewright.core.integers import ceil_div
from tilewright.core.program import GpuLaunch, Pointer, Static

_binaries: dict[tuple[BinaryKey, Device], Any] = {}
_loaders: list[Callable[[GpuLaunch, Device], Any]] = []
_lock = threading.Lock()


def import_triton() -> Any:
    """The `triton` module, or an error that says how to install it."""
    try:
        import triton
    except ImportError as error:
        raise DeviceError("GPU kernels need Triton; install Tilewright with its `gpu` extra") from error
    return triton


def triton_type(element: str) -> str:
    """A type's name as Triton's signatures spell it, such as "u8" for "uint8"."""
    return element.replace("uint", "u").replace("int", "i")


def _leaf_type(leaf: Leaf) -> str:
    if isinstance(leaf, Static):
        return "constexpr"
    if isinstance(leaf, Pointer):
        return "*" + triton_type(leaf.element)
    return triton_type(leaf.element)


def triton_source(launch: GpuLaunch) -> Any:
    """What Triton compiles: the kernel with its argument types, compile-time arguments and alignments."""
    from triton.compiler import ASTSource

    kernel = pkgutil.resolve_name(launch.kernel)
    if list(launch.arguments) != kernel.arg_names:
        raise AssertionError(f"{launch.kernel} takes {kernel.arg_names}, not {list(launch.arguments)}")
    constants, attributes = {}, {}
    for path, leaf in leaves(launch):
        if isinstance(leaf, Static):
            constants[path] = leaf.value
        elif isinstance(leaf, Pointer):
            attributes[path] = [["tt.divisibility", leaf.alignment]]
    return ASTSource(kernel, map_leaves(launch, _leaf_type), constants, attributes)


def _compile(launch: GpuLaunch, device: Device) -> Any:
    triton = import_triton()
    from triton.backends.compiler import GPUTarget

    from tilewright.backends.gpu.cache import compile_cached

    if triton.knobs.runtime.interpret:
        raise DeviceError("TRITON_INTERPRET is set, so Triton cannot compile for a GPU; unset it")
    require_target(device)
    backend, arch = ("cuda", device.sm) if device.sm else ("hip", device.arch)
    # Triton versions differ on whether to fuse multiply-adds, and 3.9 warns unless the option is set.
    options = {"num_warps": launch.warps, "num_stages": 1, "enable_fp_fusion": True}
    if launch.resident > 1 and device.sm:  # 64K registers per multiprocessor, in units of 8 per thread
        options["maxnreg"] = min(255, 2048 // (launch.resident * launch.warps) // 8 * 8)
    elif launch.resident > 1:  # a compute unit has four execution units
        options["waves_per_eu"] = ceil_div(launch.resident * launch.warps, 4)
    elif launch.max_registers and device.sm:
        options["maxnreg"] = launch.max_registers
    target = GPUTarget(backend, arch, device.warp_size)
    compiled = compile_cached(launch.kernel, triton_source(launch), target, options)
    require_fit(compiled, device)
    return compiled


@contextmanager
def kernels_from(load: Callable[[GpuLaunch, Device], Any]) -> Iterator[None]:
    """Within the block, every thread takes its kernels from `load` and compiles none."""
    _loaders.append(load)
    try:
        yield
    finally:
        _loaders.pop()


@delays_forks
def compile_launch(launch: GpuLaunch, device: Device) -> Any:
    """Triton's compiled kernel, from memory, from Triton's disk cache, or compiled now."""
    if _loaders:
        return _loaders[-1](launch, device)
    key = BinaryKey.of(launch), device
    with _lock:
        if key not in _binaries:
            _binaries[key] = _compile(launch, device)
        return _binaries[key]


def binary_count() -> int:
    """How many distinct kernels this process has compiled or loaded."""
    return len(_binaries)
