"""Move a model's pooling to our kernels, and tell what moved and what did not."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import nn

from tilewright.backends.torch_private import children_by_name
from tilewright.core.errors import ArgumentTypeError
from tilewright.torch.intercept import intercept, own_class
from tilewright.torch.modules import STAND_INS, Pooling
from tilewright.torch.relink import SUPPORTED
from tilewright.torch.scan import Pools, pooling_methods

Model = TypeVar("Model", bound=nn.Module)

_NOT_YET = "accelerate has not been called on it"


@dataclass(frozen=True)
class Finding:
    """One pooling module, or one function that a method calls. `reason` says why it is left to PyTorch."""

    path: str
    what: str
    reason: str | None = None

    def __str__(self) -> str:
        place = f"{self.path or '(the model)'}: {self.what}"
        return f"left      {place}, because {self.reason}" if self.reason else f"replaced  {place}"


@dataclass(frozen=True)
class Report:
    replaced: tuple[Finding, ...]
    left: tuple[Finding, ...]

    def __str__(self) -> str:
        return "\n".join(map(str, (*self.replaced, *self.left))) or "the model does not pool"


def _why_left(module: nn.Module, method: str, function: str, checkpoints: bool) -> str | None:
    if function not in SUPPORTED:
        return "Tilewright has no drop-in for it"
    if isinstance(module, torch.fx.GraphModule):
        return "its code is generated; accelerate the model before tracing it"
    if method in vars(module):
        return f"the module has a {method} of its own, in place of its class's"
    if checkpoints:
        return "the method also checkpoints, and the second run would be PyTorch's"
    return None


def _methods(module: nn.Module) -> dict[str, Pools]:
    has_own_code = not isinstance(module, Pooling | torch.jit.ScriptModule)
    return pooling_methods(module, own_class(module)) if has_own_code else {}


def _calls(module: nn.Module, methods: dict[str, Pools]) -> Iterator[tuple[str, str, str | None]]:
    """(method, function, the reason to leave it) for each pooling call of these methods."""
    for method, pools in methods.items():
        yield from (
            (method, each, _why_left(module, method, each, pools.checkpoints)) for each in pools.functions
        )


def _require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise ArgumentTypeError(f"model is a {type(model).__name__}; pass a torch.nn.Module")


def _has_stand_in(module: nn.Module) -> bool:
    return type(module) in STAND_INS and "forward" not in vars(module)


def accelerate(model: Model) -> Model:
    """Put the model's pooling on Tilewright's kernels, in place, and return the model.

    Pooling modules are replaced, and pooling functions are intercepted in the methods that call them.
    Parameters and state dicts do not change. `report` tells what was done.

    >>> model = accelerate(nn.Sequential(nn.Conv2d(3, 8, 3), nn.MaxPool2d(2)))
    >>> print(report(model))
    replaced  1: MaxPool2d
    """
    _require_module(model)
    if _has_stand_in(model):
        model.__class__ = STAND_INS[type(model)]
    stand_ins: dict[nn.Module, nn.Module] = {}
    for parent in list(model.modules()):
        for name, child in list(children_by_name(parent).items()):
            if child is not None and _has_stand_in(child):
                if child not in stand_ins:  # a copy, since another model may hold the same module
                    stand_ins[child] = copy.copy(child)
                    stand_ins[child].__class__ = STAND_INS[type(child)]
                children_by_name(parent)[name] = stand_ins[child]
    for module in model.modules():
        methods = _methods(module)
        if chosen := sorted({method for method, _, reason in _calls(module, methods) if not reason}):
            intercept(module, tuple(chosen), all(methods[method].direct for method in chosen))
    return model


def _findings(path: str, module: nn.Module) -> Iterator[Finding]:
    kind = type(module)
    if isinstance(module, Pooling) or _has_stand_in(module):
        yield Finding(path, kind.__name__, None if isinstance(module, Pooling) else _NOT_YET)
    elif isinstance(module, torch.jit.ScriptModule):
        if re.search(r"aten::\w*pool|name=\"\w*pool\dd", str(getattr(module, "graph", ""))):
            yield Finding(path, module.original_name, "it is TorchScript")
    else:
        for method, function, reason in _calls(module, _methods(module)):
            done = own_class(module) is not kind and method in vars(kind)
            yield Finding(
                path, f"{function} in {kind.__name__}.{method}", reason or (None if done else _NOT_YET)
            )


def report(model: nn.Module) -> Report:
    """Which of the model's pooling runs on Tilewright's kernels, and which is left to PyTorch, and why."""
    _require_module(model)
    found = [finding for path, module in model.named_modules() for finding in _findings(path, module)]
    return Report(*(tuple(each for each in found if bool(each.reason) == left) for left in (False, True)))
