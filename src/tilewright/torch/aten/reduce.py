"""Reductions. Their gradients stay PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from tilewright.core.dtypes import INT64
from tilewright.ops.reduce import REDUCE
from tilewright.ops.reduce.problem import ReduceOptions
from tilewright.runtime.chain import Buffer
from tilewright.runtime.native.plans import Declined
from tilewright.torch.aten.site import Planner, Site, require_computable

_NORMS = {1: "norm1", 2: "norm2", math.inf: "absmax"}


def _reduce(op: str, site: Site, x: Buffer, dim: Any, keepdim: bool, **options: Any) -> Sequence[Buffer]:
    require_computable(x)
    if not x.view.shape:
        raise Declined("its input is a scalar")
    axis = None if dim == [] else dim  # to PyTorch, an empty list means every axis
    outputs = site.chain.add(REDUCE, {"x": x}, ReduceOptions(op=op, axis=axis, keepdims=keepdim, **options))
    return site.deliver(*outputs.values())


def _accumulate(
    op: str, site: Site, x: Buffer, dim: Any, keepdim: bool, dtype: Any = None
) -> Sequence[Buffer]:
    """PyTorch converts the input to the result's type first. That must change no value."""
    source, result = x.view.dtype, site.wanted[0].dtype
    widens = result.is_float and result.itemsize > source.itemsize if source.is_float else result is INT64
    if not (widens or (source is result and source.is_float)):
        raise Declined(f"it reduces {source} as {result}")
    return _reduce(op, site, x, dim, keepdim, dtype=result)


def _vector_norm(
    site: Site, x: Buffer, order: float, dim: Any, keepdim: bool, dtype: Any
) -> Sequence[Buffer]:
    if order not in _NORMS:
        raise Declined("its order is not 1, 2 or inf")
    return _accumulate(_NORMS[order], site, x, dim, keepdim)


PLANNERS: dict[str, Planner] = {
    "aten::sum.dim_IntList": partial(_accumulate, "sum"),
    "aten::mean.dim": partial(_accumulate, "avg"),
    "aten::logsumexp": partial(_accumulate, "logsumexp"),
    "aten::linalg_vector_norm": _vector_norm,
    "aten::amax": partial(_reduce, "max"),
    "aten::amin": partial(_reduce, "min"),
    "aten::max.dim": partial(_reduce, "max", return_indices=True),
    "aten::min.dim": partial(_reduce, "min", return_indices=True),
    "aten::argmax": partial(_reduce, "max", return_indices=True, has_values=False),
    "aten::argmin": partial(_reduce, "min", return_indices=True, has_values=False),
}
