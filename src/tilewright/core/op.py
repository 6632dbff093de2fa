"""The records through which the runtime and the engine see an op without naming it."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from tilewright.core.device import Device
from tilewright.core.instance import Config, Instance
from tilewright.core.operands import Operands
from tilewright.core.problem import P


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of a call that are not arrays, as the caller gave them. Each op adds its own fields.

    Exported PyTorch programs store the fields by name, so a field keeps its name and a new one has a default.
    """


if TYPE_CHECKING:
    import typing_extensions

    from tilewright.core.c_interface import CInterface

    OptionsT = typing_extensions.TypeVar("OptionsT", bound=Options, default=Any)
else:
    OptionsT = TypeVar("OptionsT", bound=Options)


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


@dataclass(frozen=True, eq=False, kw_only=True)
class Op(Generic[P, OptionsT]):
    """A family of operations that share their operands, their options and their kernels.

    A call passes the first input, and may leave out the others. Its options decide which outputs it has.
    What is given by a module's name loads on first use, which keeps `import tilewright` quick.
    """

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    options_type: type[OptionsT]
    problem_type: type[P]
    describe: Callable[[Operands, OptionsT], P]  # checks a call
    reference: Callable[..., tuple[Expected, ...]]  # of the problem, and by name each array that it reads
    read_workload: Callable[[Any], tuple[Operands, OptionsT]]  # of an entry of a workloads file
    dialect: Dialect
    gpu: str  # a module with the back end's VARIANTS, and choose(problem, device) for plain calls
    cpu: str
    gradient: str | None = None  # "module:name" of a Gradient class
    for_training: Callable[[P, OptionsT], OptionsT] | None = None  # adds outputs that only the gradient needs
    backward: Op | None = None  # the op that computes the gradient; it reads the same workload entries
    peers: str | None = None  # "module:name" of {library: problem -> function}; each may raise NoFormula
    c_interface: str | None = None  # "module:name" of a CInterface

    @cached_property
    def variants(self) -> tuple[type[Instance[P]], ...]:
        return tuple(each for module in (self.gpu, self.cpu) for each in import_module(module).VARIANTS)

    def heuristic(self, problem: P, device: Device) -> Instance[P]:
        return import_module(getattr(self, device.backend)).choose(problem, device)

    @property
    def in_c(self) -> CInterface | None:
        return pkgutil.resolve_name(self.c_interface) if self.c_interface else None


@dataclass(frozen=True, eq=False)
class Call(Generic[OptionsT]):
    """An op with its arguments, not yet checked. `inputs` has arrays by name, and None for one left out."""

    op: Op[Any, OptionsT]
    inputs: Mapping[str, Any]
    options: OptionsT
    out: Any = None
    config: Config = None

    @property
    def arrays(self) -> tuple[Any, ...]:
        """An array or None for each of the op's inputs."""
        return tuple([self.inputs.get(name) for name in self.op.inputs])

    @property
    def given(self) -> dict[str, Any]:
        """The inputs that were passed, by name. The first always counts as passed."""
        first, *others = self.op.inputs
        passed = [name for name in others if self.inputs.get(name) is not None]
        return {name: self.inputs.get(name) for name in (first, *passed)}
