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
from tilewright.engine.manifest import MANIFEST, Manifest, read_manifests
from tilewright.ops import CATALOG


def runs_builds_for(device: Device, target: str) -> bool:
    return device.arch == target or (device.kind == "interpret" and target != "cpu")


def device_for(targets: Sequence[str], asked: str) -> Device:
    """The device that runs a build for these targets."""
    device = find_device("cpu" if list(targets) == ["cpu"] and asked == "auto" else asked)
    if any(runs_builds_for(device, each) for each in targets):
        return device
    if "cpu" in targets and asked == "auto":
        return find_device("cpu")
    remedy = "; --device interpret checks its kernels here, without timing them"
    if list(targets) == ["cpu"]:
        remedy = ""
    raise DeviceError(
        f"this build is for {' and '.join(targets)}, and the device is {device.name} ({device.arch}){remedy}"
    )


def manifest_for(manifests: Sequence[Manifest], device: Device) -> Manifest:
    """The first of a folder's manifests that the device runs."""
    return next(each for each in manifests if runs_builds_for(device, each.target))


def main(words: Sequence[str]) -> int:
    if len(words) < 2:
        raise ArgumentError(
            "usage: tilewright launch BUILD_DIR NAME [flags]; a build's launchers do this for you"
        )
    folder_name, launcher, *words = words
    manifests = [each for each in read_manifests(Path(folder_name)) if launcher in each.launchers]
    if not manifests:
        listed = Path(folder_name, MANIFEST)
        raise ArgumentError(f"{launcher} is not among the instances of {listed}; build it first")
    first = manifests[0]
    name = first.launchers[launcher]
    op = first.checked_op(CATALOG)
    entry = first.candidate(op, name).workloads[0].entry
    command = cli_of(op).command
    if command is None or not command.can_describe(entry):
        command = None
        words = [f"--problem={json.dumps({**entry, 'family': op.name})}", *words]
    flags = (command.parser() if command else run.parser()).read(words)
    if flags.instance:
        raise ArgumentError(f"this launcher runs {launcher}; leave --instance out")

    device = device_for([each.target for each in manifests], flags.device)
    manifest = manifest_for(manifests, device)
    root = manifest.path.parent
    candidate = manifest.candidate(op, name)
    built = manifest.instances[name]
    instance = candidate.instance
    assert instance is not None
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
        # The launcher's name may ask for other defaults than the instance's own name does.
        return run_command([*words, f"--device={device}", f"--instance={launcher}"], instance)
