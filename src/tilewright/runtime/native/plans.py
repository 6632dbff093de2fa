"""Turn chains into the native module's plans."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch

from tilewright.backends.cpu.host import host
from tilewright.backends.forks import delays_forks
from tilewright.backends.gpu import cuda_driver
from tilewright.backends.gpu.compile import compile_launch
from tilewright.backends.gpu.support import require_fit
from tilewright.backends.tensors import dtype_of, gpu_device, torch_dtype
from tilewright.core.device import Device
from tilewright.core.errors import UnsupportedError
from tilewright.core.program import CpuLaunch, GpuLaunch
from tilewright.core.views import View, alignment_of
from tilewright.runtime.chain import Buffer, Chain

# How the module describes a tensor: its shape, strides, dtype, GPU (-1 for the CPU) and address.
TensorFacts = tuple[list[int], list[int], torch.dtype, int, int]
NativePlan = Any

_WORK_PER_THREAD = 1 << 15  # PyTorch's threads spin between calls, so they start sooner than ours


class Declined(UnsupportedError):
    """A call gets no native plan. Reports count calls by the message, so it names no size."""


def view_from(facts: TensorFacts) -> View:
    shape, strides, dtype, _, address = facts
    return View(tuple(shape), tuple(strides), dtype_of(dtype), alignment_of(address))


def device_of(tensors: Sequence[TensorFacts]) -> Device:
    """The device on which kernels can read all of these tensors."""
    if len({index for *_, index, _ in tensors}) > 1:
        raise Declined("its tensors are on several devices")
    for shape, _, dtype, _, address in tensors:
        if 0 in shape or not address or address % dtype.itemsize:
            raise Declined("a tensor is empty, or its elements are not aligned to their size")
    index = tensors[0][3]
    return host() if index < 0 else gpu_device(index)


def _on_cpu(native: ModuleType, launch: CpuLaunch, slots: Mapping[str, int]) -> Any:
    from tilewright.backends.cpu.compile import native_address
    from tilewright.backends.cpu.launch import useful_threads

    scalars, pointers = (
        np.array(launch.scalars, np.int64).tobytes(),
        [(0, slots[name]) for name in launch.buffers],
    )
    threads = min(useful_threads(launch, _WORK_PER_THREAD), 2**20)
    return native.Launch(native_address(launch), launch.items, threads, 0, scalars, pointers)


def _on_gpu(native: ModuleType, launch: GpuLaunch, slots: Mapping[str, int], device: Device) -> Any:
    if not device.sm:
        raise Declined("the native module launches on NVIDIA's GPUs only")
    compiled = compile_launch(launch, device)
    require_fit(compiled, device)
    if not cuda_driver.takes_packed_parameters(launch, compiled):
        raise Declined("this Triton's binaries need Triton's own launcher")
    packed, pointers = cuda_driver.packed_parameters(launch)
    function, threads = cuda_driver.load_function(compiled, device.index), device.warp_size * launch.warps
    places = [(offset, slots[name]) for offset, name in pointers]
    return native.Launch(function.value, launch.programs, threads, compiled.metadata.shared, packed, places)


@delays_forks
def native_plan(native: ModuleType, name: str, chain: Chain, results: Sequence[Buffer | None]) -> NativePlan:
    """Compile a chain. `name` is what the profiler shows after "tilewright::"."""
    plan, device = native.Plan(), chain.device
    plan.launches = [
        _on_cpu(native, launch, slots)
        if isinstance(launch, CpuLaunch)
        else _on_gpu(native, launch, slots, device)
        for step, slots in chain.steps
        for launch in step.program.launches
    ]
    plan.allocations = [
        native.Allocation(each.shape, each.strides, torch_dtype(each.dtype)) for each in chain.allocated
    ]
    plan.results = [-1 if each is None else each.slot for each in results]
    plan.name, plan.is_taken = f"tilewright::{name}", True
    if device.kind == "gpu":
        plan.context = cuda_driver.primary_context(device.index).value
    return plan
