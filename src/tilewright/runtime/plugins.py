"""The ops and variants that other packages have registered, and the loading of those packages.

Nothing is loaded until a name is unknown or a full list is wanted, so a plain call pays nothing for it.
"""

from __future__ import annotations

import importlib
import os
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tilewright.backends.forks import delays_forks
from tilewright.core.errors import ArgumentError, PluginWarning
from tilewright.core.instance import Instance
from tilewright.core.op import Op
from tilewright.core.problem import Problem

ENTRY_POINTS = "tilewright.plugins"
VARIABLE = "TILEWRIGHT_PLUGINS"  # more modules, separated by commas


class Registration(NamedTuple):
    """A whole op, or one more variant of an op. `module` is the one that registered it."""

    op: Op
    variant: type[Instance] | None
    module: str


registrations: list[Registration] = []

_loaded = threading.Event()
_this_thread = threading.local()


def _plugin_modules() -> dict[str, str]:
    """The name of each plug-in's module, with where it was found."""
    from importlib import metadata  # here, since it takes longer to import than a first call may

    points = sorted(metadata.entry_points(group=ENTRY_POINTS), key=lambda point: point.name)
    named = [name.strip() for name in os.environ.get(VARIABLE, "").split(",")]
    return {name: VARIABLE for name in named if name} | {
        point.value: f"the entry point {point.name!r}" for point in points
    }


def _import_plugin(module: str) -> None:
    """Import a plug-in's module. If that fails, forget what it had registered by then."""
    if ":" in module:
        raise ImportError("it must name a module, with nothing after a colon")
    earlier = list(registrations)
    try:
        importlib.import_module(module)
    except BaseException:
        for each in [each for each in registrations if each not in earlier]:
            # Another plug-in that this one imported is sound, and will not be imported again.
            if each.module not in sys.modules or each.module.startswith(f"{module}."):
                registrations.remove(each)
        raise


@delays_forks
def load_plugins() -> None:
    """Import every installed plug-in, once. One that fails is named in a warning, and skipped."""
    # There is no lock, which could deadlock with a module's import lock. A second import does nothing.
    if _loaded.is_set() or getattr(_this_thread, "is_loading", False):
        return
    failures = []
    _this_thread.is_loading = True
    try:
        for module, source in _plugin_modules().items():
            try:
                _import_plugin(module)
            except (Exception, SystemExit) as error:
                failures.append(
                    f"skipping the plug-in {module}, from {source}: {type(error).__name__}: {error}"
                )
        _loaded.set()
    finally:
        _this_thread.is_loading = False
    for message in failures:
        warnings.warn(message, PluginWarning, stacklevel=1)


def require_plugin(module: str, user: str) -> None:
    """Import a plug-in that need not have an entry point. `user` is what needs it, for the error."""
    try:
        _import_plugin(module)
    except (Exception, SystemExit) as error:
        raise ArgumentError(
            f"{user} needs the plug-in {module}, which cannot be imported "
            f"({type(error).__name__}: {error}); install it"
        ) from None


def known_variants(op: Op) -> tuple[type[Instance], ...]:
    """The op's own variants, then those that have been registered so far."""
    return (*op.variants, *(each.variant for each in registrations if each.op is op and each.variant))


def all_variants(op: Op) -> tuple[type[Instance], ...]:
    """The op's own variants, then those of every plug-in."""
    load_plugins()
    return known_variants(op)


def plugin_of(op: Op, variant: type[Instance] | None = None) -> str | None:
    """The module that registered this variant of the op, or with no variant the op itself."""
    return next((each.module for each in registrations if each.op is op and each.variant is variant), None)


class Catalog(Mapping[str, Op]):
    """Every op by name: the built-in ones, then those of plug-ins."""

    def __init__(self, built_in: Mapping[str, Op]) -> None:
        self._built_in = built_in

    def known(self) -> dict[str, Op]:
        """The built-in ops and those registered so far. It loads no plug-in."""
        return {**self._built_in, **{each.op.name: each.op for each in registrations if not each.variant}}

    def op_of(self, problem: Problem) -> Op:
        """The op whose problem this is, going by its class and its operands' names."""
        fitting = [
            op
            for op in self.known().values()
            if isinstance(problem, op.problem_type)
            and set(problem.inputs.names) <= set(op.inputs)
            and set(problem.outputs.names) <= set(op.outputs)
        ]
        # An op with no problem class of its own has only the names to go by.
        fitting = [op for op in fitting if op.problem_type is not Problem] or fitting
        if len(fitting) != 1:
            raise ArgumentError(
                f"this problem fits {len(fitting)} registered ops; pass a workload, which names its family"
            )
        return fitting[0]

    def __getitem__(self, name: str) -> Op:
        if name not in self.known():
            load_plugins()
        return self.known()[name]

    def __iter__(self) -> Iterator[str]:
        load_plugins()
        return iter(self.known())

    def __len__(self) -> int:
        load_plugins()
        return len(self.known())
