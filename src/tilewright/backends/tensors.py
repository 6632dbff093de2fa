"""PyTorch tensors, on the CPU or a GPU."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cache, partial

import numpy as np
import torch
from torch.autograd import forward_ad

from tilewright.backends.arrays import KINDS, ArrayKind
from tilewright.backends.cpu.host import host
from tilewright.backends.cpu.recycling import MIN_BYTES, ask_for_huge_pages
from tilewright.backends.torch_private import (
    TensorGuards,
    are_transforms_active,
    current_raw_stream,
    dispatch_mode_count,
    empty_strided_cpu,
    empty_strided_cuda,
    is_forward_mode_on,
    is_jit_tracing,
)
from tilewright.core.device import Device
from tilewright.core.dtypes import DType, from_library
from tilewright.core.errors import ArgumentError, ArgumentTypeError, TilewrightError
from tilewright.core.views import VECTOR_BYTES, View, alignment_of

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}
_is_grad_enabled = torch.is_grad_enabled
_MAX_SHAPES, _MAX_GUARDS_PER_SHAPE = 4096, 32
_guards: dict[torch.Size, tuple[Callable[[torch.Tensor], bool], ...]] = {}


@cache
def gpu_device(index: int) -> Device:
    properties = torch.cuda.get_device_properties(index)
    if torch.version.hip:
        arch = properties.gcnArchName.split(":")[0]
    else:
        arch = f"sm_{properties.major}{properties.minor}"
    return Device(
        "gpu", arch, properties.name, index, properties.multi_processor_count, properties.L2_cache_size
    )


def torch_dtype(dtype: DType) -> torch.dtype:
    return getattr(torch, dtype.library_name)


def dtype_of(dtype: torch.dtype) -> DType:
    return from_library(str(dtype).removeprefix("torch."), dtype.itemsize)


def from_numpy(array: np.ndarray, device: object) -> torch.Tensor:
    """A tensor with the array's values and memory order, small types included."""
    bits = array.view(str(_BITS[array.itemsize]).removeprefix("torch."))
    if not bits.flags.writeable or min(bits.strides, default=0) < 0:
        bits = bits.copy(order="K")
    return torch.from_numpy(bits).to(device).view(getattr(torch, array.dtype.name))


def _has_tangent(tensor: torch.Tensor) -> bool:
    return is_forward_mode_on() and forward_ad.unpack_dual(tensor).tangent is not None


def refuse_tangent(name: str, tensor: torch.Tensor) -> None:
    if _has_tangent(tensor):
        raise ArgumentError(f"{name} carries a forward-mode gradient, which would be lost; use reverse mode")


def lost_gradient(name: str) -> ArgumentError:
    return ArgumentError(
        f"{name} requires grad, and writing into out would lose its gradient; "
        f"leave out out, pass {name}.detach(), or call under torch.no_grad()"
    )


def _is_tracing() -> bool:
    return bool(dispatch_mode_count() or is_jit_tracing() or are_transforms_active())


def view_of(tensor: torch.Tensor, alignment: int = VECTOR_BYTES) -> View:
    """The tensor needs no memory, and its sizes may be symbols."""
    shape = map(int, tensor.shape) if is_jit_tracing() else tensor.shape  # torch.jit makes them tensors
    return View(tuple(shape), tensor.stride(), dtype_of(tensor.dtype), alignment)


def _new_guard(tensor: torch.Tensor) -> Callable[[torch.Tensor], bool]:
    """A test that only tensors like this one pass."""
    assert TensorGuards is not None
    guard = TensorGuards(tensor, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
    if len(_guards) >= _MAX_SHAPES:
        _guards.clear()
    _guards[tensor.shape] = (guard, *_guards.get(tensor.shape, ()))[:_MAX_GUARDS_PER_SHAPE]
    return guard


def _on_huge_pages(allocate: Callable[[], torch.Tensor]) -> torch.Tensor:
    tensor = allocate()
    ask_for_huge_pages(tensor.data_ptr(), tensor.nbytes)
    return tensor


class TorchTensors(ArrayKind):
    label = "torch tensor"
    address = staticmethod(torch.Tensor.data_ptr)

    def fingerprint(self, array: torch.Tensor) -> Hashable:
        address = array.data_ptr()
        if address and not (dispatch_mode_count() or is_forward_mode_on()):
            for accepts in _guards.get(array.shape, ()):
                if accepts(array):
                    return accepts, address & 15, _is_grad_enabled()
            if TensorGuards:
                return _new_guard(array), address & 15, _is_grad_enabled()
        traits = (array.dtype, array.device, array.is_neg(), array.is_conj())
        watchers = (self.needs_gradient(array), _is_tracing())
        return array.shape, array.stride(), traits, watchers, address & 15 if address else None

    def needs_gradient(self, array: torch.Tensor) -> bool:
        return (array.requires_grad and torch.is_grad_enabled()) or _has_tangent(array)

    def is_traced(self, array: torch.Tensor) -> bool:
        return isinstance(array, torch.Tensor) and (
            type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
            or array.is_meta
            or _is_tracing()
        )

    def check(self, name: str, array: torch.Tensor, *, written: bool) -> None:
        if array.device.type not in ("cpu", "cuda"):
            raise ArgumentError(f"{name} is on {array.device}; move it to the CPU or to a CUDA or ROCm GPU")
        if array.layout != torch.strided or array.is_nested or array.is_quantized:
            raise ArgumentTypeError(f"{name} is sparse, nested or quantized; pass a plain dense tensor")
        try:
            has_memory = array.data_ptr() != 0 or array.numel() == 0
        except RuntimeError:
            has_memory = False
        if not has_memory:
            raise ArgumentTypeError(f"{name} has no memory of its own; pass a plain tensor")
        if written and self.needs_gradient(array):
            raise lost_gradient(name)

    def is_readable(self, array: torch.Tensor) -> bool:
        """Whether kernels can read the tensor as it is."""
        try:
            self.check("x", array, written=False)
        except TilewrightError:
            return False
        return self.why_copy(array) is None

    def view(self, array: torch.Tensor) -> View:
        return view_of(array, alignment_of(array.data_ptr()))

    def byte_strides(self, array: torch.Tensor) -> tuple[int, ...]:
        return tuple(stride * array.element_size() for stride in array.stride())

    def why_copy(self, array: torch.Tensor) -> str | None:
        if array.is_neg() or array.is_conj():
            return "it is a lazily negated or conjugated view"
        if array.data_ptr() % array.element_size():
            return "its elements are not aligned to their size"
        return None

    def device(self, array: torch.Tensor) -> Device:
        return gpu_device(array.device.index) if array.is_cuda else host()

    def allocator(self, view: View, like: torch.Tensor) -> Callable[[], torch.Tensor]:
        dtype = torch_dtype(view.dtype)
        if empty_strided_cuda and like.is_cuda and torch.cuda.device_count() == 1:
            return partial(empty_strided_cuda, view.shape, view.strides, dtype)
        if empty_strided_cpu and like.is_cpu and view.nbytes < MIN_BYTES:
            return partial(empty_strided_cpu, view.shape, view.strides, dtype)
        allocate = partial(torch.empty_strided, view.shape, view.strides, dtype=dtype, device=like.device)
        return partial(_on_huge_pages, allocate) if like.is_cpu and view.nbytes >= MIN_BYTES else allocate

    def copy(self, target: torch.Tensor, source: torch.Tensor) -> None:
        if self.why_copy(source) or self.why_copy(target):
            target.copy_(source)
        else:  # as bits, since PyTorch cannot copy every small type
            bits = _BITS[source.element_size()]
            target.detach().view(bits).copy_(source.detach().view(bits))

    def to_numpy(self, array: torch.Tensor) -> np.ndarray:
        bits = array.detach().resolve_conj().resolve_neg().view(_BITS[array.element_size()])
        return bits.cpu().numpy().view(self.view(array).dtype.numpy)

    def stream_getter(self, array: torch.Tensor) -> Callable[[], int]:
        if not array.is_cuda:
            return super().stream_getter(array)
        assert current_raw_stream is not None
        return partial(current_raw_stream, array.device.index)

    def mark_written(self, array: torch.Tensor) -> None:
        torch.autograd.graph.increment_version(array)


TORCH = TorchTensors()
KINDS[torch.Tensor] = TORCH
