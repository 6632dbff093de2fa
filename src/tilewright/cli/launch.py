"""`tilewright launch BUILD_DIR NAME [flags]`: what a build's `bin/benchmark_NAME` runs."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from tilewright.backends.devices import find_device
from tilewright.backends.targets import target
from tilewright.cli import run
from tilewright.cli_base.op_cli import cli_of
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError, DeviceError
from tilewright.engine.build import kernel_folder, refresh
from tilewright.engine.manifest import read_manifest
from tilewright.ops import CATALOG


def runs_builds_for(device: Device, target: str) -> bool:
    return device.arch == target or (device.kind == "interpret" and target != "cpu")


def device_for(target: str, asked: str) -> Device:
    """The device that runs a build for this target."""
    device = find_device("cpu" if target == "cpu" and asked == "auto" else asked)
    if not runs_builds_for(device, target):
        remedy = "; --device interpret checks its kernels here, without timing them"
        if target == "cpu":
            remedy = ""
        raise DeviceError(
            f"this build is for {target}, and the device is {device.name} ({device.arch}){remedy}"
        )
    return device


def main(words: Sequence[str]) -> int:
    if len(words) < 2:
        raise ArgumentError(
            "usage: tilewright launch BUILD_DIR NAME [flags]; a build's launchers do this for you"
        )
    folder_name, name, *words = words
    root = Path(folder_name)
    manifest = read_manifest(root)
    if name not in manifest.instances:
        raise ArgumentError(f"{name} is not among the instances of {manifest.path}; build it first")
    op = manifest.checked_op(CATALOG)
    candidate = manifest.candidate(op, name)
    built = manifest.instances[name]
    instance = candidate.instance
    assert instance is not None
    command = cli_of(op).command
    if command is None or not command.can_describe(built.problems[0]):
        command = None
        words = [f"--problem={json.dumps({**built.problems[0], 'family': op.name})}", *words]
    flags = (command.parser() if command else run.parser()).read(words)
    if flags.instance:
        raise ArgumentError(f"this launcher runs {name}; leave --instance out")
    device = device_for(manifest.target, flags.device)
    if command and not instance.sample_problem and not flags.input:
        # The instance was built for its config's problems, so the first of them is the default.
        words = command.flags_for(candidate.workloads[0].problem, flags) + words
    folder = kernel_folder(root, device)
    built_for = target(manifest.target) if device.kind == "interpret" else device
    if built_for.kind == "gpu" and (count := refresh(kernel_folder(root, built_for), candidate, built)):
        print(f"another release built {name}, so {count} kernel(s) were compiled again", file=sys.stderr)
    os.environ.update(folder.variables)
    with folder.in_use():
        run_command = command.main if command else run.main
        return run_command([*words, f"--device={device}"], instance)
