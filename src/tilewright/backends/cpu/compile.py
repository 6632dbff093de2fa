"""Compile a CPU kernel with Numba, or load it from the disk cache."""

from __future__ import annotations

import pickle
from pathlib import Path

import numba
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.serialize import dumps

from tilewright.backends.cpu.cache import CacheEntry, load, save
from tilewright.backends.cpu.entry import as_function, piece_symbol, spec_of
from tilewright.backends.cpu.interrupts import deferred_interrupt
from tilewright.backends.sources import sources_changed
from tilewright.core.errors import DeviceError
from tilewright.core.program import CpuLaunch

_compiled: dict[str, CompileResult] = {}


def _require_jit() -> None:
    numba.config.reload_config()  # the environment may have changed since Numba was imported
    if numba.config.DISABLE_JIT:
        raise DeviceError("NUMBA_DISABLE_JIT is set, and CPU kernels cannot run as Python; unset it")


def _compile(launch: CpuLaunch, entry: CacheEntry) -> CompileResult:
    function = as_function(spec_of(launch))
    function.__qualname__ = entry.name  # it names the symbols, and all loaded kernels share one linker
    addresses = numba.types.UniTuple(numba.int64, len(launch.buffers) + 1)
    signature = numba.int64(*[numba.int64] * 4, addresses)
    (compiled,) = numba.njit(signature, nogil=True, no_cfunc_wrapper=True)(function).overloads.values()
    return compiled


def _serialize(compiled: CompileResult) -> bytes:
    return dumps(compiled._reduce())


def _deserialize(code: bytes) -> CompileResult:
    """Kernels call nothing of Numba's, so this skips loading its registries, which takes about a second."""
    return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(code))


def compile_kernel(launch: CpuLaunch) -> CompileResult:
    """Numba's compiled kernel, from memory, from the disk cache, or compiled now."""
    spec = spec_of(launch)
    if spec not in _compiled:
        _compiled[spec] = _load_or_compile(launch)
    return _compiled[spec]


def native_address(launch: CpuLaunch) -> int:
    """The address of the kernel's C function. See `piece_symbol`."""
    compiled = compile_kernel(launch)
    with global_compiler_lock:
        return compiled.library.get_pointer_to_function(piece_symbol(spec_of(launch)))


def _load_or_compile(launch: CpuLaunch) -> CompileResult:
    _require_jit()
    with global_compiler_lock, deferred_interrupt():
        entry = CacheEntry.of(launch)
        if code := load(entry):
            return _deserialize(code)
        compiled = _compile(launch, entry)
        if not sources_changed(launch.kernel):
            save(entry, _serialize(compiled))
        return compiled


def store(launch: CpuLaunch, root: Path) -> None:
    """Compile into the cache at `root`. A file that cannot be written is an error here."""
    _require_jit()
    with global_compiler_lock:
        entry = CacheEntry.of(launch)
        entry.write(root, _serialize(_compile(launch, entry)))


def is_stored(launch: CpuLaunch, root: Path) -> bool:
    """Whether the cache at `root` holds the kernel, undamaged and for this processor."""
    with global_compiler_lock:
        return CacheEntry.of(launch).read(root) is not None
