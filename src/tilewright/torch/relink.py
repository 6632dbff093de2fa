"""Point a method's `F.max_pool2d(...)` calls at our functions. That costs nothing per call, unlike a mode."""

from __future__ import annotations

import dis
import itertools
from collections.abc import Collection
from functools import partial
from types import FunctionType, ModuleType

from torch import nn

from tilewright.torch import functional

SUPPORTED = frozenset(name for name in vars(functional) if name.startswith(("max_", "avg_", "adaptive_")))
_ALIAS = "_tilewright.functional"  # no identifier, so it hides none of the method's globals
_STAND_IN = ModuleType(_ALIAS)
vars(_STAND_IN).update({name: getattr(functional, name) for name in SUPPORTED})
vars(_STAND_IN).update(__getattr__=partial(getattr, nn.functional))


def _aliases(method: FunctionType) -> set[str]:
    """The names that it uses for `torch.nn.functional`, and for nothing else."""
    uses = [step for step in dis.get_instructions(method) if step.opcode in dis.hasname]
    found = {step.argval for step in uses if method.__globals__.get(step.argval) is nn.functional}
    return found - {step.argval for step in uses if step.opname != "LOAD_GLOBAL"}


def direct_calls(method: FunctionType) -> set[str]:
    """The pooling functions that its own code names only as attributes of such a name."""
    aliases, direct, other = _aliases(method), set[str](), set[str]()
    for before, step in itertools.pairwise(dis.get_instructions(method)):
        if step.opcode in dis.hasname and step.argval in SUPPORTED:
            on_alias = before.opname == "LOAD_GLOBAL" and before.argval in aliases and not step.is_jump_target
            (direct if on_alias and step.opname in ("LOAD_ATTR", "LOAD_METHOD") else other).add(step.argval)
    return direct - other


def renamed(method: FunctionType, names: Collection[str], new: str) -> FunctionType:
    """A copy whose own code says `new` for each of these globals and attributes."""
    code = method.__code__
    code = code.replace(co_names=tuple(new if name in names else name for name in code.co_names))
    copy = FunctionType(code, method.__globals__, method.__name__, method.__defaults__, method.__closure__)
    copy.__kwdefaults__ = method.__kwdefaults__
    return copy


def relinked(method: FunctionType) -> FunctionType:
    """A copy whose direct calls are ours. It shares the method's globals, so it sees them change."""
    method.__globals__[_ALIAS] = _STAND_IN
    return renamed(method, _aliases(method), _ALIAS)
