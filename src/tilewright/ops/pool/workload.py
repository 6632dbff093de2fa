"""Pooling entries of a workloads file."""

from typing import Any

from tilewright.core.arguments import as_choice, as_int, as_shape
from tilewright.core.dtypes import as_dtype
from tilewright.core.files import check_keys
from tilewright.core.views import View

_REQUIRED = ("op", "dtype", "batch", "channels", "spatial", "window")
_DEFAULTS = {
    "layout": "channels_first",
    "stride": None,
    "padding": 0,
    "dilation": 1,
    "ceil_mode": False,
    "indices": False,
    "count_include_pad": True,
}


def read_workload(entry: Any) -> tuple[View, tuple[Any, ...]]:
    given = {**_DEFAULTS, **check_keys(entry, _REQUIRED, _DEFAULTS)}
    batch, channels = as_int("batch", given["batch"], 1), as_int("channels", given["channels"], 1)
    spatial = as_shape("spatial", given["spatial"])
    last = as_choice("layout", given["layout"], ("channels_first", "channels_last")) == "channels_last"
    shape = (batch, *spatial, channels) if last else (batch, channels, *spatial)
    geometry = [
        given[key] for key in ("op", "window", "stride", "padding", "dilation", "layout", "ceil_mode")
    ]
    arguments = (*geometry, True, given["indices"], "plane", "int32", given["count_include_pad"])
    return View.dense(shape, as_dtype("dtype", given["dtype"])), arguments
