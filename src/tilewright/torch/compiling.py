"""The step from torch.compile's bytecode tracer into the library."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tilewright.core.instance import Instance
from tilewright.ops import OPS
from tilewright.runtime.dispatch import call
from tilewright.torch import routing  # noqa: F401 (it defines the operators)


@torch.compiler.allow_in_graph
def tilewright_call(family: str, x: Tensor, arguments: Any, out: Any, config: Any, indices: Any) -> Any:
    """The bytecode tracer skips this. The next stage runs it on fake tensors, and records an operator."""
    return call(OPS[family], x, (), arguments, out, config, indices)


def trace(family: str, x: Tensor, arguments: Any, out: Any, config: Any, indices: Any) -> Any:
    if isinstance(config, Instance):  # a graph holds only plain data
        knobs: tuple[str, ...] = config.__match_args__
        config = {
            "variant": config.variant,
            **{name: getattr(config, name) for name in knobs},
        }
    return tilewright_call(family, x, arguments, out, config, indices)
