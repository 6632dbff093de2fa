"""The operators that the graph pass inserts. Inductor's cache names them, so their meanings are fixed.

A result is channels-last if the channels are the input's fastest axis, and contiguous otherwise. Inductor
is free to choose the input's strides. An empty `window` asks for adaptive pooling to `output_size`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright.backends.tensors import TORCH, dtype_of, torch_dtype
from tilewright.core.errors import UnsupportedError
from tilewright.core.views import View
from tilewright.ops.pool.backward.problem import tap_type
from tilewright.ops.pool.problem import PoolOptions
from tilewright.runtime.cache import Runner, find, find_or_make, key_of
from tilewright.runtime.chain import Buffer, Chain
from tilewright.runtime.native.direct import chain_runner
from tilewright.runtime.native.plans import NativePlan, native_plan
from tilewright.torch.aten.pool import Windows
from tilewright.torch.aten.site import Site


class Geometry(NamedTuple):
    """The arguments that every operator ends with. A `divisor` of 0 stands for the number of taps."""

    is_max: bool
    window: Sequence[int] = ()
    stride: Sequence[int] = ()
    padding: Sequence[int] = ()
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor: int = 0
    output_size: Sequence[int] = ()

    def pooled(self, sizes: Sequence[int]) -> list[int]:
        """The result's spatial sizes, from the input's. They may be a tracer's symbols."""
        if not self.window:
            return list(self.output_size)
        counts = []
        for size, window, stride, padding in zip(sizes, self.window, self.stride, self.padding, strict=True):
            reach = size + 2 * padding - window
            if self.ceil_mode:  # a last window must still start within the input
                reach = torch.sym_min(reach + stride - 1, size + padding - 1)
            counts.append(reach // stride + 1)
        return counts

    def windows(self, x: Buffer, *, with_taps: bool) -> Windows:
        rank, options = len(x.view.shape) - 2, dict[str, Any](op="max" if self.is_max else "avg")
        if with_taps:
            options |= {"return_indices": True, "index_mode": "window", "index_dtype": self.tap_type}
        if not self.window:
            return Windows.of(rank, x, PoolOptions(**options), output_size=list(self.output_size))
        if not self.is_max:
            options |= {"count_include_pad": self.count_include_pad, "divisor": self.divisor or None}
        per_axis = {name: list(getattr(self, name)) for name in ("window", "stride", "padding")}
        return Windows.of(rank, x, PoolOptions(ceil_mode=self.ceil_mode, **options), **per_axis)

    @property
    def tap_type(self) -> torch.dtype:
        return torch_dtype(tap_type(torch.Size(self.window).numel()))


_GEOMETRY = (
    "bool is_max, int[] window, int[] stride, int[] padding, bool ceil_mode, bool count_include_pad, "
    "int divisor, int[] output_size"
)


def _new(like: Tensor, sizes: Sequence[int], dtype: torch.dtype) -> Tensor:
    """An empty result with these spatial sizes. It is on the meta device unless `like` is a tracer's."""
    shape = [*like.shape[:2], *sizes]
    if like.shape[1] > 1 and like.stride(1) == 1:
        return like.new_empty([shape[0], *sizes, shape[1]], dtype=dtype).movedim(-1, 1)
    return like.new_empty(shape, dtype=dtype)


def _pool_result(x: Tensor, *geometry: Any) -> Tensor:
    return _new(x, Geometry(*geometry).pooled(x.shape[2:]), x.dtype)


def _results_with_taps(x: Tensor, *geometry: Any) -> tuple[Tensor, Tensor]:
    y = _pool_result(x, *geometry)
    return y, _new(x, y.shape[2:], Geometry(*geometry).tap_type)


def _gradient_result(dy: Tensor, taps: Tensor | None, input_size: Sequence[int], *geometry: Any) -> Tensor:
    return _new(dy if taps is None else taps, input_size, dy.dtype)


def _plan_pool(site: Site, x: Buffer, *geometry: Any) -> Sequence[Buffer]:
    return Geometry(*geometry).windows(x, with_taps=len(site.wanted) == 2).forward(site, x)


def _plan_gradient(site: Site, dy: Buffer, taps: Buffer | None, _: Any, *geometry: Any) -> Sequence[Buffer]:
    x = Buffer(-1, site.wanted[0])
    return Geometry(*geometry).windows(x, with_taps=taps is not None).backward(site, dy, taps)


_library = torch.library.Library("tilewright", "FRAGMENT")
_native_planners: dict[str, Callable[..., NativePlan]] = {}


def _define(schema: str, inputs: int, results: Callable[..., Any], planner: Callable[..., Any]) -> Any:
    """An operator whose first `inputs` arguments are tensors. `results` gives them without running it."""
    name = schema.partition("(")[0]

    def make_chain(tensors: Sequence[Any], others: Sequence[Any]) -> tuple[Chain, Sequence[Buffer]]:
        given = [x for x in tensors if x is not None]
        metas = [
            x if x is None else torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")
            for x in tensors
        ]
        found = results(*metas, *others)
        wanted = [
            View(tuple(y.shape), y.stride(), dtype_of(y.dtype))
            for y in (found if type(found) is tuple else [found])
        ]
        site = Site(Chain(TORCH.device(given[0]), len(given)), wanted, force=True)
        buffers = [x if x is None else Buffer(slot, TORCH.view(x)) for slot, x in enumerate(tensors)]
        return site.chain, planner(site, *buffers, *others)

    def make_runner(tensors: Sequence[Any], others: Sequence[Any]) -> Runner:
        return chain_runner(name, *make_chain(tensors, others), tensors[0])

    def plan(native: ModuleType, *arguments: Any) -> NativePlan:
        try:
            return native_plan(native, name, *make_chain(arguments[:inputs], arguments[inputs:]))
        except UnsupportedError:
            return native.Plan()

    def run(*arguments: Any) -> Any:
        tensors, others = arguments[:inputs], arguments[inputs:]
        runner = find(key_of(run, tensors, others)) or find_or_make(
            run, tensors, others, None, partial(make_runner, tensors, others)
        )
        return runner(tensors[:-1] if tensors[-1] is None else tensors, None)

    _library.define(schema, tags=(torch.Tag.flexible_layout,))
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"tilewright::{name}", results, lib=_library)
    _native_planners[name] = plan
    return getattr(torch.ops.tilewright, name).default


def add_native_kernels(native: ModuleType) -> None:
    """With these, a warm call runs no Python."""
    for name, plan in _native_planners.items():
        native.add_own_kernel(name, partial(plan, native))


_pool = _define(f"pool_values(Tensor x, {_GEOMETRY}) -> Tensor", 1, _pool_result, _plan_pool)
_pool_with_taps = _define(
    f"pool_with_taps(Tensor x, {_GEOMETRY}) -> (Tensor, Tensor)", 1, _results_with_taps, _plan_pool
)
_gradient = _define(
    f"pool_gradient(Tensor dy, Tensor? taps, SymInt[] input_size, {_GEOMETRY}) -> Tensor",
    2,
    _gradient_result,
    _plan_gradient,
)


class _Traced(torch.autograd.Function):
    """It exists only while a graph is traced, so that a compiled step pays for no autograd wrapper."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, geometry: Geometry) -> Tensor:
        y, taps = _pool_with_taps(x, *geometry) if geometry.is_max else (_pool(x, *geometry), None)
        ctx.save_for_backward(taps)
        ctx.input_size, ctx.geometry = x.shape[2:], geometry
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        return _gradient(dy, *ctx.saved_tensors, ctx.input_size, *ctx.geometry), None


def _differentiable(x: Tensor, *geometry: Any) -> Tensor:
    if x.requires_grad and torch.is_grad_enabled():
        return _Traced.apply(x, Geometry(*geometry))
    return _pool(x, *geometry)


_library.define(f"differentiable_pool(Tensor x, {_GEOMETRY}) -> Tensor")
_library.impl("differentiable_pool", _differentiable, "CompositeImplicitAutograd")
differentiable_pool = torch.ops.tilewright.differentiable_pool.default
