"""The step from torch.compile's bytecode tracer into the library."""

from __future__ import annotations

from typing import Any

import torch

from tilewright.core.instance import Instance
from tilewright.runtime.dispatch import FUNCTIONS


@torch.compiler.allow_in_graph
def tilewright_call(function: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The bytecode tracer skips this. The next stage runs it on fake tensors, and records an operator."""
    return FUNCTIONS[function](*args, **kwargs)


def trace(function: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    config = kwargs.get("config")
    if isinstance(config, Instance):  # a graph holds only plain data
        names: tuple[str, ...] = config.__match_args__
        knobs = {name: getattr(config, name) for name in names}
        kwargs = {**kwargs, "config": {"variant": config.variant, **knobs}}
    return tilewright_call(function, args, kwargs)
