"""The records through which the runtime and the engine see an op without naming it."""

from __future__ import annotations

import inspect
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.views import View

if TYPE_CHECKING:
    from tilewright.core.c_interface import CInterface


@dataclass(frozen=True)
class Problem(ABC):
    """One checked request. Each op adds its own fields."""

    input: View
    outputs: tuple[View, ...]
    index_input: View | None = field(default=None, kw_only=True)  # indices that are read beside the input

    @property
    def buffers(self) -> tuple[View, ...]:
        """The caller's arrays, in the order that kernels number them."""
        return (self.input, *self.outputs, *filter(None, [self.index_input]))

    @property
    def bytes_moved(self) -> int:
        """Each array once, and whatever is read of the first output."""
        return sum(view.nbytes for view in self.buffers) + self.reads_output * self.outputs[0].nbytes

    @property
    def reads_output(self) -> bool:
        """Whether the result depends on what the first output held."""
        return False

    @property
    def flops(self) -> int:
        return 0

    @property
    @abstractmethod
    def signature(self) -> dict[str, Any]:
        """What decides the fastest instance. It is part of the tuning store's format."""

    @property
    def fill(self) -> str:
        """The kind of generated data on which a wrong kernel shows."""
        return "ties"

    def sample_indices(self) -> list[np.ndarray]:
        """Seeded values for the index input, if there is one."""
        return []

    def aligned_like(self, views: Sequence[View]) -> Self:
        """The same problem, with its outputs as well aligned as these."""
        pairs = zip(self.outputs, views, strict=True)
        return replace(
            self, outputs=tuple(replace(ours, alignment=theirs.alignment) for ours, theirs in pairs)
        )


@dataclass(frozen=True)
class Expected:
    """One output of a reference.

    Without `error` a result must equal `values`. With it, `values` is unrounded, and a result must be
    the rounding of some number within `error` of it. `signed_zeros` makes -0.0 differ from +0.0, and
    `bitwise` also one NaN from another.
    """

    label: str
    values: np.ndarray
    error: np.ndarray | None = None
    signed_zeros: bool = False
    bitwise: bool = False


class NoFormula(Exception):
    """A peer library cannot express this problem. The message says why."""


def _unchanged(document: Mapping[str, Any], dtypes: Sequence[str], ops: Sequence[str]) -> Mapping[str, Any]:
    return document


@dataclass(frozen=True)
class Dialect:
    """An op's config files. `ops` are the values of a problem's "op", with the default first.

    `translate` turns another project's keys into ours. The foreign keys and knobs have a JSON Schema each.
    """

    configs: Path
    ops: tuple[str, ...] = ()
    translate: Callable[[Mapping[str, Any], Sequence[str], Sequence[str]], Mapping[str, Any]] = _unchanged
    foreign_keys: Mapping[str, Any] = field(default_factory=dict)
    foreign_knobs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Op:
    """A family of operations. One that reads indices takes their view, or None, as its first argument.

    What is given by name loads on first use, which keeps `import tilewright` quick.
    """

    name: str
    problem_type: type[Problem]
    dialect: Dialect
    describe: Callable[..., Problem]  # (input view, *arguments): checks them all
    reference: Callable[..., tuple[Expected, ...]]  # (problem, input), and the old output or the indices
    gpu: str  # a module with the back end's VARIANTS, and choose(problem, device) for plain calls
    cpu: str
    read_workload: Callable[[Any], tuple[View, tuple[Any, ...]]]  # a suite's entry: (input, arguments)
    peers: str | None = None  # "module:name" of {library: problem -> function}; each may raise NoFormula
    gradient: Op | None = None  # the op that is this one's gradient; it reads the same workload entries
    for_training: Callable[..., tuple[Any, ...]] | None = None  # (view, arguments): those that it then takes
    c_interface: str | None = None  # "module:name" of a CInterface

    @cached_property
    def variants(self) -> tuple[type[Instance], ...]:
        return tuple(each for module in (self.gpu, self.cpu) for each in import_module(module).VARIANTS)

    def heuristic(self, problem: Problem, device: Device) -> Instance:
        return import_module(getattr(self, device.backend)).choose(problem, device)

    @property
    def in_c(self) -> CInterface | None:
        return pkgutil.resolve_name(self.c_interface) if self.c_interface else None


def arguments_for(describe: Callable[..., Problem], **given: Any) -> tuple[Any, ...]:
    """Named arguments in the order that `describe` takes them after the input, with its defaults."""
    bound = inspect.signature(describe).bind(None, **given)
    bound.apply_defaults()
    return bound.args[1:]


def options_of(describe: Callable[..., Problem], arguments: Sequence[Any]) -> dict[str, Any]:
    """The inverse of `arguments_for`."""
    bound = inspect.signature(describe).bind(None, *arguments)
    bound.apply_defaults()
    return dict(list(bound.arguments.items())[1:])
