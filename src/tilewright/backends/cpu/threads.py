"""The threads that help with CPU kernels.

Numba's own `parallel=True` is not safe after a fork or from two Python threads, so kernels release
the GIL and run here instead.
"""

import ctypes
import itertools
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

from tilewright.backends.cpu.host import host
from tilewright.core.arguments import as_int

Item = TypeVar("Item")
Result = TypeVar("Result")

DONE, OUT_OF_MEMORY, REFUSED = range(3)  # what a kernel returns
_MAX_THREADS = 1024
_Counters = ctypes.c_int64 * 6
thread_limit = ctypes.c_int(0)  # what `set_num_threads` chose, or 0; native code reads it too


def set_num_threads(count: int | None) -> None:
    """Limit the threads that each CPU call uses, in the whole process. No result depends on the limit.

    Args:
        count: The largest number of threads. None restores the default, which is the process's CPU affinity,
            up to `OMP_NUM_THREADS`.

    Examples:
        Pool images on one thread, as a data loader's worker should:

        >>> import numpy as np, tilewright as tw
        >>> tw.set_num_threads(1)
        >>> tw.max_pool(np.zeros((8, 3, 32, 32), np.float32), 2).shape
        (8, 3, 16, 16)
        >>> tw.set_num_threads(None)
    """
    thread_limit.value = 0 if count is None else as_int("count", count, 1, _MAX_THREADS)


def get_num_threads() -> int:
    """The largest number of threads that a CPU call uses. `set_num_threads` changes it.

    Examples:
        >>> import tilewright as tw
        >>> tw.set_num_threads(1)
        >>> tw.get_num_threads()
        1
        >>> tw.set_num_threads(None)
    """
    return thread_limit.value or host().cores


class _Helpers:
    def __init__(self) -> None:
        self._jobs, self._lock, self._count = SimpleQueue[Any](), threading.Lock(), 0
        self.job_ids = itertools.count(1)
        self.newest_job = ctypes.c_int64()  # a helper that has finished watches it for more work

    def _serve(self) -> None:
        while True:
            kernel, counters, arguments = self._jobs.get()
            kernel(ctypes.addressof(counters), 0, *arguments)

    def _grow(self, count: int) -> None:
        with self._lock:
            while self._count < count:
                try:
                    threading.Thread(target=self._serve, name="tilewright", daemon=True).start()
                except RuntimeError:  # no more threads, or Python is shutting down; the caller does the rest
                    return
                self._count += 1

    def ask(self, count: int, job: Any) -> None:
        if self._count < count:
            self._grow(count)
        for _ in range(min(count, self._count)):
            self._jobs.put(job)


_helpers = cache(_Helpers)
if hasattr(os, "register_at_fork"):  # a child inherits none of the threads
    os.register_at_fork(after_in_child=_helpers.cache_clear)


def run_shared(kernel: Callable[..., int], arguments: tuple[Any, ...], threads: int) -> int:
    """Run a kernel in so many threads, of which this is one. A late helper touches only the counters."""
    helpers = _helpers()
    counters = _Counters(threads, ctypes.addressof(helpers.newest_job), next(helpers.job_ids))
    own = (ctypes.addressof(counters), 1, *arguments)
    try:
        helpers.ask(threads - 1, (kernel, counters, arguments))
    finally:  # helpers hold bare addresses, so not even Ctrl-C may free the arrays before they end
        status = kernel(*own)
    return status


def thread_map(task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` in threads, for NumPy work on large arrays."""
    items = list(items)
    if len(items) < 2:
        return list(map(task, items))
    with ThreadPoolExecutor(get_num_threads()) as pool:
        return list(pool.map(task, items))
