"""The flags with which `list`, `build` and `sweep` pick a config, a target and instances."""

from __future__ import annotations

import fnmatch
import os
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

from tilewright.backends.cpu.host import host
from tilewright.backends.devices import find_device
from tilewright.backends.gpu.support import require_target
from tilewright.backends.targets import target
from tilewright.cli_base.flags import Parser, integer
from tilewright.cli_base.op_cli import Flags, cli_of
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError, IgnoredWarning
from tilewright.core.op import Op
from tilewright.engine.config import Space, find_config, read_space
from tilewright.engine.space import Candidate
from tilewright.ops import CATALOG

_DEFAULT_GPU = "sm_90"


def _filter_flags() -> Flags:
    """Those of every op, since a command reads its flags before it knows its op."""
    return {name: options for op in CATALOG.values() for name, options in cli_of(op).filter_flags.items()}


def foreign_flags(flags: Namespace, offered: Flags, own: Flags) -> list[str]:
    """The flags that the user gave, and that only other ops take."""
    others = [name for name in offered if name not in own]
    return [name for name in others if getattr(flags, Parser.key(name)) is not None]


def add_selection_flags(parser: Parser) -> None:
    parser.flag(
        "--config_json", "--config", metavar="FILE", help="(default: $OP_CONFIG_FILE, else the shipped one)"
    )
    parser.flag("--datatype", "--dtype", metavar="A;B", help="(default: $OP_DATATYPE, else the config's)")
    parser.flag("--reduce_op", "--op", metavar="A;B", help="(default: $OP_REDUCE_OP, else the config's)")
    for name, options in _filter_flags().items():
        parser.flag(name, **options)
    parser.flag("--kernel_name", action="append", metavar="NAME", help="only this instance")
    parser.flag("--pattern", action="append", help="only the names that contain or match this")
    parser.flag("--num_workers", type=integer(1, 1024), help="compiling processes (default: one per core)")


def _setting(given: str | None, op: Op, variable: str) -> str | None:
    return given or os.environ.get(f"{op.name.upper()}_{variable}") or None


def chosen_types(flags: Namespace, op: Op) -> tuple[list[str], list[str]]:
    """The types and the ops that the flags or the environment name."""
    settings = _setting(flags.datatype, op, "DATATYPE"), _setting(flags.reduce_op, op, "REDUCE_OP")
    dtypes, ops = (re.findall(r"[^;,\s]+", (setting or "").lower()) for setting in settings)
    return dtypes, ops


def chosen_space(flags: Namespace, op: Op) -> Space:
    return read_space(
        op, find_config(op, _setting(flags.config_json, op, "CONFIG_FILE")), *chosen_types(flags, op)
    )


def named_target(name: str) -> Device:
    if name == "cpu":
        return host()
    device = target(name)
    require_target(device)
    return device


def default_target(space: Space) -> Device:
    """This machine's GPU, else its CPU. With no GPU here, a config of GPU instances gets a default GPU."""
    backends = {section.variant.backend for section in space.sections}
    device = find_device("auto" if "gpu" in backends else "cpu")
    if device.backend not in backends:
        device = target(_DEFAULT_GPU)
    print(f"Target: {device.arch} (--gpu_target names another)", file=sys.stderr)
    return device


def select(op: Op, candidates: Sequence[Candidate], flags: Namespace) -> list[Candidate]:
    """The candidates that pass the flags' filters, rejected ones too."""
    op_cli = cli_of(op)
    for name in foreign_flags(flags, _filter_flags(), op_cli.filter_flags):
        warnings.warn(f"{name} does not apply to {op.name}, and is ignored", IgnoredWarning, stacklevel=1)
    known = {candidate.name: candidate for candidate in candidates}
    for name in flags.kernel_name or ():
        if name not in known:
            raise ArgumentError(
                f"{name} is not among these instances; see `tilewright list`, and check --datatype"
            )
        if known[name].rejection:
            raise ArgumentError(f"{name} is rejected: {known[name].rejection}")
    return [
        candidate
        for candidate in candidates
        if candidate.name in (flags.kernel_name or known)
        and any(fnmatch.fnmatchcase(candidate.name, f"*{pattern}*") for pattern in flags.pattern or "*")
        and (candidate.instance is None or op_cli.keeps_instance(flags, candidate.instance))
    ]


def valid(candidates: Sequence[Candidate], device: Device) -> list[Candidate]:
    """The candidates that are not rejected. There must be one."""
    if found := [candidate for candidate in candidates if not candidate.rejection]:
        return found
    cause = (
        f"{len(candidates)} are rejected, such as {candidates[0].name}: {candidates[0].rejection}"
        if candidates
        else "none passes the filters"
    )
    raise ArgumentError(f"the space has no instance for {device.arch}: {cause}")
