"""Memory for large results.

The C library hands large blocks back to the system, and faulting them in again costs more than a copy.
So a few blocks whose NumPy arrays have died are kept for the next results of their size. Tensors must own
their memory, and get huge pages instead.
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


class _Receipt(weakref.ref["_Lease"]):
    """A weak reference to a lease, which keeps the lease's block alive."""

    block = np.empty(0, np.uint8)  # stays empty if Ctrl-C cuts the making of a lease short


_spare: deque[_Receipt] = deque(maxlen=2)


class _Lease:
    """The base of a result and of all its views. When the last of them dies, the block is free."""

    def __init__(self, block: np.ndarray) -> None:
        # The callback is a C function. Python code would swallow a Ctrl-C that is pending when a result dies.
        self._receipt = _Receipt(self, _spare.append)
        self._receipt.block, start = block, block.ctypes.data
        self.__array_interface__: dict[str, Any] = {
            "data": (start + -start % CACHE_LINE_BYTES, False),
            "shape": (block.size - CACHE_LINE_BYTES,),
            "typestr": "|u1",
            "version": 3,
        }


def lease(nbytes: int) -> np.ndarray:
    """Bytes that start on a cache line. A deque's steps are atomic, so this needs no lock."""
    for _ in range(len(_spare)):
        try:
            receipt = _spare.popleft()
        except IndexError:
            break
        if receipt.block.size == nbytes + CACHE_LINE_BYTES:
            return np.asarray(_Lease(receipt.block))
        _spare.append(receipt)
    return np.asarray(_Lease(np.empty(nbytes + CACHE_LINE_BYTES, np.uint8)))


@cache
def _madvise() -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)(
        ("madvise", ctypes.CDLL(None))
    )


def ask_for_huge_pages(address: int, nbytes: int) -> None:
    """NumPy does so for its large arrays, and PyTorch does not. A refusal does no harm."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -address % mmap.PAGESIZE
        _madvise()(address + skipped, (nbytes - skipped) & -mmap.PAGESIZE, mmap.MADV_HUGEPAGE)
