"""Send the pooling calls of chosen methods to our kernels.

Methods that call them directly are relinked. The others need a function mode, which costs microseconds
on every op. So it is on only while such a method runs, and is lifted while the module's children do.
"""

from __future__ import annotations

import copyreg
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from tilewright.backends.torch_private import (
    add_hooks,
    current_function_mode,
    pop_function_mode,
    push_function_mode,
)
from tilewright.torch import functional
from tilewright.torch.relink import SUPPORTED, relinked
from tilewright.torch.scan import pooling_methods

_HOOK = "tilewright"  # PyTorch numbers its hooks anew in each process, so a number could clash after a load
_STAND_INS = {
    **{getattr(torch, name): getattr(functional, name) for name in SUPPORTED if hasattr(torch, name)},
    **{getattr(nn.functional, name): getattr(functional, name) for name in SUPPORTED},
    torch.adaptive_max_pool1d: functional.adaptive_max_pool1d_with_indices,
}


class _Interception(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _STAND_INS.get(func, func)(*args, **(kwargs or {}))


class _Lifted(threading.local):
    """The running children for which the mode is lifted, innermost last."""

    def __init__(self) -> None:
        self.children: list[nn.Module] = []


_MODE, _lifted = _Interception(), _Lifted()


def _lift(child: nn.Module, args: Any) -> None:
    if not torch.compiler.is_dynamo_compiling() and current_function_mode() is _MODE:
        pop_function_mode()
        _lifted.children.append(child)


def _resume(child: nn.Module, args: Any, result: Any) -> None:
    if not torch.compiler.is_dynamo_compiling() and _lifted.children and _lifted.children[-1] is child:
        _lifted.children.pop()
        push_function_mode(_MODE)


def _intercepted(method: Any, direct: bool) -> Callable[..., Any]:
    ours = relinked(method) if direct else None

    @functools.wraps(method)
    def run(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            with _Interception():
                return method(self, *args, **kwargs)
        if ours is not None:
            return ours(self, *args, **kwargs)
        if current_function_mode() is _MODE:
            return method(self, *args, **kwargs)
        depth = len(_lifted.children)
        push_function_mode(_MODE)
        try:
            return method(self, *args, **kwargs)
        finally:  # Ctrl-C skips a child's hook, so the mode may be lifted still
            del _lifted.children[depth:]
            if current_function_mode() is _MODE:
                pop_function_mode()

    return run


def _revive(base: type, methods: tuple[str, ...], direct: bool = False) -> nn.Module:
    return object.__new__(_subclass(base, methods, direct))


@functools.cache
def _subclass(base: Any, methods: tuple[str, ...], direct: bool) -> Any:
    """It has the base's name, and pickles as the base and the methods' names."""

    def __reduce_ex__(self: nn.Module, protocol: int) -> Any:
        make, arguments, *rest = base.__reduce_ex__(self, 2)
        usual = make is vars(copyreg)["__newobj__"]
        return (_revive, (base, methods, direct), *rest) if usual else (make, arguments, *rest)

    if direct:  # a pickle may be older than the class's code
        found = pooling_methods(nn.Module(), base)
        direct = all(found[name].direct for name in methods if name in found)
    members = {name: _intercepted(getattr(base, name), direct) for name in methods}
    members |= {name: getattr(base, name) for name in ("__module__", "__qualname__", "__doc__")}
    return type(base)(
        base.__name__, (base,), {**members, "__reduce_ex__": __reduce_ex__, "_unaccelerated": base}
    )


def own_class(module: nn.Module) -> type:
    """The class that the module had before `intercept`."""
    return vars(type(module)).get("_unaccelerated", type(module))


def _called_children(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        yield from _called_children(child) if isinstance(child, nn.ModuleList | nn.ModuleDict) else (child,)


def intercept(module: nn.Module, methods: tuple[str, ...], direct: bool) -> None:
    module.__class__ = _subclass(own_class(module), methods, direct)
    for child in () if direct else _called_children(module):
        if not isinstance(child, torch.jit.ScriptModule):
            add_hooks(child, _HOOK, _lift, _resume)
