"""Reduction entries of a workloads file."""

from typing import Any

from tilewright.core.arguments import INT32_MAX, as_choice, as_shape
from tilewright.core.dtypes import as_dtype
from tilewright.core.files import check_keys
from tilewright.core.views import View
from tilewright.ops.reduce.problem import OP_NAMES


def read_workload(entry: Any) -> tuple[View, tuple[Any, ...]]:
    check_keys(entry, ("op", "dtype", "shape", "dims"))
    view = View.dense(as_shape("shape", entry["shape"]), as_dtype("dtype", entry["dtype"]))
    op = as_choice("op", entry["op"], (*OP_NAMES, "argmax", "argmin"))
    if not op.startswith("arg"):
        return view, (op, entry["dims"])
    index_dtype = "int32" if view.size <= INT32_MAX else "int64"
    return view, (op[3:], entry["dims"], False, True, True, index_dtype, None, 1, 0, False, False)
