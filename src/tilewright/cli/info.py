"""`tilewright info`: devices, versions and caches."""

from __future__ import annotations

import dataclasses
import json
import os
import platform
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from tilewright._version import __version__
from tilewright.backends.devices import all_devices
from tilewright.backends.gpu.compile import import_triton
from tilewright.cli.flags import Parser
from tilewright.core.errors import DeviceError
from tilewright.ops import OPS
from tilewright.runtime import store

_PACKAGES = ("numpy", "numba", "ml_dtypes", "torch", "triton")


def _version(package: str) -> str:
    try:
        if package == "triton":  # its distribution has several names, such as triton-rocm
            return import_triton().__version__
        return metadata.version(package)
    except (metadata.PackageNotFoundError, DeviceError):
        return "not installed"


def main(words: Sequence[str]) -> int:
    parser = Parser("info", "Show devices, versions and caches.")
    parser.flag("--json", action="store_true", help="as one JSON object")
    flags, devices = parser.read(words), all_devices()
    versions = {"tilewright": __version__, "python": platform.python_version()}
    versions |= {package: _version(package) for package in _PACKAGES}
    triton_home = Path(os.environ.get("TRITON_HOME") or Path.home())
    caches = {
        "tuning store": f"{store.folder()} ({len(list(store.folder().glob('*/*.json')))} entries)",
        "GPU kernels": os.environ.get("TRITON_CACHE_DIR") or str(triton_home / ".triton" / "cache"),
        "CPU kernels": os.environ.get("NUMBA_CACHE_DIR") or "beside the package, else in the user's cache",
    }
    configs = {name: str(op.dialect.configs) for name, op in OPS.items()}
    sections = {"versions": versions, "caches": caches, "configs": configs}
    if flags.json:
        print(json.dumps({"devices": list(map(dataclasses.asdict, devices)), **sections}, indent=1))
        return 0
    described = {
        str(each): f"{each.name} ({each.arch}, {each.cores} cores, {each.cache_bytes >> 20} MiB cache)"
        for each in devices
    }
    for title, lines in {"devices": described, **sections}.items():
        print(title.title(), *(f"  {key:14}{value}" for key, value in lines.items()), sep="\n")
    return 0
