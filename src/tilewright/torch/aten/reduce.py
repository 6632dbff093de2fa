"""Reductions. Their gradients stay PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from tilewright.core.dtypes import INT64, DType
from tilewright.core.views import View
from tilewright.ops.reduce import REDUCE
from tilewright.ops.reduce.problem import ReduceOptions
from tilewright.runtime.chain import Buffer
from tilewright.runtime.native.plans import Declined
from tilewright.torch.aten.site import Planner, Site, require_computable

Ops = str | tuple[str, ...]

_NORMS = {1: "norm1", 2: "norm2", math.inf: "absmax"}
_MIN_SHRINKAGE = 16
_VECTORISED = ("sum", "avg", "max", "min")  # in PyTorch's CPU kernels, unless they find indices
_LONG_RUN_BYTES = 512
_FEW_TERMS = 32


def _reading_order(x: View, reduced: Collection[int]) -> list[int]:
    """The axes in the order in which to pass them. The reduced ones keep their places, and so their indices.

    A kernel walks the kept axes in the result's order. Where that would stride through the input, as over
    a channels-last one, it is faster to follow the input's order and transpose the result. That takes a
    second buffer of the result's size, so it is done only for a small result.
    """
    axes = list(range(len(x.shape)))
    moving = [axis for axis in x.order if x.shape[axis] > 1 and x.strides[axis]]
    kept = [axis for axis in moving if axis not in reduced]
    is_small = math.prod(x.shape[axis] for axis in reduced) >= _MIN_SHRINKAGE
    if is_small and kept and kept[-1] == moving[-1] != max(kept):
        for place, axis in zip(sorted(kept), kept, strict=True):
            axes[place] = axis
    return axes


def _pytorch_streams(x: View, reduced: Collection[int], result: DType) -> bool:
    """Whether PyTorch's CPU kernel reads long runs at the memory's speed. Ours has 0.4 to 1.1 of that."""
    if x.dtype is not result or x.dtype.kind == "bool" or (x.dtype.is_float and x.dtype.itemsize < 4):
        return False
    axes = [axis for axis in reversed(x.order) if x.shape[axis] > 1]
    along_rows, run = bool(axes) and axes[0] in reduced, 1
    for axis in axes:
        if x.strides[axis] != run or (axis in reduced) != along_rows:
            break
        run *= x.shape[axis]
    has_few_terms = math.prod(x.shape[axis] for axis in reduced) < _FEW_TERMS
    is_long = run * x.dtype.itemsize >= _LONG_RUN_BYTES
    return is_long and (along_rows or has_few_terms or x.dtype.itemsize == 1)


def _reduced_axes(x: Buffer, dim: Any) -> list[int]:
    if not (rank := len(x.view.shape)):
        raise Declined("its input is a scalar")
    dims = [dim] if isinstance(dim, int) else dim or range(rank)  # to PyTorch, an empty list means every axis
    return [each % rank for each in dims]


def _reduce(op: Ops, site: Site, x: Buffer, dim: Any, keepdim: bool, **options: Any) -> Sequence[Buffer]:
    require_computable(x)
    reduced = _reduced_axes(x, dim)
    if op in _VECTORISED and not options.get("return_indices"):
        site.leave_if_in_cache(x)
        site.leave_if_slower(site.is_on_cpu and _pytorch_streams(x.view, reduced, site.wanted[0].dtype))
    axes = _reading_order(x.view, reduced)
    outputs = site.chain.add(
        REDUCE, {"x": x.permuted(axes)}, ReduceOptions(op=op, axis=reduced, keepdims=True, **options)
    )
    back = [axes.index(axis) for axis in range(len(axes))]
    return site.deliver(*(each.permuted(back) for each in outputs.values()))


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


def _variance(
    op: Ops, site: Site, x: Buffer, dim: Any, correction: float | None, keepdim: bool
) -> Sequence[Buffer]:
    correction = 1 if correction is None else correction
    count = math.prod(x.view.shape[axis] for axis in _reduced_axes(x, dim))
    if not -math.inf < correction < count:
        raise Declined("it has no degrees of freedom, which PyTorch warns of")
    return _reduce(op, site, x, dim, keepdim, correction=correction)


def _aminmax(site: Site, x: Buffer, dim: int | None, keepdim: bool) -> Sequence[Buffer]:
    return _reduce(("min", "max"), site, x, dim, keepdim)


PLANNERS: dict[str, Planner] = {
    "aten::sum.dim_IntList": partial(_accumulate, "sum"),
    "aten::mean.dim": partial(_accumulate, "avg"),
    "aten::logsumexp": partial(_accumulate, "logsumexp"),
    "aten::linalg_vector_norm": _vector_norm,
    "aten::var.correction": partial(_variance, "var"),
    "aten::std.correction": partial(_variance, "std"),
    "aten::var_mean.correction": partial(_variance, ("var", "mean")),
    "aten::std_mean.correction": partial(_variance, ("std", "mean")),
    "aten::aminmax": _aminmax,
    "aten::amax": partial(_reduce, "max"),
    "aten::amin": partial(_reduce, "min"),
    "aten::max.dim": partial(_reduce, "max", return_indices=True),
    "aten::min.dim": partial(_reduce, "min", return_indices=True),
    "aten::argmax": partial(_reduce, "max", return_indices=True, has_values=False),
    "aten::argmin": partial(_reduce, "min", return_indices=True, has_values=False),
}
