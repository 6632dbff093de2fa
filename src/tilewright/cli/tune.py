"""`tilewright tune`: find and store the fastest instance of each workload, or of one op's flags."""

from __future__ import annotations

import json
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tilewright.backends.devices import find_device
from tilewright.cli.progress import progress
from tilewright.cli.suite import add_device_flag, add_suite_flags, chosen_workloads, require_speed
from tilewright.cli_base.flags import Parser, integer
from tilewright.cli_base.job import add_input_flag
from tilewright.cli_base.op_cli import cli_of
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError
from tilewright.core.op import Op
from tilewright.engine.tune import tune
from tilewright.engine.workloads import Workload
from tilewright.ops import CATALOG
from tilewright.runtime.store import DEFAULT_TUNING_SECONDS


def _add_search_flags(parser: Parser) -> None:
    seconds = DEFAULT_TUNING_SECONDS
    parser.flag("--seconds", type=integer(1), default=seconds, help=f"for each workload (default: {seconds})")
    parser.flag("--json", action="store_true", help="print a JSON line for each workload")


def _from_file(words: Sequence[str]) -> tuple[Namespace, Device, list[Workload]]:
    parser = Parser(
        "tune",
        "Search for each workload's fastest instance. Plain calls then use it. "
        "`tilewright tune OP [flags]` takes one problem from the flags of `tilewright OP`.",
    )
    add_suite_flags(parser)
    _add_search_flags(parser)
    flags = parser.read(words)
    device = find_device(flags.device)
    chosen = chosen_workloads(flags, device)
    return flags, device, [replace(step, name=each.name) for each in chosen for step in each.steps or (each,)]


def _from_flags(op: Op, words: Sequence[str]) -> tuple[Namespace, Device, list[Workload]]:
    command = cli_of(op).command
    if command is None or command.add_problem_flags is None or command.job is None:
        raise ArgumentError(f"{op.name} has no flags for a problem; describe it in a workloads file")
    parser = Parser(f"tune {op.name}", "Search for one problem's fastest instance. Plain calls then use it.")
    command.add_problem_flags(parser)
    add_input_flag(parser)
    add_device_flag(parser)
    _add_search_flags(parser)
    flags = parser.read(words)
    device = find_device(flags.device)
    require_speed(device)
    # A job also reads the flags of a run, such as --output. Here they keep their defaults.
    job = command.job(Namespace(**(vars(command.parser().read([])) | vars(flags))), device)
    problem = job.problem
    name = f"{op.name} of {problem.input.dtype}{list(problem.input.shape)}"
    return flags, device, [Workload(name, op, job.options, problem, entry={})]


def main(words: Sequence[str]) -> int:
    if words and words[0] in CATALOG and not Path(words[0]).is_file():
        flags, device, workloads = _from_flags(CATALOG[words[0]], words[1:])
    else:
        flags, device, workloads = _from_file(words)
    with progress() as advance:
        for done, workload in enumerate(workloads, 1):
            tuning = tune(workload.op, workload.problem, device, flags.seconds)
            record = json.dumps({"name": workload.name, **vars(tuning)}, default=str)
            print(record if flags.json else f"{workload.name}: {tuning}", flush=True)
            advance("tuning", done, len(workloads))
    return 0
