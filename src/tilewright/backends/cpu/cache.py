"""The disk cache of CPU kernels: one file for each kernel, which starts with a checksum.

Numba's own cache loads machine code unchecked, and processes that write its index at once can swap entries.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import llvmlite
import numba
from numba.core.registry import cpu_target
from numba.misc.appdirs import AppDirs

from tilewright.backends.cache_warning import warn_once
from tilewright.backends.sources import package_of, source_digest
from tilewright.core.files import replacing
from tilewright.core.program import CpuLaunch

KEPT_VERSIONS = 8  # more than one, since several installations may share a cache
_CHECKSUM_BYTES = 32


@dataclass(frozen=True)
class CacheEntry:
    """The name of a kernel's file within a cache. Each version of a package's sources has its own folder."""

    package: str
    digest: str
    name: str

    @classmethod
    def of(cls, launch: CpuLaunch) -> CacheEntry:
        kernel = launch.kernel
        processor = cpu_target.target_context.codegen().magic_tuple()  # its triple, model and features
        python = sys.implementation.cache_tag, getattr(sys, "abiflags", "")
        compiler = numba.__version__, llvmlite.__version__, repr(numba.config.OPT), python
        digest = source_digest(kernel)
        identity = hashlib.sha256(repr((launch.binary_key, digest, processor, compiler)).encode())
        return cls(package_of(kernel), digest, f"{kernel.partition(':')[2]}_{identity.hexdigest()[:20]}")

    @property
    def _prefix(self) -> str:
        return "tilewright-" if self.package == "tilewright" else f"tilewright-{self.package}-"

    def path(self, root: Path) -> Path:
        return root / f"{self._prefix}{self.digest}" / f"{self.name}.nbc"

    def _checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(self.name.encode() + code).digest()  # the name catches a swapped file

    def read(self, root: Path) -> bytes | None:
        """The serialized kernel, or None if the file is missing, unreadable or damaged."""
        path = self.path(root)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != self._checksum(code):
            return None
        with suppress(OSError):  # a read-only cache still serves
            os.utime(path.parent)  # marks this version as in use
        return code

    def write(self, root: Path, code: bytes) -> None:
        path = self.path(root)
        if not path.parent.is_dir():
            self._remove_old_versions(root)
            path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(self._checksum(code) + code)

    def _remove_old_versions(self, root: Path) -> None:
        """Remove the least recently used versions, to make room for one more."""
        with suppress(OSError):  # another process may be removing them too
            folders = root.glob(self._prefix + "[0-9a-f]" * len(self.digest))
            newest_first = sorted(folders, key=os.path.getmtime, reverse=True)
            for folder in newest_first[KEPT_VERSIONS - 1 :]:
                shutil.rmtree(folder)


def _roots() -> list[Path]:
    """The places where Numba would cache, in order of preference."""
    numba.config.reload_config()
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR)]
    return [Path(__file__).with_name("__pycache__"), Path(AppDirs("numba", appauthor=False).user_cache_dir)]


def load(entry: CacheEntry) -> bytes | None:
    """The serialized kernel from the first cache that has it, or None."""
    return next((code for root in _roots() if (code := entry.read(root))), None)


def save(entry: CacheEntry, code: bytes) -> None:
    """Write to the first place that takes the file, and warn if none does."""
    for root in _roots():
        try:
            return entry.write(root, code)
        except OSError as error:
            cause = error.strerror
    warn_once("NUMBA_CACHE_DIR", root, cause)
