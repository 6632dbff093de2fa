"""The call behind every function of `tilewright.ndimage`."""

from __future__ import annotations

from typing import Any

from tilewright.core.dtypes import DTypeLike
from tilewright.core.instance import Config
from tilewright.core.op import Call
from tilewright.ops.filter import FILTER
from tilewright.ops.filter.problem import FilterOptions
from tilewright.runtime.dispatch import operation


@operation(FILTER)
def window_filter(
    x: Any,
    op: str,
    size: Any = None,
    footprint: Any = None,
    *,
    origin: Any = 0,
    mode: Any = "reflect",
    cval: float = 0.0,
    axes: Any = None,
    flipped: bool = False,
    dtype: DTypeLike = None,
    out: Any = None,
    config: Config = None,
) -> Call:
    """Run one filter. The arguments are those of `FilterOptions`, and `out` may not overlap x."""
    options = FilterOptions(
        op=op,
        size=size,
        footprint=footprint,
        origin=origin,
        mode=mode,
        cval=cval,
        axes=axes,
        flipped=flipped,
        dtype=dtype,
    )
    return Call(FILTER, {"x": x}, options, out, config)
