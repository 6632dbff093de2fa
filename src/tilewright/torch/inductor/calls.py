"""Read a pooling call from a node of the graph that Dynamo has captured."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn

from tilewright.backends.torch_private import is_plain_fake
from tilewright.runtime.native.plans import Declined
from tilewright.torch import functional
from tilewright.torch.inductor.operators import Geometry

_NAMES = [f"{kind}_pool{rank}d" for kind in ("max", "avg", "adaptive_avg") for rank in (1, 2, 3)]
# PyTorch's function: its name. An exported graph calls operators instead, and so stays as it is.
FUNCTIONS: dict[Callable[..., Any], str] = {
    getattr(owner, name): name for name in _NAMES for owner in (torch, nn.functional) if hasattr(owner, name)
}
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def _per_axis(value: Any, rank: int) -> list[int]:
    values = list(value) if isinstance(value, tuple | list) else [value]
    if not all(type(each) is int for each in values):
        raise Declined("its sizes are not constants")
    return values * rank if len(values) == 1 else values


def read_call(node: fx.Node, name: str) -> tuple[fx.Node, Tensor, Geometry]:
    """The input's node, its fake tensor and the other arguments."""
    bound = inspect.signature(getattr(functional, name)).bind(*node.args, **node.kwargs)
    bound.apply_defaults()
    source, rank = bound.arguments.pop("input"), int(name[-2])
    given, x, y = bound.arguments, source.meta.get("example_value"), node.meta.get("example_value")
    if given.get("return_indices") or _per_axis(given.get("dilation", 1), rank) != [1] * rank:
        raise Declined("it is dilated, or returns indices")
    if not is_plain_fake(x) or x.device.type not in ("cpu", "cuda") or x.dim() != rank + 2:
        raise Declined("its input is not a plain batch")
    if x.dtype not in _FLOATS or y.dtype != x.dtype or y.numel() == 0:
        raise Declined("it is empty, is not of floats, or changes the type")
    if "output_size" in given:
        return source, x, Geometry(is_max=False, output_size=_per_axis(given["output_size"], rank))
    geometry = Geometry(
        is_max=name.startswith("max"),
        window=_per_axis(given["kernel_size"], rank),
        stride=_per_axis(given["stride"] or given["kernel_size"], rank),
        padding=_per_axis(given["padding"], rank),
        ceil_mode=bool(given["ceil_mode"]),
        count_include_pad=bool(given.get("count_include_pad", True)),
        divisor=_per_axis(given.get("divisor_override") or 0, 1)[0],
    )
    return source, x, geometry
