"""`tilewright bench --models`: whole models, before and after `tw.torch.enable()`."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from importlib import metadata
from pathlib import Path
from typing import Any

from tilewright._version import __version__
from tilewright.backends.devices import toolchain
from tilewright.cli.suite import only
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError, DeviceError
from tilewright.core.files import write_json

FORMAT = "tilewright-models"
FORMAT_VERSION = 1


def _line(record: dict[str, Any]) -> str:
    if "failure" in record:
        return f"{record['name']:54} FAILED: {record['failure']}"
    before, after = record["before"], record["after"]
    parts = [f"{before['time_ms']:8.2f} -> {after['time_ms']:8.2f} ms, {record['speedup']:.2f}x"]
    if "kernels_ms" in after:
        old, new = before["kernels_ms"], after["kernels_ms"]
        parts.append(f"kernels {old:.2f} -> {new:.2f} ms, {old / new:.2f}x")
        parts.append(f"peak {before['peak_bytes'] / 2**20:,.0f} -> {after['peak_bytes'] / 2**20:,.0f} MiB")
    return f"{record['name']:54} {'; '.join(parts)}"


def main(flags: Namespace, device: Device, path: Path | None) -> int:
    if flags.workloads or flags.peers or device.kind == "interpret":
        raise ArgumentError("--models takes no workloads file, no --peers and no interpreter")
    try:
        versions = {name: metadata.version(name) for name in ("torch", "timm", "torchvision")}
    except metadata.PackageNotFoundError as error:
        raise DeviceError(f"--models needs {error.name}; install timm, which brings the others") from None
    from tilewright.torch.model_bench import run_cases
    from tilewright.torch.model_cases import cases_for

    named = {case.name: case for case in cases_for(device)}
    cases = only(named, flags, f"case; their names are like {next(iter(named))}")
    results: list[dict[str, Any]] = []
    document = {"format": FORMAT, "format_version": FORMAT_VERSION, "tilewright": __version__}
    document |= {"device": device.name, "toolchain": versions | toolchain(device), "steps": flags.repeat}
    for record in run_cases(
        cases, device, flags.repeat, lambda text: print(text, file=sys.stderr, flush=True)
    ):
        results.append(record)
        print(_line(record), file=sys.stderr if flags.json == "-" else sys.stdout, flush=True)
        if path:
            write_json(path, document | {"results": results})
    if flags.json == "-":
        print(json.dumps(document | {"results": results}, indent=1))
    return int(any("failure" in record for record in results))
