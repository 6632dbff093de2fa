"""Find the methods of a module that call PyTorch's pooling functions, by reading their bytecode's names."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from torch import nn

from tilewright.backends.torch_private import children_by_name
from tilewright.torch.relink import direct_calls, renamed

_POOLING = re.compile(r"(adaptive_|fractional_)?(max_pool|avg_pool|lp_pool|max_unpool)[123]d(_with_indices)?")
_CHECKPOINTS = ("checkpoint", "checkpoint_sequential")
_FUNCTIONS = {function: name for name, function in vars(nn.functional).items() if _POOLING.fullmatch(name)}


def _names(code: CodeType) -> Iterator[str]:
    """Globals, attributes and strings, in nested functions too."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
        elif isinstance(constant, str):
            yield constant


def _is_library(name: object) -> bool:
    return str(name).partition(".")[0] in ("torch", "tilewright", "numpy", *sys.stdlib_module_names)


def _referred_to(function: FunctionType, names: set[str]) -> Iterator[Any]:
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # an empty cell
            yield cell.cell_contents
    for value in map(function.__globals__.get, names):
        yield value
        if isinstance(value, ModuleType) and not _is_library(value.__name__):
            yield from map(vars(value).get, names)


def _reached(roots: Iterable[Any], module: nn.Module, kind: type) -> set[str]:
    """The names that these functions use, and the helpers that they call. Other methods are left out."""
    roots, found, seen = list(roots), set[str](), dict[int, Any]()
    pending = roots.copy()
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, functools.partial):
            pending.append(value.func)
        elif isinstance(value, staticmethod | classmethod | MethodType):
            pending.append(value.__func__)
        elif type(value) in (list, tuple, dict) and len(value) <= 64:
            pending += value.values() if isinstance(value, dict) else value
        elif inspect.isroutine(value) and value in _FUNCTIONS:
            found.add(_FUNCTIONS[value])
        elif isinstance(value, FunctionType) and (value in roots or not _is_library(value.__module__)):
            names = set(_names(value.__code__))
            found |= names - children_by_name(module).keys()
            pending += [*_referred_to(value, names), *map(vars(module).get, names)]
            inherited = (vars(base).get(name) for base in kind.__mro__ for name in names)
            pending += [each for each in inherited if not isinstance(each, FunctionType)]
    return found


class Pools(NamedTuple):
    """What a method calls. It is `direct` if relinking reaches all of its pooling."""

    functions: list[str]
    checkpoints: bool
    direct: bool


def pooling_methods(module: nn.Module, kind: type) -> dict[str, Pools]:
    definitions: dict[str, list[FunctionType]] = {}
    for base in kind.__mro__:
        for name, value in vars(base).items() if base not in (nn.Module, object) else ():
            if isinstance(inspect.getattr_static(kind, name), FunctionType) and not name.startswith("__"):
                definitions.setdefault(name, []).append(value)  # super() reaches the hidden ones
    found = {}
    for method, functions in definitions.items():
        names = _reached(functions, module, kind)
        if calls := sorted(filter(_POOLING.fullmatch, names)):
            own, *hidden = functions
            rest = _reached([renamed(own, direct_calls(own), ""), *hidden], module, kind)
            found[method] = Pools(
                calls, not names.isdisjoint(_CHECKPOINTS), not any(map(_POOLING.fullmatch, rest))
            )
    return found
