"""Compile a CPU kernel with Numba, or load it from the disk cache."""

from __future__ import annotations

import pickle
from functools import cache
from pathlib import Path

import numba
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.serialize import dumps

from tilewright.backends.cpu.cache import Entry, load, save
from tilewright.backends.cpu.entry import as_function, spec_of
from tilewright.backends.cpu.interrupts import deferred_interrupt
from tilewright.backends.sources import sources_changed
from tilewright.core.errors import DeviceError
from tilewright.core.program import CpuLaunch

BUFFERS = 5
_SIGNATURE = numba.int64(*[numba.int64] * (4 + BUFFERS))


def _require_jit() -> None:
    numba.config.reload_config()  # the environment may have changed since Numba was imported
    if numba.config.DISABLE_JIT:
        raise DeviceError("NUMBA_DISABLE_JIT is set, and CPU kernels cannot run as Python; unset it")


def _compile(kernel: str, traits: tuple[str | float, ...], entry: Entry) -> CompileResult:
    function = as_function(spec_of(kernel, traits))
    function.__qualname__ = entry.name  # it names the symbols, and all loaded kernels share one linker
    (compiled,) = numba.njit(_SIGNATURE, nogil=True, no_cfunc_wrapper=True)(function).overloads.values()
    return compiled


def _serialize(compiled: CompileResult) -> bytes:
    return dumps(compiled._reduce())


def _deserialize(code: bytes) -> CompileResult:
    cpu_target.target_context.refresh()
    return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(code))


@cache
def compile_kernel(kernel: str, traits: tuple[str | float, ...]) -> CompileResult:
    """Numba's compiled kernel, from memory, from the disk cache, or compiled now.

    Python calls its `entry_point`. Its `library` has the native address of `fndesc.llvm_func_name`.
    """
    _require_jit()
    with global_compiler_lock, deferred_interrupt():
        entry = Entry.of(kernel, traits)
        if code := load(entry):
            return _deserialize(code)
        compiled = _compile(kernel, traits, entry)
        if not sources_changed(kernel):
            save(entry, _serialize(compiled))
        return compiled


def store(launch: CpuLaunch, root: Path) -> None:
    """Compile into the cache at `root`. A file that cannot be written is an error here."""
    _require_jit()
    with global_compiler_lock:
        entry = Entry.of(launch.kernel, launch.traits)
        entry.write(root, _serialize(_compile(launch.kernel, launch.traits, entry)))


def is_stored(launch: CpuLaunch, root: Path) -> bool:
    """Whether the cache at `root` holds the kernel, undamaged and for this processor."""
    with global_compiler_lock:
        return Entry.of(launch.kernel, launch.traits).read(root) is not None
