"""What a GPU kernel takes of a multiprocessor: registers, spills and shared memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from tilewright.engine.records import Count


class Resources(msgspec.Struct, frozen=True):
    """`registers` and `spill_bytes` are per thread, and `shared_bytes` is per block."""

    registers: Count
    spill_bytes: Count
    shared_bytes: Count


def max_resources(kernels: Iterable[Mapping[str, Any]]) -> Resources | None:
    """The largest of each figure over some kernels' descriptions. None if they have none, as on the CPU."""
    names = Resources.__struct_fields__
    described = [kernel for kernel in kernels if all(kernel.get(name) is not None for name in names)]
    if not described:
        return None
    return Resources(*(max(kernel[name] for kernel in described) for name in names))
