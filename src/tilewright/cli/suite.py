"""The flags with which `bench` and `tune` pick a device and workloads."""

from __future__ import annotations

import fnmatch
from argparse import Namespace
from pathlib import Path

from tilewright.cli.flags import Parser
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError
from tilewright.engine.workloads import SUITES, Workload, read_workloads
from tilewright.ops import OPS


def add_suite_flags(parser: Parser) -> None:
    parser.add_argument("workloads", nargs="?", type=Path, help="a JSON file (default: the shipped suite)")
    parser.flag("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: auto)")
    parser.flag(
        "--only", action="append", metavar="PATTERN", help="only the names that contain or match this"
    )


def chosen_workloads(flags: Namespace, device: Device) -> list[Workload]:
    if device.kind == "interpret":
        raise ArgumentError("--device interpret has no speed to measure; use cpu or cuda")
    path = flags.workloads or SUITES / f"{device.kind}.json"
    workloads, patterns = read_workloads(path, OPS), flags.only or ["*"]
    for pattern in patterns:
        if not fnmatch.filter((workload.name for workload in workloads), f"*{pattern}*"):
            raise ArgumentError(f"--only {pattern} matches no workload in {path}")
    return [
        each for each in workloads if any(fnmatch.fnmatch(each.name, f"*{pattern}*") for pattern in patterns)
    ]
