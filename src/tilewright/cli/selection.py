"""The flags with which `list`, `build` and `sweep` pick a config, a target and instances."""

from __future__ import annotations

import fnmatch
import os
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from tilewright.backends.cpu.host import host
from tilewright.backends.devices import find_device
from tilewright.backends.gpu.support import require_target
from tilewright.backends.targets import target
from tilewright.cli.ck_files import explained
from tilewright.cli_base.flags import Parser, integer
from tilewright.cli_base.job import INTERPRET_HINT
from tilewright.cli_base.op_cli import Flags, cli_of
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError, IgnoredWarning
from tilewright.core.op import Op
from tilewright.engine.config import Space, find_config, is_default, read_space, second_default
from tilewright.engine.kernels import COMPILE_SECONDS
from tilewright.engine.space import Candidate, expand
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
    parser.flag(
        "--compile_timeout",
        type=integer(1),
        default=COMPILE_SECONDS,
        metavar="S",
        help=f"for each kernel (default: {COMPILE_SECONDS:g})",
    )


def _setting(given: str | None, op: Op, variable: str) -> str | None:
    """The flag's value, else that of the op's environment variable, under either of its names."""
    if given:
        return given
    names = [f"{prefix.upper()}_{variable}" for prefix in (op.name, cli_of(op).alias) if prefix]
    values = {os.environ.get(name, "") for name in names} - {""}
    if len(values) > 1:
        raise ArgumentError(f"{' and '.join(names)} have different values; unset one")
    return values.pop() if values else None


def chosen_types(flags: Namespace, op: Op) -> tuple[list[str], list[str]]:
    """The types and the ops that the flags or the environment name."""
    settings = _setting(flags.datatype, op, "DATATYPE"), _setting(flags.reduce_op, op, "REDUCE_OP")
    dtypes, ops = (re.findall(r"[^;,\s]+", (setting or "").lower()) for setting in settings)
    return dtypes, ops


def second_space(flags: Namespace, op: Op, path: Path | None) -> Space | None:
    """The op's second default config, if it has one and `path` is the first."""
    second = second_default(op)
    if second is None or not is_default(op, path):
        return None
    return read_space(op, second, *chosen_types(flags, op))


def _has_all(space: Space, names: Sequence[str]) -> bool:
    return set(names) <= {each.name for each in expand(space, target(_DEFAULT_GPU))}


def chosen_space(flags: Namespace, op: Op) -> Space:
    """The config that the flags name. For the default one, --kernel_name may pick the second default."""
    path = find_config(op, _setting(flags.config_json, op, "CONFIG_FILE"))
    if flags.kernel_name:
        second = second_space(flags, op, path)
        if second and _has_all(second, flags.kernel_name):
            return second
    types = chosen_types(flags, op)
    try:
        return read_space(op, path, *types)
    except ArgumentError as error:
        if path is None:
            raise
        raise explained(op, path, error) from None


def named_target(name: str) -> Device:
    if name == "cpu":
        return host()
    device = target(name)
    require_target(device)
    return device


def default_target(space: Space, flags: Namespace) -> Device:
    """This machine's GPU, else its CPU. With no GPU here, GPU instances alone get a default GPU."""
    backends = {section.variant.backend for section in space.sections}
    device = find_device("auto" if "gpu" in backends else "cpu")
    note = "--gpu_target names another"
    if device.kind == "cpu" and "gpu" in backends:
        chosen = [each.instance for each in expand(space, device) if _passes(space.op, each, flags)]
        if any(instance and instance.backend == "cpu" for instance in chosen):
            note = (
                "no GPU was found, so the GPU instances are left out; "
                "--gpu_target names a GPU, and --device interpret checks its build here"
            )
        else:
            device = target(_DEFAULT_GPU)
            note = "no GPU was found; --gpu_target names another, and --device interpret checks a build here"
    print(f"Target: {device.arch} ({note})", file=sys.stderr)
    return device


def _passes(op: Op, candidate: Candidate, flags: Namespace) -> bool:
    if flags.kernel_name and candidate.name not in flags.kernel_name:
        return False
    if not any(fnmatch.fnmatchcase(candidate.name, f"*{pattern}*") for pattern in flags.pattern or "*"):
        return False
    return candidate.instance is None or cli_of(op).keeps_instance(flags, candidate.instance)


def needs_gpu(candidate: Candidate, device: Device) -> bool:
    """Whether this is a GPU kernel, and the device is the CPU."""
    return device.kind == "cpu" and candidate.instance is not None and candidate.instance.backend == "gpu"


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
    chosen = [candidate for candidate in candidates if _passes(op, candidate, flags)]
    if flags.kernel_name and not chosen:
        instance = known[flags.kernel_name[0]].instance
        line = op_cli.list_line(instance) if instance else flags.kernel_name[0]
        raise ArgumentError(f"--kernel_name disagrees with the other filters; its line in the list is {line}")
    return chosen


def valid(candidates: Sequence[Candidate], device: Device, flags: Namespace) -> list[Candidate]:
    """The candidates that are not rejected. There must be one, and none that was named may be rejected."""
    rejected = [each for each in candidates if each.rejection]
    if rejected and flags.kernel_name:
        message = f"{rejected[0].name} is rejected: {rejected[0].rejection}"
    elif len(rejected) < len(candidates):
        return [each for each in candidates if not each.rejection]
    elif rejected:
        example = f"{rejected[0].name}: {rejected[0].rejection}"
        message = (
            f"the space has no instance for {device.arch}: {len(rejected)} are rejected, such as {example}"
        )
    else:
        message = f"the space has no instance for {device.arch}: none passes the filters"
    if any(needs_gpu(each, device) for each in rejected):
        remedy = INTERPRET_HINT if "device" in flags else f"name a GPU with --gpu_target; {INTERPRET_HINT}"
        message = f"{message}; {remedy}"
    raise ArgumentError(message)
