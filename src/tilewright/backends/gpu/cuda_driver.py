"""Launch compiled kernels straight through NVIDIA's driver.

Triton's launcher converts every argument on every call, and builds a C stub for each signature first.
Here the arguments are laid out once, and a call only writes the addresses and the stream. This relies
on the binary's parameter list alone, which `matches` checks against its PTX.
"""

from __future__ import annotations

import ctypes
import operator
import re
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from tilewright.backends.gpu.signature import leaves
from tilewright.core.errors import DeviceError
from tilewright.core.program import GpuLaunch, Launcher, Pointer, Slots, Static, in_order

_C_TYPES: dict[str, Any] = {
    "int32": ctypes.c_int32,
    "uint32": ctypes.c_uint32,
    "int64": ctypes.c_int64,
    "fp32": ctypes.c_float,
    "fp64": ctypes.c_double,
}
_BUFFER_POINTER, _BUFFER_SIZE = 1, 2  # CU_LAUNCH_PARAM_*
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
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def needed_cuda(compiled: Any) -> int:
    """The major CUDA version whose driver loads this binary: that of the assembler that made it."""
    # Triton writes the newest PTX version that its assembler knows. PTX 8 is CUDA 12, and PTX 9 is CUDA 13.
    (ptx_major,) = re.findall(r"^\.version (\d+)\.", compiled.asm["ptx"], re.MULTILINE)
    return int(ptx_major) + 4


def blame_old_driver(compiled: Any, error: Exception) -> None:
    """For a binary that did not load: raise a clearer error if the driver is older than it."""
    version = ctypes.c_int()
    if _driver() is None or _call("cuDriverGetVersion", ctypes.byref(version), checked=False):
        return
    major, minor, needed = version.value // 1000, version.value % 1000 // 10, needed_cuda(compiled)
    if major < needed:
        raise DeviceError(
            f"the kernel needs an NVIDIA driver for CUDA {needed} or newer, and this one is for CUDA "
            f"{major}.{minor}; update the driver, or compile with an older Triton"
        ) from error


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
def primary_context(index: int) -> ctypes.c_void_p:
    handle, context = ctypes.c_int(), ctypes.c_void_p()
    _call("cuInit", 0)
    _call("cuDeviceGet", ctypes.byref(handle), index)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), handle)
    return context


@contextmanager
def _on_device(index: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", primary_context(index))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


@cache
def _load(cubin: bytes, name: str, shared: int, index: int) -> ctypes.c_void_p:
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    with _on_device(index):
        _call("cuModuleLoadData", ctypes.byref(module), cubin)
        _call("cuModuleGetFunction", ctypes.byref(function), module, name.encode())
        if shared > _DEFAULT_SHARED_LIMIT:
            _call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
    return function


def load_function(compiled: Any, index: int) -> ctypes.c_void_p:
    """The driver's handle of a compiled kernel on a GPU."""
    try:
        return _load(compiled.asm["cubin"], compiled.metadata.name, compiled.metadata.shared, index)
    except DeviceError as error:
        blame_old_driver(compiled, error)
        raise


def _parameter_sizes(compiled: Any) -> list[int]:
    signature = compiled.asm["ptx"].partition(".entry")[2].partition(")")[0]
    return [int(bits or 0) // 8 for bits in re.findall(r"\.param\s+(?:\.[busf](\d+))?", signature)]


def _parameters(launch: GpuLaunch) -> list[Any]:
    """Each run-time parameter as a C value. Pointers are filled in at each call."""
    passed = [leaf for _, leaf in leaves(launch) if not isinstance(leaf, Static)]
    own = [
        ctypes.c_uint64() if isinstance(leaf, Pointer) else _C_TYPES[leaf.element](leaf.value)
        for leaf in passed
    ]
    return own + [ctypes.c_uint64()] * _SCRATCH_POINTERS


def _leading_buffers(launch: GpuLaunch) -> list[str]:
    """The buffers that the kernel's first parameters point to, or none if a pointer comes later."""
    found = [(at, leaf.buffer) for at, (_, leaf) in enumerate(leaves(launch)) if isinstance(leaf, Pointer)]
    return [buffer for _, buffer in found] if found[-1][0] == len(found) - 1 else []


def packed_parameters(launch: GpuLaunch) -> tuple[bytes, list[tuple[int, str]]]:
    """The parameters' bytes, and for each pointer among them its offset and its buffer."""
    packed, offsets = b"", []
    for value in map(bytes, _parameters(launch)):
        packed += bytes(-len(packed) % len(value)) + value  # each is aligned to its size
        offsets.append(len(packed) - len(value))
    passed = zip(offsets, (leaf for _, leaf in leaves(launch) if not isinstance(leaf, Static)), strict=False)
    return packed, [(offset, leaf.buffer) for offset, leaf in passed if isinstance(leaf, Pointer)]


def takes_packed_parameters(launch: GpuLaunch, compiled: Any) -> bool:
    scratch = (getattr(compiled.metadata, f"{use}_scratch_size", 0) for use in ("global", "profile"))
    return not any(scratch) and _parameter_sizes(compiled) == list(map(ctypes.sizeof, _parameters(launch)))


def matches(launch: GpuLaunch, compiled: Any) -> bool:
    """Whether the driver is new enough, and the binary takes just the parameters that we would pass."""
    usable = hasattr(_driver(), "cuLaunchKernelEx") and len(_leading_buffers(launch)) >= 2
    return usable and takes_packed_parameters(launch, compiled)


def _bind(
    launch: GpuLaunch, compiled: Any, slots: Slots, index: int, current_stream: Callable[[], int]
) -> Launcher:
    packed, head = packed_parameters(launch)[0], ctypes.sizeof(_LaunchConfig)
    # The parameters follow the configuration, so that one write updates the stream and every pointer.
    block, buffers = bytearray(head) + packed, _leading_buffers(launch)
    write, places = struct.Struct(f"Q16x{len(buffers)}Q").pack_into, [slots[name] for name in buffers]
    pick = None if places == list(range(len(slots))) else operator.itemgetter(*places)
    config, stream_at = _LaunchConfig.from_buffer(block), _LaunchConfig.stream.offset
    config.grid, config.block = (launch.programs, 1, 1), (32 * launch.warps, 1, 1)
    config.shared_bytes = compiled.metadata.shared
    extra = (ctypes.c_uint64 * 6)(
        _BUFFER_POINTER, ctypes.addressof(config) + head, _BUFFER_SIZE, 0, 0, len(packed)
    )
    extra[3] = ctypes.addressof(extra) + 5 * 8  # the list ends at the second 0, and the size lies behind it
    function = load_function(compiled, index)
    arguments = (ctypes.byref(config), function, None, ctypes.byref(extra))
    launch_kernel = getattr(_driver(), "cuLaunchKernelEx")  # noqa: B009
    lock = threading.Lock()  # the block is shared, and the driver call releases the GIL

    def run(addresses: Sequence[int]) -> None:
        with lock:
            write(block, stream_at, current_stream(), *(pick(addresses) if pick else addresses))
            if status := launch_kernel(*arguments):
                if status in _WRONG_CONTEXT:  # a new thread, or another GPU is current
                    with _on_device(index):
                        status = launch_kernel(*arguments)
                _check(status)

    return run


def prepare(
    kernels: Sequence[tuple[GpuLaunch, Any]], slots: Slots, index: int, current_stream: Callable[[], int]
) -> Launcher:
    """A function that launches the kernels in order, on buffers at the given addresses."""
    return in_order([_bind(launch, compiled, slots, index, current_stream) for launch, compiled in kernels])
