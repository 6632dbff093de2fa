"""`tilewright info`: devices, versions, caches and plug-ins."""

from __future__ import annotations

import dataclasses
import json
import os
import platform
from collections import defaultdict
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from tilewright._version import __version__
from tilewright.backends.devices import all_devices
from tilewright.backends.gpu.compile import import_triton
from tilewright.cli_base.flags import Parser
from tilewright.core.errors import DeviceError
from tilewright.ops import CATALOG
from tilewright.runtime import store
from tilewright.runtime.plugins import load_plugins, registrations

_PACKAGES = ("numpy", "numba", "ml_dtypes", "torch", "triton")


def _version(package: str) -> str:
    try:
        if package == "triton":  # its distribution has several names, such as triton-rocm
            return import_triton().__version__
        return metadata.version(package)
    except (metadata.PackageNotFoundError, DeviceError):
        return "not installed"


def _plugins() -> dict[str, str]:
    """What each plug-in's module has registered."""
    load_plugins()
    added = defaultdict(list)
    for op, variant, module in registrations:
        added[module].append(f"{op.name}'s variant {variant.variant}" if variant else f"the op {op.name}")
    return {module: ", ".join(items) for module, items in added.items()}


def main(words: Sequence[str]) -> int:
    parser = Parser("info", "Show devices, versions, caches and plug-ins.")
    parser.flag("--json", action="store_true", help="as one JSON object")
    flags = parser.read(words)
    devices = all_devices()
    versions = {"tilewright": __version__, "python": platform.python_version()}
    versions |= {package: _version(package) for package in _PACKAGES}
    triton_home = Path(os.environ.get("TRITON_HOME") or Path.home())
    caches = {
        "tuning store": f"{store.folder()} ({len(list(store.folder().glob('*/*.json')))} entries)",
        "GPU kernels": os.environ.get("TRITON_CACHE_DIR") or str(triton_home / ".triton" / "cache"),
        "CPU kernels": os.environ.get("NUMBA_CACHE_DIR") or "beside the package, else in the user's cache",
    }
    configs = {name: str(op.configs) for name, op in CATALOG.items() if op.configs}
    sections = {"versions": versions, "caches": caches, "configs": configs, "plugins": _plugins()}
    if flags.json:
        print(json.dumps({"devices": list(map(dataclasses.asdict, devices)), **sections}, indent=1))
        return 0
    described = {
        str(each): f"{each.name} ({each.arch}, {each.cores} cores, {each.cache_bytes >> 20} MiB cache)"
        for each in devices
    }
    for title, lines in {"devices": described, **sections}.items():
        if lines:
            print(title.title(), *(f"  {key:13} {value}" for key, value in lines.items()), sep="\n")
    return 0
