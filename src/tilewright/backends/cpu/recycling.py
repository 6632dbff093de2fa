"""Memory for large results.

The C library hands large blocks back to the system, and faulting them in again costs more than a copy.
So when a NumPy result is freed, its block is kept for the next result of that size. Tensors must own their
memory, so they get huge pages instead.
"""

from __future__ import annotations

import ctypes
import mmap
import weakref
from collections import deque
from functools import cache
from typing import Any

import numpy as np

from tilewright.backends.cpu.host import CACHE_LINE_BYTES

MIN_BYTES = 4 << 20
MAX_BYTES = 128 << 20


class _LeaseRef(weakref.ref["_Lease"]):
    """A weak reference to a lease. It owns the lease's block, so the block outlives the lease."""

    block = np.empty(0, np.uint8)  # stays empty if Ctrl-C interrupts `_Lease.__init__`


_spare: deque[_LeaseRef] = deque(maxlen=2)


class _Lease:
    """The `base` of a result and of its views. When the last of them is freed, the block becomes spare."""

    def __init__(self, block: np.ndarray) -> None:
        # The callback is a C function. Python code would swallow a Ctrl-C that is pending when a result dies.
        self._ref = _LeaseRef(self, _spare.append)
        self._ref.block = block
        start = block.ctypes.data
        self.__array_interface__: dict[str, Any] = {
            "data": (start + (-start % CACHE_LINE_BYTES), False),
            "shape": (block.size - CACHE_LINE_BYTES,),
            "typestr": "|u1",
            "version": 3,
        }


def lease(nbytes: int) -> np.ndarray:
    """An array of `nbytes` bytes that starts on a cache line, from a spare block if one has that size."""
    # A deque's operations are atomic, so this needs no lock.
    for _ in range(len(_spare)):
        try:
            ref = _spare.popleft()
        except IndexError:
            break
        if ref.block.size == nbytes + CACHE_LINE_BYTES:
            return np.asarray(_Lease(ref.block))
        _spare.append(ref)
    return np.asarray(_Lease(np.empty(nbytes + CACHE_LINE_BYTES, np.uint8)))


@cache
def _madvise() -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)(
        ("madvise", ctypes.CDLL(None))
    )


def ask_for_huge_pages(address: int, nbytes: int) -> None:
    """Ask Linux for huge pages, as NumPy does for large arrays and PyTorch does not. It may refuse."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -address % mmap.PAGESIZE
        _madvise()(address + skipped, (nbytes - skipped) & -mmap.PAGESIZE, mmap.MADV_HUGEPAGE)
