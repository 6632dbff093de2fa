"""This machine's processor."""

import os
import platform
from functools import cache
from pathlib import Path

from tilewright.core.device import Device

CACHE_LINE_BYTES = 64
_ASSUMED_CACHE_BYTES = 64 << 20


def available_cores() -> int:
    """The number of CPUs that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _default_threads() -> int:
    available = available_cores()
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(available, int(asked)) if asked.isdecimal() and int(asked) > 0 else available


def _cache_bytes() -> int:
    """The size of the largest cache."""
    sizes = [
        path.read_text("utf-8").strip() for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("*/size")
    ]
    return max((int(size[:-1]) << 10 for size in sizes if size.endswith("K")), default=_ASSUMED_CACHE_BYTES)


def _name() -> str:
    info = Path("/proc/cpuinfo")
    if info.exists():
        for line in info.read_text("utf-8").splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


@cache
def host() -> Device:
    """The CPU as a device. Its `cores` is the default number of threads."""
    return Device("cpu", "cpu", _name(), cores=_default_threads(), cache_bytes=_cache_bytes())
