"""Estimates of the shared memory that Triton gives a kernel, for variants' objections."""

from __future__ import annotations

from collections.abc import Iterable

from tilewright.backends.targets import max_shared_bytes
from tilewright.core.device import Device
from tilewright.core.dtypes import DType


def shared_objections(nbytes: int, device: Device) -> Iterable[str]:
    """An objection if `nbytes` of shared memory are more than a block may have."""
    if nbytes > max_shared_bytes(device):
        yield f"it needs {nbytes} bytes of shared memory, and {device.arch} has {max_shared_bytes(device)}"


def exchange_objections(
    lanes: int, vector: int, types: Iterable[DType], warps: int, device: Device
) -> Iterable[str]:
    """An objection if the threads cannot exchange their partial results through shared memory.

    Each lane holds `vector` partial results, whose fields have these `types`. To merge them across warps or
    to regroup them for a store, every thread writes one field of one lane's vector at a time.
    """
    threads = min(lanes, warps * device.warp_size)
    return shared_objections(threads * vector * max(dtype.itemsize for dtype in types), device)
