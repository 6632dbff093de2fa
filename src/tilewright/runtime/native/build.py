"""Build the C++ module against the installed PyTorch, once, and load it from the cache."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType

import torch

from tilewright.backends.forks import delays_forks
from tilewright.core.errors import DeviceError, TilewrightError
from tilewright.core.files import replacing
from tilewright.core.locks import lock
from tilewright.runtime import store
from tilewright.runtime.cache import also_forget, forget_plans

_NAME = "tilewright_native"
_SOURCES = Path(__file__).with_name("csrc")
_FLAGS = ("-O2", "-std=c++20", "-shared", "-fPIC", "-fvisibility=hidden", "-w")
_LIBRARIES = ("-lc10", "-ltorch_cpu", "-ltorch_python")

_loaded: list[ModuleType] = []


@cache
def _identity() -> str:
    """A digest of all that the binary depends on. It leaves paths out, so that a cache can be copied."""
    against = (torch.__version__, torch.version.git_version, sysconfig.get_config_var("SOABI"), _FLAGS)
    sources = [path.read_bytes() for path in sorted(_SOURCES.iterdir())]
    return hashlib.sha256(repr((against, sources)).encode()).hexdigest()[:16]


def folder() -> Path:
    return store.folder().with_name("native") / f"torch-{torch.__version__}-{_identity()}"


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _find_binary() -> Path | None:
    """A binary is named by its checksum, since loading a damaged one would crash."""
    try:
        return next(
            (path for path in folder().glob("*.so") if path.stem == _checksum(path.read_bytes())), None
        )
    except OSError:
        return None


def _compiler() -> list[str]:
    if sys.platform != "linux":
        raise DeviceError(f"Tilewright's native module is for Linux, and this is {sys.platform}")
    command = shlex.split(os.environ.get("CXX") or "g++")
    if not shutil.which(command[0]):
        raise DeviceError(
            f"Tilewright's native module needs a C++20 compiler, and there is no {command[0]}; "
            "install g++ 11 or newer (`apt install g++`), or name a compiler in CXX"
        )
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise DeviceError(
            "Tilewright's native module needs Python's headers; install them (`apt install python3-dev`)"
        )
    return command


def _compile(compiler: list[str]) -> bytes:
    home = Path(torch.__file__).parent
    includes = (home / "include", home / "include/torch/csrc/api/include", sysconfig.get_path("include"))
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    with tempfile.TemporaryDirectory(prefix="tilewright-") as scratch:
        binary = Path(scratch, f"{_NAME}.so")
        command = [*compiler, *_FLAGS, abi, *(f"-I{path}" for path in includes), str(_SOURCES / "module.cpp")]
        command += [f"-L{home / 'lib'}", *_LIBRARIES, "-o", str(binary)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            errors = [line for line in done.stderr.splitlines() if "error" in line] or [done.stderr.strip()]
            raise DeviceError(
                f"{compiler[0]} could not build Tilewright's native module for PyTorch {torch.__version__}: "
                f"{errors[0]}. It needs g++ 11 or newer"
            )
        return binary.read_bytes()


def _build() -> Path:
    """Of many processes that start at once, one builds and the others wait for it."""
    compiler = _compiler()
    try:
        folder().mkdir(parents=True, exist_ok=True)
        with (folder() / "lock").open("ab") as held:
            lock(held, "TILEWRIGHT_CACHE_DIR", wait=True)
            if path := _find_binary():
                return path
            print(
                f"tilewright: building its native module for PyTorch {torch.__version__}, once",
                file=sys.stderr,
                flush=True,
            )
            content = _compile(compiler)
            path = folder() / f"{_checksum(content)}.so"
            with replacing(path) as file:
                file.write(content)
            return path
    except OSError as error:
        raise TilewrightError(
            f"cannot write {folder()}: {error.strerror}; set TILEWRIGHT_CACHE_DIR"
        ) from None


def _import(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(_NAME, path)
    assert spec is not None
    try:
        module = importlib.util.module_from_spec(spec)
    except ImportError as error:
        raise DeviceError(f"cannot load Tilewright's native module: {error}; delete {folder()}") from None
    assert spec.loader is not None
    spec.loader.exec_module(module)
    _loaded.append(module)
    also_forget.append(module.forget_plans)
    forget_plans()  # so that direct calls use the module from now on
    return _loaded[0]


@delays_forks
def load() -> ModuleType:
    """The module. It is built first if the cache lacks it."""
    return _loaded[0] if _loaded else _import(_find_binary() or _build())


@delays_forks
def load_if_built() -> ModuleType | None:
    """The module if that takes no build, unless TILEWRIGHT_NATIVE is 0."""
    if os.environ.get("TILEWRIGHT_NATIVE") == "0":
        return None
    if not _loaded and (path := _find_binary()):
        with suppress(DeviceError):  # the Python path does the same work
            _import(path)
    return _loaded[0] if _loaded else None
