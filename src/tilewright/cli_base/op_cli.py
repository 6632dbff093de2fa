"""What an op adds to the command line: a command of its own, and flags for `list`, `build` and `sweep`."""

from __future__ import annotations

import pkgutil
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic

from tilewright.cli_base.flags import Parser
from tilewright.cli_base.job import Job
from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.op import Entry, Op
from tilewright.core.problem import P
from tilewright.engine.workloads import Workload

Flags = Mapping[str, Mapping[str, Any]]  # argparse's arguments for each flag; its default must be None


@dataclass(frozen=True)
class OpCommand(Generic[P]):
    """`tilewright OP`, which runs one problem that its flags describe. A build's launchers run it too."""

    summary: str
    parser: Callable[[], Parser]
    # Takes the command's words, and the instance that a launcher forces. Returns the exit code.
    main: Callable[[Sequence[str], Instance | None], int]
    # The flags that describe a problem, given the user's own flags, which will follow them.
    flags_for: Callable[[P, Namespace], list[str]]
    # Whether flags can describe a workload. If not, its launcher takes the flags of `tilewright run`.
    can_describe: Callable[[Entry], bool] = lambda entry: True
    # Adds only the flags that describe the problem. With `job`, it lets `tilewright tune OP` take them.
    add_problem_flags: Callable[[Parser], None] | None = None
    job: Callable[[Namespace, Device], Job] | None = None


@dataclass(frozen=True)
class OpCli:
    """An op's part of the command line. This class adds no flags; an op that does overrides its members."""

    command: OpCommand | None = None

    filter_flags: ClassVar[Flags] = {}  # of list, build and sweep
    problem_flags: ClassVar[Flags] = {}  # of sweep
    # A second name for the op, in environment variables and in the names of make targets and launchers.
    alias: ClassVar[str | None] = None

    def keeps_instance(self, flags: Namespace, instance: Instance) -> bool:
        """Whether an instance passes the op's `filter_flags`."""
        return True

    def keeps_problem(self, flags: Namespace, entry: Entry) -> bool:
        """Whether a sweep's problem passes the op's `filter_flags`."""
        return True

    def problems(self, flags: Namespace, instances: Sequence[Instance]) -> list[Entry]:
        """The problems that the op's `problem_flags` describe, for a sweep of these instances."""
        return []

    def list_line(self, instance: Instance) -> str:
        """An instance's line in the file that --list_kernels writes: its name, its tile and its traits."""
        return f"{instance.name}||"

    def alias_of(self, instance: Instance) -> str | None:
        """A second name for an instance's make target and launcher. It starts with `alias`."""
        return None

    def dtype_name(self, instance: Instance, workload: Workload) -> str:
        """The type, as the names of make targets spell it."""
        return workload.problem.input.dtype.name

    def make_groups(self, workload: Workload) -> Iterator[str]:
        """The make targets that build a workload, beside those of its type and its op."""
        yield from ()


def cli_of(op: Op) -> OpCli:
    return pkgutil.resolve_name(op.cli) if op.cli else OpCli()
