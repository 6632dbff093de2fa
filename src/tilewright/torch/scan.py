"""Find the methods of a module that may call PyTorch's pooling functions, by reading their bytecode.

The scan decides only where the scope is entered. There, the dispatcher finds the calls that really happen.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn

from tilewright.backends.torch_private import children_by_name

_POOLING = re.compile(r"(adaptive_|fractional_)?(max_pool|avg_pool|lp_pool|max_unpool)[123]d(_with_indices)?")
_FUNCTIONS = {
    function: name
    for owner in (torch, nn.functional)
    for name, function in vars(owner).items()
    if _POOLING.fullmatch(name)
}
_MAX_CONTAINER = 64  # a larger list or dict is data, and is not searched for functions


def _codes(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _is_library(name: object) -> bool:
    return str(name).partition(".")[0] in ("torch", "tilewright", "numpy", *sys.stdlib_module_names)


def _referred_to(function: FunctionType) -> Iterator[Any]:
    """The defaults, closure variables and globals that a function uses, and their modules' attributes."""
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    closure = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # an empty cell
            closure[name] = cell.cell_contents
    for code in _codes(function.__code__):
        value = None
        for step in dis.get_instructions(code):
            if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
                value = (function.__globals__ if step.opname == "LOAD_GLOBAL" else closure).get(step.argval)
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, ModuleType | type):
                value = inspect.getattr_static(value, step.argval, None)
            elif step.opname not in ("EXTENDED_ARG", "PUSH_NULL"):
                value = None
            yield value


class Pools(NamedTuple):
    """The pooling functions that a method is known to refer to, and whether it may use one at all.

    A name alone, or a string, may mean a pooling function or anything else.
    """

    functions: list[str]
    may_pool: bool


def _pools(roots: Iterable[Any], module: nn.Module, kind: type) -> Pools:
    """Of these functions and the helpers that they call. Other methods are left out."""
    roots, found, words, seen = list(roots), set[str](), set[str](), dict[int, Any]()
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
        elif type(value) in (list, tuple, dict) and len(value) <= _MAX_CONTAINER:
            pending += value.values() if isinstance(value, dict) else value
        elif inspect.isroutine(value) and value in _FUNCTIONS:
            found.add(_FUNCTIONS[value])
        elif isinstance(value, FunctionType) and (value in roots or not _is_library(value.__module__)):
            codes = list(_codes(value.__code__))
            names = {name for code in codes for name in code.co_names} - children_by_name(module).keys()
            words |= names | {each for code in codes for each in code.co_consts if isinstance(each, str)}
            pending += [*_referred_to(value), *map(vars(module).get, names)]
            inherited = (vars(base).get(name) for base in kind.__mro__ for name in names)
            pending += [each for each in inherited if not isinstance(each, FunctionType)]
    return Pools(sorted(found), bool(found) or any(map(_POOLING.fullmatch, words)))


def pooling_methods(module: nn.Module, kind: type) -> dict[str, Pools]:
    """The methods of the module's class, `kind`, that may pool."""
    definitions: dict[str, list[FunctionType]] = {}
    for base in kind.__mro__:
        if base in (nn.Module, object):
            continue
        for name, value in vars(base).items():
            is_special = name.startswith("__") and name != "__call__"
            if isinstance(inspect.getattr_static(kind, name), FunctionType) and not is_special:
                definitions.setdefault(name, []).append(value)  # super() reaches the hidden ones
    found = {method: _pools(functions, module, kind) for method, functions in definitions.items()}
    return {method: pools for method, pools in found.items() if pools.may_pool}
