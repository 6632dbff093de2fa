"""Memory-bound tensor operations at the speed of a copy. Importing this loads no compiler."""

import importlib
from types import ModuleType

from tilewright import _safe_path  # noqa: F401 (it must come before any library)
from tilewright._version import __version__
from tilewright.api.blocks import block_reduce
from tilewright.api.explain import Explanation, explain, instance, instances
from tilewright.api.norm import batch_norm, group_norm
from tilewright.api.plugins import register
from tilewright.api.pool import (
    adaptive_avg_pool,
    adaptive_max_pool,
    avg_pool,
    lp_pool,
    max_pool,
    max_unpool,
    min_pool,
    pool_backward,
)
from tilewright.api.reduce import argmax, argmin, reduce
from tilewright.api.transpose import convert_layout, transpose
from tilewright.api.tuning import profile, tune
from tilewright.backends.cpu.threads import get_num_threads, set_num_threads
from tilewright.core.errors import (
    ArgumentError,
    ArgumentTypeError,
    CacheWarning,
    DeviceError,
    IgnoredWarning,
    PluginWarning,
    TilewrightError,
    TuningWarning,
    UnsupportedError,
)
from tilewright.core.instance import Instance

__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "CacheWarning",
    "DeviceError",
    "Explanation",
    "IgnoredWarning",
    "Instance",
    "PluginWarning",
    "TilewrightError",
    "TuningWarning",
    "UnsupportedError",
    "__version__",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "argmax",
    "argmin",
    "avg_pool",
    "batch_norm",
    "block_reduce",
    "convert_layout",
    "explain",
    "get_num_threads",
    "group_norm",
    "instance",
    "instances",
    "lp_pool",
    "max_pool",
    "max_unpool",
    "min_pool",
    "pool_backward",
    "profile",
    "reduce",
    "register",
    "set_num_threads",
    "transpose",
    "tune",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("ndimage", "torch"):  # on first use, since one of them imports PyTorch
        return importlib.import_module(f"tilewright.{name}")
    raise AttributeError(f"module 'tilewright' has no attribute {name!r}")
