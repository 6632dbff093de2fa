"""Move a model's pooling to our kernels, and tell what moved and what did not."""

from __future__ import annotations

import copy
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar, overload

import torch
from torch import nn

from tilewright.backends.torch_private import children_by_name, remove_hooks
from tilewright.core.errors import ArgumentTypeError
from tilewright.torch.inductor.setting import install_pass
from tilewright.torch.intercept import intercept, own_class
from tilewright.torch.modules import STAND_INS, PoolingModule
from tilewright.torch.operators import Calls, calls
from tilewright.torch.scan import Pools, pooling_methods
from tilewright.torch.scope import SUPPORTED, build_if_possible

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
    """The pooling that `accelerate` has replaced in a model, and the pooling that it has left."""

    replaced: tuple[Finding, ...]
    left: tuple[Finding, ...]

    def __str__(self) -> str:
        return "\n".join(map(str, (*self.replaced, *self.left))) or "the model does not pool"


def _why_left(module: nn.Module, method: str) -> str | None:
    """The reason that a method cannot be intercepted, if there is one."""
    if isinstance(module, torch.fx.GraphModule):
        return "its code is generated; use enable(), or accelerate the model before tracing it"
    if method in vars(module):
        return f"the module has a {method} of its own, in place of its class's"
    function = inspect.unwrap(getattr(own_class(module), method))
    if any(
        test(function)
        for test in (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    ):
        return "the method's body runs only after its call has returned; use enable()"
    return None


def _methods(module: nn.Module) -> dict[str, Pools]:
    has_own_code = not isinstance(module, PoolingModule | torch.jit.ScriptModule)
    return pooling_methods(module, own_class(module)) if has_own_code else {}


def _require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise ArgumentTypeError(f"model is a {type(model).__name__}; pass a torch.nn.Module")


def _has_stand_in(module: nn.Module) -> bool:
    return type(module) in STAND_INS and "forward" not in vars(module)


def _make_stand_in(module: nn.Module) -> nn.Module:
    module.__class__ = STAND_INS[type(module)]
    vars(module)["follows_pytorch"] = True
    return module


def accelerate(model: Model) -> Model:
    """Put the pooling of one model on Tilewright's kernels, in place, and return the `model`.

    Its pooling modules are replaced, and pooling functions are taken in the methods that call them.
    Parameters and state dicts do not change. As under `enable`, a call that Tilewright cannot run, or
    would run slower, stays PyTorch's. `report(model)` tells what was done, and `restore` undoes it.

    Args:
        model: Any `torch.nn.Module`.

    Examples:
        >>> from torch import nn
        >>> from tilewright.torch import accelerate, report
        >>> model = accelerate(nn.Sequential(nn.Conv2d(3, 8, 3), nn.MaxPool2d(2)))
        >>> print(report(model))
        replaced  1: MaxPool2d
    """
    _require_module(model)
    build_if_possible()
    install_pass()
    if _has_stand_in(model):
        _make_stand_in(model)
    stand_ins: dict[nn.Module, nn.Module] = {}
    for parent in list(model.modules()):
        children = children_by_name(parent)
        for name, child in list(children.items()):
            if child is not None and _has_stand_in(child):
                if child not in stand_ins:  # a copy, since another model may hold the same module
                    stand_ins[child] = _make_stand_in(copy.copy(child))
                children[name] = stand_ins[child]
    for module in model.modules():
        if chosen := sorted(method for method in _methods(module) if not _why_left(module, method)):
            intercept(module, tuple(chosen))
    return model


def restore(model: Model) -> Model:
    """Undo `accelerate` in place, and return the `model`. Each module gets its own class back.

    Args:
        model: Any `torch.nn.Module`. Tilewright's pooling modules in it become PyTorch's.

    Examples:
        >>> from torch import nn
        >>> from tilewright.torch import accelerate, restore
        >>> model = restore(accelerate(nn.Sequential(nn.MaxPool2d(2))))
        >>> type(model[0]) is nn.MaxPool2d
        True
    """
    _require_module(model)
    originals = {ours: theirs for theirs, ours in STAND_INS.items()}
    for module in model.modules():
        vars(module).pop("follows_pytorch", None)
        if (original := originals.get(type(module), own_class(module))) is not type(module):
            module.__class__ = original
        remove_hooks(module, "tilewright")  # older pickles have them
    return model


def _findings(path: str, module: nn.Module) -> Iterator[Finding]:
    kind = type(module)
    if isinstance(module, PoolingModule) or _has_stand_in(module):
        yield Finding(path, kind.__name__, None if isinstance(module, PoolingModule) else _NOT_YET)
    elif isinstance(module, torch.jit.ScriptModule):
        if re.search(r"aten::\w*pool|name=\"\w*pool\dd", str(getattr(module, "graph", ""))):
            yield Finding(path, module.original_name, "it is TorchScript")
    else:
        for method, pools in _methods(module).items():
            is_done = own_class(module) is not kind and method in vars(kind)
            reason = _why_left(module, method) or (None if is_done else _NOT_YET)
            for function in pools.functions:
                why = reason if function in SUPPORTED else "Tilewright has no drop-in for it"
                yield Finding(path, f"{function} in {kind.__name__}.{method}", why)


@overload
def report(model: None = None) -> Calls: ...
@overload
def report(model: nn.Module) -> Report: ...
def report(model: nn.Module | None = None) -> Calls | Report:
    """What Tilewright has taken from PyTorch, what it has left, and why.

    Args:
        model: A model, to list its pooling modules and functions, and which of them `accelerate` has
            replaced. None counts this process's calls under `enable` and `accelerate`, by operator.

    Examples:
        >>> from torch import nn
        >>> from tilewright.torch import report
        >>> print(report(nn.Sequential(nn.AvgPool2d(2))))
        left      0: AvgPool2d, because accelerate has not been called on it
    """
    if model is None:
        return calls()
    _require_module(model)
    found = [finding for path, module in model.named_modules() for finding in _findings(path, module)]
    replaced = tuple(each for each in found if not each.reason)
    return Report(replaced, left=tuple(each for each in found if each.reason))
