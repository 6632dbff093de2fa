"""One thread pool for every CPU kernel.

Numba's own `parallel=True` is not safe after a fork or from two Python threads, so kernels release
the GIL and run here instead.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

from tilewright.backends.cpu.host import host
from tilewright.core.arguments import as_int

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 1024
_PIECES_PER_THREAD = 4  # a thread that starts late or is interrupted leaves its share to the others
_chosen: int | None = None


def set_num_threads(count: int | None) -> None:
    """The most threads that a CPU call uses. None is the default: the CPU affinity, up to OMP_NUM_THREADS."""
    global _chosen
    _chosen = None if count is None else as_int("count", count, 1, _MOST_THREADS)


def get_num_threads() -> int:
    return _chosen or host().cores


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix="tilewright")


if hasattr(os, "register_at_fork"):  # a child inherits the pool but none of its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run_split(task: Callable[[int, int], Result], items: int, parts: int) -> list[Result]:
    """Call task(first, last) on pieces of range(items), in `parts` threads of which this is one."""
    count = min(items, parts * _PIECES_PER_THREAD) if parts > 1 else 1
    pieces, results = iter(range(count)), list[Result]()

    def work() -> None:
        results.extend([task(items * at // count, items * (at + 1) // count) for at in pieces])

    others = []
    try:
        for _ in range(parts - 1):
            try:
                others.append(_pool(get_num_threads()).submit(work))
            except RuntimeError:  # Python is shutting down, so this thread does it all
                break
        work()
    finally:
        # Tasks hold bare addresses, so not even Ctrl-C may free the arrays under them.
        others = [other for other in others if not other.cancel()]
        try:
            wait(others)
        except KeyboardInterrupt:
            wait(others)
            raise
    for other in others:
        other.result()
    return results


def thread_map(task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` on the pool, for NumPy work on large arrays."""
    return list(_pool(get_num_threads()).map(task, items))
