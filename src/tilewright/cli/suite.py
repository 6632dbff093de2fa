"""The flags with which `bench` and `tune` pick a device and workloads."""

from __future__ import annotations

import fnmatch
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from tilewright.cli_base.flags import Parser
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError
from tilewright.engine.workloads import SUITES, Workload, read_workloads
from tilewright.ops import CATALOG

Item = TypeVar("Item")


def add_device_flag(parser: Parser) -> None:
    parser.flag("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: auto)")


def add_suite_flags(parser: Parser) -> None:
    parser.add_argument(
        "workloads", nargs="?", type=Path, help="a JSON file, or `filters` (default: the main suite)"
    )
    add_device_flag(parser)
    parser.flag(
        "--only", action="append", metavar="PATTERN", help="only the names that contain or match this"
    )


def only(named: Mapping[str, Item], flags: Namespace, what: str) -> list[Item]:
    """The items whose names pass --only. `what` is their noun, for the error."""
    wanted: set[str] = set()
    for pattern in flags.only or ["*"]:
        if not (matches := fnmatch.filter(named, f"*{pattern}*")):
            raise ArgumentError(f"--only {pattern} matches no {what}")
        wanted.update(matches)
    return [item for name, item in named.items() if name in wanted]


def require_speed(device: Device) -> None:
    if device.kind == "interpret":
        raise ArgumentError("--device interpret has no speed to measure; use cpu or cuda")


def chosen_workloads(flags: Namespace, device: Device) -> list[Workload]:
    require_speed(device)
    path = flags.workloads or SUITES / f"{device.kind}.json"
    if str(path) == "filters" and not path.is_file():
        path = SUITES / f"filters-{device.kind}.json"
    return only({each.name: each for each in read_workloads(path, CATALOG)}, flags, f"workload in {path}")
