"""Filter entries of a workloads file."""

from typing import Any

import numpy as np

from tilewright.core.arguments import as_int, as_shape
from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import ArgumentError
from tilewright.core.files import check_keys
from tilewright.core.operands import Operands
from tilewright.core.views import View
from tilewright.ops.filter.problem import FilterOptions

_MAX_RADIUS = 200
_OPTIONS = ("size", "footprint", "origin", "mode", "cval", "axes")


def _ball(radius: int, rank: int) -> list[Any]:
    offsets = np.indices((2 * radius + 1,) * rank, sparse=True)
    return np.asarray(sum((each - radius) ** 2 for each in offsets) <= radius**2).tolist()


def read_workload(entry: Any) -> tuple[Operands, FilterOptions]:
    """The dense input and the options that an entry describes. A "radius" stands for a disk or a ball."""
    check_keys(entry, ("op", "dtype", "shape"), (*_OPTIONS, "radius", "result_dtype"))
    x = View.dense(as_shape("shape", entry["shape"]), as_dtype("dtype", entry["dtype"]))
    options = {key: entry[key] for key in _OPTIONS if key in entry}
    if "radius" in entry:
        rank = np.size(entry["axes"]) if "axes" in entry else len(x.shape)
        if "footprint" in entry or rank > 3:
            raise ArgumentError("'radius' stands for a footprint of up to 3 axes; leave out one of the two")
        options["footprint"] = _ball(as_int("radius", entry["radius"], 0, _MAX_RADIUS), rank)
    return Operands(x=x), FilterOptions(op=entry["op"], dtype=entry.get("result_dtype"), **options)
