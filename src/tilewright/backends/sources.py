"""Digests of source code, which tell whether a compiled kernel is still current."""

import hashlib
import importlib.util
import os
from collections.abc import Iterable, Iterator
from functools import cache

from tilewright.core.errors import ArgumentError

_ROOT = os.path.dirname(os.path.dirname(__file__))
_KERNEL_LAYERS = ("core", "backends", "ops")  # kernels import from no other layer

Source = tuple[str, str]  # a file's name within its package, and its path


def _sources_in(folder: str, prefix: str) -> Iterator[Source]:
    """The modules under a folder. Names that cannot be imported, like editors' lock files, are skipped."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py") and entry.name[:-3].isidentifier():
                yield f"{prefix}/{entry.name}", entry.path
            elif entry.name.isidentifier() and entry.name != "__pycache__" and entry.is_dir():
                yield from _sources_in(entry.path, f"{prefix}/{entry.name}")


def _sources_of(package: str) -> list[Source]:
    if package == "tilewright":
        return [each for layer in _KERNEL_LAYERS for each in _sources_in(os.path.join(_ROOT, layer), layer)]
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # a script's __main__ has no spec
        spec = None
    if spec is None:
        raise ArgumentError(f"a kernel is in {package!r}, which is no importable package; install it")
    if spec.submodule_search_locations is None:
        return [(package, str(spec.origin))]
    return [each for folder in spec.submodule_search_locations for each in _sources_in(folder, package)]


def _digest(sources: Iterable[Source]) -> str:
    """A hash of the files' names and contents. It omits paths, so a cache can move between installations."""
    digest = hashlib.sha256()
    for name, path in sorted(sources):
        with open(path, "rb", buffering=0) as file:
            content = file.read()
        digest.update(f"{name} {len(content)}\n".encode() + content)
    return digest.hexdigest()[:16]


@cache
def _first_digest(package: str) -> str:
    """The digest of a package's sources when this process first asked for it."""
    return _digest(_sources_of(package))


def package_of(kernel: str) -> str:
    """The top-level package of "package.module:function"."""
    return kernel.partition(":")[0].partition(".")[0]


def source_digest(kernel: str) -> str:
    """A digest of all the code that a kernel can compile in: Tilewright's, and its own package's."""
    ours, package = _first_digest("tilewright"), package_of(kernel)
    if package == "tilewright":
        return ours
    return hashlib.sha256(f"{ours} {_first_digest(package)}".encode()).hexdigest()[:16]


def sources_changed(kernel: str) -> bool:
    """Whether an upgrade or an edit has changed the kernel's sources under this process.

    The process may then hold old modules beside new ones, so what it compiles must not be cached.
    """
    try:
        packages = {"tilewright", package_of(kernel)}
        return any(_digest(_sources_of(package)) != _first_digest(package) for package in packages)
    except OSError:  # a file is gone
        return True


@cache
def package_digest() -> str:
    """A digest of all of Tilewright's code."""
    return _digest(_sources_in(_ROOT, "tilewright"))


_first_digest("tilewright")  # now, while the files are still those that were imported
