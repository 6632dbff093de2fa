"""Pooling entries of a workloads file."""

from typing import Any

from tilewright.core.arguments import as_choice, as_int, as_shape
from tilewright.core.dtypes import as_dtype
from tilewright.core.files import as_object, check_keys
from tilewright.core.operands import Operands
from tilewright.core.views import View
from tilewright.ops.pool.problem import PoolOptions

_REQUIRED = ("op", "dtype", "batch", "channels", "spatial")
_OPTIONS = (
    "window",
    "output_size",
    "p",
    "divisor",
    "layout",
    "stride",
    "padding",
    "dilation",
    "ceil_mode",
    "count_include_pad",
    "propagate_nan",
    "index_mode",
)


def read_workload(entry: Any) -> tuple[Operands, PoolOptions]:
    """The input and the options that an entry describes."""
    check_keys(entry, _REQUIRED, (*_OPTIONS, "indices"))
    if "output_size" not in entry:
        as_object(entry, "window")
    batch, channels = as_int("batch", entry["batch"], 1), as_int("channels", entry["channels"], 1)
    spatial = as_shape("spatial", entry["spatial"])
    layout = as_choice("layout", entry.get("layout", "channels_first"), ("channels_first", "channels_last"))
    shape = (batch, *spatial, channels) if layout == "channels_last" else (batch, channels, *spatial)
    given = {key: entry[key] for key in ("op", *_OPTIONS) if key in entry}
    options = PoolOptions(**given, return_indices=entry.get("indices", False), index_dtype="int32")
    return Operands(x=View.dense(shape, as_dtype("dtype", entry["dtype"]))), options
