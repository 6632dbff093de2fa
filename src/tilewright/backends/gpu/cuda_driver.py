"""Launch compiled kernels straight through NVIDIA's driver.

Triton's launcher converts every argument on every call, and builds a C stub for each signature first.
Here the arguments are laid out once, and a call only writes the addresses and the stream. This relies
on the binary's parameter list alone, which `matches` checks against the driver's own account of it.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from tilewright.backends.gpu.signature import leaves
from tilewright.core.errors import DeviceError
from tilewright.core.program import GpuLaunch, Pointer, Scalar

_C_TYPES: dict[str, Any] = {
    "int32": ctypes.c_int32,
    "uint32": ctypes.c_uint32,
    "int64": ctypes.c_int64,
    "fp32": ctypes.c_float,
    "fp64": ctypes.c_double,
}
_SCRATCH_POINTERS = 2  # Triton appends these parameters; null serves when a kernel uses no scratch
_DEFAULT_SHARED_LIMIT = 48 << 10
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8  # CUfunction_attribute
_WRONG_CONTEXT = (201, 400)  # CUDA_ERROR_INVALID_CONTEXT and CUDA_ERROR_INVALID_HANDLE


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


@cache
def _driver() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return library if hasattr(library, "cuFuncGetParamInfo") else None


def _check(status: int) -> None:
    if status:
        text = ctypes.c_char_p()
        _call("cuGetErrorString", status, ctypes.byref(text), checked=False)
        raise DeviceError(f"the CUDA driver reports error {status}: {(text.value or b'unknown').decode()}")


def _call(name: str, *arguments: Any, checked: bool = True) -> int:
    status = getattr(_driver(), name)(*arguments)
    if checked:
        _check(status)
    return status


@cache
def _primary_context(index: int) -> ctypes.c_void_p:
    handle, context = ctypes.c_int(), ctypes.c_void_p()
    _call("cuInit", 0)
    _call("cuDeviceGet", ctypes.byref(handle), index)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), handle)
    return context


@contextmanager
def _on_device(index: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _primary_context(index))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


@cache
def _load(compiled: Any, index: int) -> ctypes.c_void_p:
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    with _on_device(index):
        _call("cuModuleLoadData", ctypes.byref(module), compiled.asm["cubin"])
        _call("cuModuleGetFunction", ctypes.byref(function), module, compiled.metadata.name.encode())
        if compiled.metadata.shared > _DEFAULT_SHARED_LIMIT:
            _call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, compiled.metadata.shared)
    return function


@cache
def _parameter_sizes(compiled: Any, index: int) -> list[int]:
    sizes: list[int] = []
    offset, size = ctypes.c_size_t(), ctypes.c_size_t()
    results = ctypes.byref(offset), ctypes.byref(size)
    function = _load(compiled, index)
    with _on_device(index):
        while not _call("cuFuncGetParamInfo", function, ctypes.c_size_t(len(sizes)), *results, checked=False):
            sizes.append(size.value)
    return sizes


def _values(launch: GpuLaunch, addresses: Any) -> list[Any]:
    """The kernel's run-time parameters. Pointers alias the slots of `addresses`."""
    values = []
    for _, leaf in leaves(launch):
        if isinstance(leaf, Pointer):
            values.append(ctypes.c_uint64.from_buffer(addresses, 8 * leaf.buffer))
        elif isinstance(leaf, Scalar):
            values.append(_C_TYPES[leaf.element](leaf.value))
    return values + [ctypes.c_uint64() for _ in range(_SCRATCH_POINTERS)]


def matches(launch: GpuLaunch, compiled: Any, index: int, buffers: int) -> bool:
    """Whether the driver is new enough, and the binary takes just the parameters that we would pass."""
    scratch = (getattr(compiled.metadata, f"{use}_scratch_size", 0) for use in ("global", "profile"))
    if _driver() is None or any(scratch):
        return False
    values = _values(launch, (ctypes.c_uint64 * buffers)())
    return _parameter_sizes(compiled, index) == [ctypes.sizeof(value) for value in values]


def prepare(
    kernels: Sequence[tuple[GpuLaunch, Any]], index: int, buffers: int, current_stream: Callable[[], int]
) -> Callable[[Sequence[int]], None]:
    """A function that launches the kernels in order, on buffers at the given addresses."""
    slots: Any = (ctypes.c_uint64 * buffers)()
    steps = []
    for launch, compiled in kernels:
        values = _values(launch, slots)
        parameters = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        config = _LaunchConfig((launch.programs, 1, 1), (32 * launch.warps, 1, 1), compiled.metadata.shared)
        steps.append((config, (ctypes.byref(config), _load(compiled, index), parameters, None), values))
    launch_kernel = getattr(_driver(), "cuLaunchKernelEx")  # noqa: B009
    lock = threading.Lock()  # the slots are shared, and the driver call releases the GIL

    def run(addresses: Sequence[int]) -> None:
        stream = current_stream()
        with lock:
            slots[:] = addresses
            for config, arguments, _ in steps:
                config.stream = stream
                status = launch_kernel(*arguments)
                if status:
                    if status in _WRONG_CONTEXT:  # a new thread, or another GPU is current
                        with _on_device(index):
                            status = launch_kernel(*arguments)
                    _check(status)

    return run
