"""Subclasses whose chosen methods run in the scope of our pooling.

Pickled models name this module and its `_revive`, `_lift` and `_resume`.
"""

from __future__ import annotations

import copyreg
import functools
from collections.abc import Callable
from typing import Any

from torch import nn

from tilewright.torch.scope import run_in_scope


class _Intercepted:
    """The first base of each subclass. It keeps the model's own `__init_subclass__` from running again."""

    def __init_subclass__(cls) -> None:
        pass


def _scoped(base: type, name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(base, name))
    def method(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return run_in_scope(getattr(base, name), self, *args, **kwargs)

    return method


@functools.cache
def _subclass(base: Any, methods: tuple[str, ...]) -> Any:
    """A subclass with the base's name. It pickles as the base and the methods' names."""

    def __reduce_ex__(self: nn.Module, protocol: int) -> Any:
        make, arguments, *rest = base.__reduce_ex__(self, 2)
        usual = make is vars(copyreg)["__newobj__"]
        return (_revive, (base, methods), *rest) if usual else (make, arguments, *rest)

    members = {name: _scoped(base, name) for name in methods if hasattr(base, name)}
    members |= {name: getattr(base, name) for name in ("__module__", "__qualname__", "__doc__")}
    members |= {"__reduce_ex__": __reduce_ex__, "_unaccelerated": base}
    return type(base)(base.__name__, (_Intercepted, base), members)


def own_class(module: nn.Module) -> type:
    """The class that the module had before `intercept`."""
    return vars(type(module)).get("_unaccelerated", type(module))


def intercept(module: nn.Module, methods: tuple[str, ...]) -> None:
    module.__class__ = _subclass(own_class(module), methods)


def _revive(base: type, methods: tuple[str, ...], relinked: bool = False) -> nn.Module:
    """Older pickles also say whether the methods were relinked, which no longer matters."""
    return object.__new__(_subclass(base, methods))


def _lift(*arguments: object) -> None:
    """A forward hook that older pickles hold. It has nothing left to do."""


_resume = _lift
