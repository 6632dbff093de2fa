"""Reduction entries of a workloads file."""

from typing import Any

from tilewright.core.arguments import INT32_MAX, as_choice, as_shape
from tilewright.core.dtypes import as_dtype
from tilewright.core.files import check_keys
from tilewright.core.operands import Operands
from tilewright.core.views import View
from tilewright.ops.reduce.problem import OP_NAMES, ReduceOptions

WORKLOAD_OPS = (*OP_NAMES, "argmax", "argmin")


def read_workload(entry: Any) -> tuple[Operands, ReduceOptions]:
    """The dense input and the options that an entry describes. Its "op" may join several with "+"."""
    check_keys(entry, ("op", "dtype", "shape", "dims"), ("correction",))
    view = View.dense(as_shape("shape", entry["shape"]), as_dtype("dtype", entry["dtype"]))
    op = entry["op"]
    given: dict[str, Any] = {"op": op, "axis": entry["dims"], "correction": entry.get("correction", 0)}
    if isinstance(op, str) and "+" in op:
        given["op"] = tuple(op.split("+"))
    elif as_choice("op", op, WORKLOAD_OPS).startswith("arg"):
        given["op"] = op.removeprefix("arg")
        index_dtype = "int32" if view.size <= INT32_MAX else "int64"
        given |= {"return_indices": True, "has_values": False, "index_dtype": index_dtype}
    return Operands(x=view), ReduceOptions(**given)
