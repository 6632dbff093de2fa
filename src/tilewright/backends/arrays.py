"""The kinds of array that callers bring, behind one interface."""

from __future__ import annotations

import ctypes
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from tilewright.backends.cpu import recycling
from tilewright.backends.cpu.host import host
from tilewright.core.device import Device
from tilewright.core.dtypes import from_numpy_dtype
from tilewright.core.errors import ArgumentError, ArgumentTypeError
from tilewright.core.views import View, alignment_of, dense_strides

_pointer_at, _HEADER_BYTES = ctypes.c_size_t.from_address, object.__basicsize__


class ArrayKind(ABC):
    """How to read, make and copy the arrays of one library."""

    label: str
    address: Callable[[Any], int]

    @abstractmethod
    def fingerprint(self, array: Any) -> Hashable:
        """Equal for arrays that may share a plan. Every call takes it, so it must be cheap."""

    @abstractmethod
    def check(self, name: str, array: Any, *, written: bool) -> None:
        """Refuse an array that kernels cannot use."""

    @abstractmethod
    def view(self, array: Any) -> View: ...

    @abstractmethod
    def byte_strides(self, array: Any) -> tuple[int, ...]: ...

    @abstractmethod
    def why_copy(self, array: Any) -> str | None:
        """The reason that a kernel cannot work on the array's memory as it is, if there is one."""

    @abstractmethod
    def device(self, array: Any) -> Device: ...

    @abstractmethod
    def allocator(self, view: View, like: Any) -> Callable[[], Any]:
        """A maker of dense arrays on the device of `like`, and of its type if that is the view's."""

    @abstractmethod
    def copy(self, target: Any, source: Any) -> None: ...

    @abstractmethod
    def to_numpy(self, array: Any) -> np.ndarray: ...

    def needs_gradient(self, array: Any) -> bool:
        return False

    def is_traced(self, array: Any) -> bool:
        """Whether the library records or transforms calls on the array, and so must see ours."""
        return False

    def stream_getter(self, array: Any) -> Callable[[], int]:
        """Gives the caller's current GPU stream."""
        return lambda: 0

    def mark_written(self, array: Any) -> None:
        """Tell the library that a kernel changed the array."""
        return


def why_misaligned(array: Any, starts_aligned: bool) -> str | None:
    steps = [stride for stride, extent in zip(array.strides, array.shape, strict=True) if extent > 1]
    if not starts_aligned or any(step % max(array.itemsize, 1) for step in steps):
        return "its elements are not aligned to their size"
    return None


def _numpy_address(array: np.ndarray) -> int:
    """The first field of NumPy's C structure. `array.ctypes.data` takes a microsecond."""
    return _pointer_at(id(array) + _HEADER_BYTES).value


class NumpyArrays(ArrayKind):
    label = "NumPy array"
    address = staticmethod(_numpy_address)

    def fingerprint(self, array: np.ndarray) -> Hashable:
        alignment = _pointer_at(id(array) + _HEADER_BYTES).value & 15  # `_numpy_address`, without the call
        return array.shape, array.strides, array.dtype, alignment, array.flags.writeable

    def check(self, name: str, array: np.ndarray, *, written: bool) -> None:
        if isinstance(array, np.ma.MaskedArray):
            raise ArgumentTypeError(
                f"{name} is a masked array, whose mask would be lost; pass {name}.filled(v)"
            )
        if array.dtype.hasobject:
            raise ArgumentTypeError(f"{name} has dtype {array.dtype}; convert it to a numeric type")
        if written and not array.flags.writeable:
            raise ArgumentError(f"{name} is read-only; pass a writable array")

    def view(self, array: np.ndarray) -> View:
        dtype = from_numpy_dtype(array.dtype)
        strides = tuple(stride // max(array.itemsize, 1) for stride in array.strides)
        return View(array.shape, strides, dtype, alignment_of(array.ctypes.data))

    def byte_strides(self, array: np.ndarray) -> tuple[int, ...]:
        return array.strides

    def why_copy(self, array: np.ndarray) -> str | None:
        if not array.dtype.isnative:
            return "its byte order is not this machine's"
        return why_misaligned(array, array.flags.aligned)

    def device(self, array: np.ndarray) -> Device:
        return host()

    def allocator(self, view: View, like: np.ndarray) -> Callable[[], np.ndarray]:
        same = view.dtype == from_numpy_dtype(like.dtype)
        dtype = like.dtype.newbyteorder("=") if same else view.dtype.numpy
        shape, strides = view.shape, tuple(stride * dtype.itemsize for stride in view.strides)
        if recycling.MIN_BYTES <= (nbytes := view.nbytes) <= recycling.MAX_BYTES:
            return lambda: np.ndarray(shape, dtype, recycling.lease(nbytes), 0, strides)
        if view.size == 0 or view.strides == dense_strides(shape):
            return partial(np.empty, shape, dtype)
        return lambda: np.ndarray(shape, dtype, None, 0, strides)  # keywords would double the time

    def copy(self, target: np.ndarray, source: np.ndarray) -> None:
        np.copyto(target, source)

    def to_numpy(self, array: np.ndarray) -> np.ndarray:
        return array


NUMPY = NumpyArrays()
KINDS: dict[type, ArrayKind] = {np.ndarray: NUMPY}


def kind_of(name: str, array: object) -> ArrayKind:
    kind = KINDS.get(type(array))
    if kind is not None:
        return kind
    torch, cupy = map(sys.modules.get, ("torch", "cupy"))  # whoever holds an array has imported its library
    if isinstance(array, np.ndarray):
        kind = NUMPY
    elif torch is not None and isinstance(array, torch.Tensor):
        from tilewright.backends.tensors import TORCH

        if type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return TORCH  # such a type may have no memory, so warm calls must not ask for its address
        kind = TORCH
    elif cupy is not None and isinstance(array, cupy.ndarray):
        from tilewright.backends.cupy_arrays import CUPY

        kind = CUPY
    else:
        raise ArgumentTypeError(
            f"{name} is a {type(array).__module__}.{type(array).__qualname__}; "
            "pass a NumPy array, a torch tensor or a CuPy array"
        )
    KINDS[type(array)] = kind
    return kind
