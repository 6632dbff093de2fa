"""Guards around Triton's disk cache.

- Triton's key misses the code behind compile-time records, so ours adds the digest of the sources.
- Triton loads its files unchecked, so we keep a checksum beside them.
- Triton fails without a writable cache, so we then give it a temporary one.
"""

from __future__ import annotations

import hashlib
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import triton
from triton.compiler import ASTSource
from triton.runtime.cache import get_cache_manager

from tilewright.backends.cache_warning import warn_once
from tilewright.backends.sources import source_digest, sources_changed

Result = TypeVar("Result")

_CHECKSUM_FILE = "tilewright.sha256"
# Triton cannot be asked to drop an entry. So a kernel has several keys, and uses the first undamaged one.
_KEYS_PER_KERNEL = 8


class _KeyedSource(ASTSource):  # type: ignore[misc]
    """A kernel's source, with `key` added to its cache key. `compiled` becomes True on a cache miss."""

    def __init__(self, source: Any, key: str) -> None:
        self.__dict__.update(vars(source))
        self._key = key
        self.compiled = False

    def hash(self) -> str:
        return hashlib.sha256(f"{super().hash()} {self._key}".encode()).hexdigest()

    def make_ir(self, *args: Any, **kwargs: Any) -> Any:
        self.compiled = True
        return super().make_ir(*args, **kwargs)


def _checksum(compiled: Any) -> bytes:
    """A checksum of what Triton has read from an entry's files."""
    digest = hashlib.sha256(json.dumps(compiled.metadata._asdict(), default=vars, sort_keys=True).encode())
    for _, content in sorted(compiled.asm.items()):
        digest.update(content if isinstance(content, bytes) else content.encode())
    return digest.hexdigest().encode()


def _is_intact(compiled: Any) -> bool:
    path = get_cache_manager(compiled.hash).get_file(_CHECKSUM_FILE)
    return path is not None and Path(path).read_bytes() == _checksum(compiled)


def _compile_checked(kernel: str, source: Any, target: Any, options: dict[str, Any]) -> Any:
    cause = "its entries are damaged"
    for attempt in range(_KEYS_PER_KERNEL):
        keyed = _KeyedSource(source, f"{source_digest(kernel)} {attempt}")
        try:
            compiled = triton.compile(keyed, target, options)
        except (ValueError, LookupError, TypeError, AttributeError, RuntimeError, StopIteration) as error:
            if keyed.compiled:
                raise
            cause = str(error)  # Triton could not read the entry
            continue
        if keyed.compiled and not sources_changed(kernel):
            get_cache_manager(compiled.hash).put(_checksum(compiled), _CHECKSUM_FILE)
        if keyed.compiled or _is_intact(compiled):
            return compiled
    raise OSError(cause)


def _in_temporary_cache(function: Callable[[], Result], cause: OSError) -> Result:
    folder = triton.knobs.cache.dir
    with tempfile.TemporaryDirectory(prefix="tilewright-") as temporary, triton.knobs.cache.scope():
        triton.knobs.cache.dir = temporary
        result = function()
    # Only now is it clear that the cache was at fault.
    warn_once("TRITON_CACHE_DIR", folder, cause.strerror or cause)
    return result


def launcher_for(compiled: Any, programs: int) -> Any:
    """Triton's launcher of a kernel, on the current GPU. Triton builds it in its cache at the first use."""
    try:
        return compiled[programs, 1, 1]
    except OSError as error:
        return _in_temporary_cache(lambda: compiled[programs, 1, 1], error)


def compile_cached(kernel: str, source: Any, target: Any, options: dict[str, Any]) -> Any:
    """Like `triton.compile`, but it never returns a stale or damaged kernel, and needs no usable cache."""
    try:
        return _compile_checked(kernel, source, target, options)
    except OSError as error:
        return _in_temporary_cache(lambda: triton.compile(source, target, options), error)
