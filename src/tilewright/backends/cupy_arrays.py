"""CuPy arrays. They need Triton, but not PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import cupy
import numpy as np

from tilewright.backends.arrays import ArrayKind, why_misaligned
from tilewright.core.device import Device
from tilewright.core.dtypes import from_numpy_dtype
from tilewright.core.views import View, alignment_of


@cache
def _gpu_device(index: int) -> Device:
    found = cupy.cuda.runtime.getDeviceProperties(index)
    if cupy.cuda.runtime.is_hip:
        arch = found["gcnArchName"].decode().split(":")[0]
    else:
        arch = f"sm_{found['major']}{found['minor']}"
    return Device(
        "gpu", arch, found["name"].decode(), index, found["multiProcessorCount"], found["l2CacheSize"]
    )


def _address(array: Any) -> int:
    return array.data.ptr


class CupyArrays(ArrayKind):
    """How the runtime reads, allocates and copies CuPy arrays."""

    label = "CuPy array"
    address = staticmethod(_address)

    def fingerprint(self, array: Any) -> Hashable:
        memory = array.data
        return array.shape, array.strides, array.dtype, memory.ptr & 15, memory.device_id

    def check(self, name: str, array: Any, *, written: bool) -> None:
        """Nothing to check: every CuPy array is in a GPU's memory, and is writable."""

    def view(self, array: Any) -> View:
        strides = tuple(stride // array.itemsize for stride in array.strides)
        dtype = from_numpy_dtype(array.dtype)
        return View(array.shape, strides, dtype, alignment_of(array.data.ptr))

    def byte_strides(self, array: Any) -> tuple[int, ...]:
        return array.strides

    def why_copy(self, array: Any) -> str | None:
        return why_misaligned(array, array.data.ptr % array.itemsize == 0)

    def device(self, array: Any) -> Device:
        return _gpu_device(array.data.device_id)

    def allocator(self, view: View, like: Any) -> Callable[[], Any]:
        dtype = like.dtype if view.dtype == from_numpy_dtype(like.dtype) else view.dtype.numpy
        device = like.device
        order = view.order
        shape = [view.shape[axis] for axis in order]
        inverse_order = [order.index(axis) for axis in range(len(order))]

        def allocate() -> Any:
            with cupy.cuda.Device(device.id):
                return cupy.ndarray(shape, dtype).transpose(inverse_order)

        return allocate

    def copy(self, target: Any, source: Any) -> None:
        bits = f"u{source.itemsize}" if source.itemsize <= 8 else source.dtype  # CuPy lacks some small types
        with cupy.cuda.Device(source.device.id):
            cupy.copyto(target.view(bits), source.view(bits))

    def to_numpy(self, array: Any) -> np.ndarray:
        return array.get()

    def stream_getter(self, array: Any) -> Callable[[], int]:
        index = array.device.id
        return lambda: cupy.cuda.get_current_stream(index).ptr


CUPY = CupyArrays()
