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

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(host().cores, thread_name_prefix="tilewright")


if hasattr(os, "register_at_fork"):  # a child inherits the pool but none of its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run_split(task: Callable[[int, int], object], items: int, parts: int) -> None:
    """Call task(first, last) on `parts` even pieces of range(items), one of them in this thread."""
    cuts = [items * part // parts for part in range(parts + 1)]
    others = []
    try:
        for part in range(1, parts):
            others.append(_pool().submit(task, cuts[part], cuts[part + 1]))
        task(0, cuts[1])
    finally:
        # Tasks hold bare addresses, so not even Ctrl-C may free the arrays under them.
        try:
            wait(others)
        except KeyboardInterrupt:
            wait(others)
            raise
    for other in others:
        other.result()


def thread_map(task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` on the pool, for NumPy work on large arrays."""
    return list(_pool().map(task, items))
