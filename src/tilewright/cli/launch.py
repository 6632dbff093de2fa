"""`tilewright launch BUILD_DIR NAME [flags]`: what a build's `bin/benchmark_NAME` runs."""

from __future__ import annotations

import importlib
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from tilewright.backends.devices import find_device
from tilewright.backends.targets import target
from tilewright.cli import run
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError, DeviceError
from tilewright.engine.build import kernel_folder, refresh
from tilewright.engine.manifest import read_manifest
from tilewright.ops import OPS

_OWN_FLAGS = ("pool", "transpose", "reduce")  # the ops with a command that takes CK's flags
_FLAGLESS_KEYS = {"output_size", "p", "divisor"}  # what those flags cannot say


def runs_builds_for(device: Device, target: str) -> bool:
    return device.arch == target or (device.kind == "interpret" and target != "cpu")


def device_for(target: str, asked: str) -> Device:
    """The device that runs a build for this target."""
    device = find_device("cpu" if target == "cpu" and asked == "auto" else asked)
    if not runs_builds_for(device, target):
        remedy = (
            "" if target == "cpu" else "; --device interpret checks its kernels here, without timing them"
        )
        raise DeviceError(
            f"this build is for {target}, and the device is {device.name} ({device.arch}){remedy}"
        )
    return device


def main(words: Sequence[str]) -> int:
    if len(words) < 2:
        raise ArgumentError(
            "usage: tilewright launch BUILD_DIR NAME [flags]; a build's launchers do this for you"
        )
    root, name, words = Path(words[0]), words[1], list(words[2:])
    manifest = read_manifest(root)
    if name not in manifest.instances:
        raise ArgumentError(f"{name} is not among the instances of {manifest.path}; build it first")
    op = manifest.checked_op(OPS)
    candidate, built = manifest.candidate(op, name), manifest.instances[name]
    instance, problem = candidate.instance, candidate.workloads[0].problem
    assert instance is not None
    command = importlib.import_module(f"tilewright.cli.{op.name if op.name in _OWN_FLAGS else 'run'}")
    if command is run or not _FLAGLESS_KEYS.isdisjoint(built.problems[0]):
        command, words = run, [f"--problem={json.dumps({**built.problems[0], 'family': op.name})}", *words]
    flags = command.parser().read(words)
    if flags.instance:
        raise ArgumentError(f"this launcher runs {name}; leave --instance out")
    device = device_for(manifest.target, flags.device)
    if not (
        command is run or instance.sample_problem or flags.input
    ):  # it was built for its config's problems
        words = command.flags_for(problem, flags) + words
    folder = kernel_folder(root, device)
    built_for = target(manifest.target) if device.kind == "interpret" else device
    if built_for.kind == "gpu" and (count := refresh(kernel_folder(root, built_for), candidate, built)):
        print(f"another release built {name}, so {count} kernel(s) were compiled again", file=sys.stderr)
    os.environ.update(folder.variables)
    with folder.in_use():
        return command.main([*words, f"--device={device}"], instance)
