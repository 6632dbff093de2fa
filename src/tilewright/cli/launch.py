"""`tilewright launch BUILD_DIR NAME [flags]`: what a build's `bin/benchmark_NAME` runs."""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence
from pathlib import Path

from tilewright.backends.devices import find_device
from tilewright.core.arguments import as_choice
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError, DeviceError
from tilewright.engine.build import kernel_folder, read_manifest
from tilewright.engine.workloads import make_workload
from tilewright.ops import OPS
from tilewright.runtime.registry import resolve


def device_for(target: str, asked: str) -> Device:
    """The device that runs a build for this target."""
    device = find_device("cpu" if target == "cpu" and asked == "auto" else asked)
    if device.arch != target and not (device.kind == "interpret" and target != "cpu"):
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
    if name not in manifest["instances"]:
        raise ArgumentError(f"{root} has no instance {name}; build it first")
    op, entry = OPS[as_choice("op", manifest["op"], OPS)], manifest["instances"][name]
    instance, command = resolve(op, entry["config"]), importlib.import_module(f"tilewright.cli.{op.name}")
    flags = command.parser().read(words)
    if flags.instance:
        raise ArgumentError(f"this launcher runs {name}; leave --instance out")
    device = device_for(manifest["target"], flags.device)
    if not (instance.sample_problem or flags.input):  # it was built for its config's problems
        words = command.flags_for(make_workload(op, entry["problems"][0]).problem, flags) + words
    folder = kernel_folder(root, device)
    os.environ.update(folder.variables)
    with folder.in_use():
        return command.main([*words, f"--device={device}"], instance)
