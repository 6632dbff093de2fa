"""The records through which the runtime and the engine see an op without naming it."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError, UnsupportedError
from tilewright.core.instance import Config, Instance
from tilewright.core.operands import Operands
from tilewright.core.problem import P, Problem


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

Entry = Mapping[str, Any]  # one workload, as a workloads file or a config spells it


@dataclass(frozen=True)
class Expected:
    """What a reference says that one output must be. `label` names the output in a failed check.

    Without `error` a result must equal `values`. With it, `values` is unrounded, and a result must be
    the rounding of some number within `error` of it. `signed_zeros` makes -0.0 differ from +0.0, and
    `bitwise` also one NaN from another. In a benchmark, another library may be a further `peer_error` away.
    """

    label: str
    values: np.ndarray
    error: np.ndarray | float | None = None
    signed_zeros: bool = False
    bitwise: bool = False
    peer_error: float = 0


class NoFormula(Exception):
    """A peer library cannot express this problem. The message says why."""


@dataclass(frozen=True)
class LazyVariants(Collection[type[Instance]]):
    """An op's variants, as the names of one module for each back end. A call imports only its own.

    Each module has a tuple `VARIANTS`, and a heuristic `choose(problem, device)`.
    """

    gpu: str
    cpu: str

    @cached_property
    def _classes(self) -> tuple[type[Instance], ...]:
        return (*import_module(self.gpu).VARIANTS, *import_module(self.cpu).VARIANTS)

    def __iter__(self) -> Iterator[type[Instance]]:
        return iter(self._classes)

    def __len__(self) -> int:
        return len(self._classes)

    def __contains__(self, variant: object) -> bool:
        return variant in self._classes

    def choose(self, problem: Problem, device: Device) -> Instance:
        return import_module(getattr(self, device.backend)).choose(problem, device)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Op(Generic[P, OptionsT]):
    """A family of operations that share their operands, their options and their kernels.

    A call passes the first input, and may leave out the others. Its options decide which outputs it has.
    The fields that are spelled "module:name" load on first use, which keeps imports quick.
    """

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # Checks a call, and says what its outputs are. An input to which it gives other strides is copied.
    describe: Callable[[Operands, OptionsT], P]
    # Takes the problem, and by name each array that it reads. Returns an Expected for each output.
    reference: Callable[..., Sequence[Expected]]
    variants: Collection[type[Instance]]
    options_type: type[OptionsT] = Options  # type: ignore[assignment]
    problem_type: type[Problem] = Problem
    # Whether its kernels need C-contiguous inputs. Others are then copied first.
    contiguous_inputs: bool = False
    # The heuristic. Without one, a plain call runs the first stock instance that supports its problem.
    choose: Callable[[P, Device], Instance[P]] | None = None

    # "module:name" of a Gradient class.
    gradient: str | None = None
    # Changes a call's options so that it also writes the outputs that only its gradient needs.
    for_training: Callable[[P, OptionsT], OptionsT] | None = None
    # The op that computes the gradient. It reads the same workload entries.
    backward: Op | None = None

    # Without a reader, an entry has a shape for each input, and the options by name.
    read_workload: Callable[[Any], tuple[Operands, OptionsT]] | None = None
    # The problems of a config that lists none, if the op ships no configs.
    sample_workloads: Sequence[Entry] = ()
    # The values of an entry's "op", with the default first.
    op_names: tuple[str, ...] = ()
    # The folder of its shipped configs, among them default_config.json.
    configs: Path | None = None
    # "module:name" of a Dialect, which reads another project's configs.
    dialect: str | None = None
    # "module:name" of {library: problem -> function}, for benchmarks. Each may raise NoFormula.
    peers: str | None = None
    # "module:name" of a CInterface. Without one, a C program names a problem by its number.
    c_interface: str | None = None
    # "module:name" of an OpCli, which has the op's own command and flags.
    cli: str | None = None

    def __repr__(self) -> str:
        return f"<Op {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """An op is pickled by name, as a class is. A worker process imports its module."""
        return pkgutil.resolve_name, (self.import_path,)

    @cached_property
    def import_path(self) -> str:
        """The "module:name" under which another process can import this op."""
        # Importers hold the op too, so look first in the module of `describe`, and in its packages.
        home = getattr(self.describe, "__module__", "").split(".")
        nearest = [".".join(home[:length]) for length in range(len(home), 0, -1)]
        for module_name in [*nearest, *sys.modules]:
            module = sys.modules.get(module_name)
            if type(module) is ModuleType and module.__name__ != "__main__":
                for name, value in list(vars(module).items()):
                    if value is self:
                        return f"{module_name}:{name}"
        raise ArgumentError(
            f"worker processes cannot import the op {self.name!r}; "
            "assign it to a name at the top level of a module, and not in a script"
        )

    def heuristic(self, problem: P, device: Device) -> Instance[P]:
        """The instance that a plain call runs, unless its problem has been tuned."""
        if self.choose is not None:
            return self.choose(problem, device)
        stock = [
            instance
            for variant in self.variants
            if variant.backend == device.backend
            for instance in variant.stock()
        ]
        if not stock:
            raise UnsupportedError(
                f"{self.name} has no {device.backend.upper()} kernel of its own, and the device is "
                f"{device.name}; use another device"
            )
        return next((instance for instance in stock if instance.supports(problem, device)), stock[0])

    @property
    def in_c(self) -> CInterface[P] | None:
        return pkgutil.resolve_name(self.c_interface) if self.c_interface else None


@dataclass(frozen=True, eq=False)
class Call(Generic[OptionsT]):
    """An op with its arguments, not yet checked. `inputs` has arrays by name, and None for one left out.

    With `wraps_result`, the public function returns its only result in a tuple, and takes `out` in one.
    """

    op: Op[Any, OptionsT]
    inputs: Mapping[str, Any]
    options: OptionsT
    out: Any = None
    config: Config = None
    wraps_result: bool = False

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
