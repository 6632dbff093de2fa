"""Make a fork wait until no other thread is planning or compiling.

A child inherits every lock, but only the thread that forked. A compiler's lock or a module's import lock
that another thread held would never be released there.
"""

# These two modules take locks before a fork, and a compiling thread needs those locks to finish. So our hook
# must run before theirs. Hooks run in the reverse order of registration, so we import them first.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# One lock for each thread, so that threads wait only for a fork and not for each other.
_thread_locks: dict[int, threading.RLock] = {}
_registry_lock = threading.RLock()
_forking = threading.local()


def delays_forks(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """A decorator for a function that imports or compiles. Other threads' forks wait until it returns."""

    @wraps(function)
    def guarded(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        thread = threading.get_ident()
        if thread not in _thread_locks:
            with _registry_lock:
                _thread_locks[thread] = threading.RLock()
        with _thread_locks[thread]:
            return function(*args, **kwargs)

    return guarded


def _acquire_all() -> None:
    _forking.held = held = ExitStack()
    held.enter_context(_registry_lock)
    for lock in _thread_locks.values():
        held.enter_context(lock)
    # The program's own Numba functions compile under the same two locks as our kernels.
    if numba_lock := getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None):
        held.enter_context(numba_lock)
        held.enter_context(sys.modules["llvmlite.binding.ffi"].lib._lock)


def _release_all() -> None:
    _forking.held.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all)
