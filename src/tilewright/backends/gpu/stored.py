"""Compiled kernels as files, which a later process runs without compiling."""

from __future__ import annotations

import hashlib
import json
import re
import subprocess
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tilewright.backends.gpu.compile import compile_launch, import_triton, triton_source
from tilewright.backends.gpu.cuda_driver import needed_cuda
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError
from tilewright.core.files import read_json, replacing, write_json
from tilewright.core.program import GpuLaunch

_CHECKSUMS = "checksums.json"  # of every kernel.* file; folders from older releases lack it


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _verify(folder: Path, binary: str, sha256: str) -> None:
    checksums = read_json(folder / _CHECKSUMS) if (folder / _CHECKSUMS).exists() else {}
    if not isinstance(checksums, dict):
        raise ArgumentError(f"{folder / _CHECKSUMS} is damaged; build again")
    for name, wanted in (checksums | {binary: sha256}).items():
        if not (folder / name).is_file():
            raise ArgumentError(f"{folder / name} is missing; build again")
        if _sha256(folder / name) != wanted:
            raise ArgumentError(f"{folder / name} is damaged; build again")


def _extensions(device: Device) -> tuple[str, str]:
    """The file extensions of the binary and of its assembly."""
    return ("cubin", "ptx") if device.sm else ("hsaco", "amdgcn")


def _resources(compiled: Any, binary: Path, device: Device) -> tuple[int, int]:
    """Registers and spilled bytes, per thread."""
    if device.sm:
        command = [import_triton().knobs.nvidia.cuobjdump.path, "-res-usage", str(binary)]
        text = subprocess.check_output(command, text=True)
        patterns = r"REG:(\d+)", r"STACK:(\d+)"
    else:
        text = compiled.asm["amdgcn"]
        patterns = r"\.vgpr_count:\s+(\d+)", r"\.private_segment_fixed_size:\s+(\d+)"
    registers, spills = (int(re.findall(pattern, text)[0]) for pattern in patterns)
    return registers, spills


def store(launch: GpuLaunch, device: Device, folder: Path) -> dict[str, Any]:
    """Compile into the folder, and return the kernel's entry for a build's manifest."""
    compiled = compile_launch(launch, device)
    binary, assembly = _extensions(device)
    contents = {extension: compiled.asm[extension] for extension in (binary, assembly, "ttgir")}
    contents["json"] = json.dumps(compiled.metadata._asdict(), default=vars)
    for extension, content in contents.items():
        with replacing(folder / f"kernel.{extension}") as file:
            file.write(content if isinstance(content, bytes) else content.encode())
    names = [f"kernel.{extension}" for extension in contents]
    write_json(folder / _CHECKSUMS, {name: _sha256(folder / name) for name in names})
    registers, spills = _resources(compiled, folder / f"kernel.{binary}", device)
    return {
        "binary": f"kernel.{binary}",
        "sha256": hashlib.sha256(contents[binary]).hexdigest(),
        "registers": registers,
        "spill_bytes": spills,
        "shared_bytes": compiled.metadata.shared,
        "warps": launch.warps,
        "layouts": re.findall(r"^#blocked\d* = #ttg\.blocked<\{(.*)\}>", contents["ttgir"], re.MULTILINE),
        **({"needs_cuda": needed_cuda(compiled)} if device.sm else {}),
    }


class StoredKernel:
    """A kernel loaded from a build folder. It has the parts of Triton's `CompiledKernel` that we use."""

    def __init__(self, launch: GpuLaunch, device: Device, folder: Path, sha256: str) -> None:
        binary, assembly = _extensions(device)
        _verify(folder, f"kernel.{binary}", sha256)
        self._launch, self._folder = launch, folder
        self.metadata = SimpleNamespace(**read_json(folder / "kernel.json"))
        self.asm: dict[str, Any] = {binary: (folder / f"kernel.{binary}").read_bytes()}
        self.asm[assembly] = (folder / f"kernel.{assembly}").read_text("utf-8")

    @cached_property
    def _triton_kernel(self) -> Any:
        from triton.compiler import CompiledKernel

        files = {path.name: str(path) for path in self._folder.glob("kernel.*")}
        return CompiledKernel(triton_source(self._launch), files, self.metadata.hash)

    def __getitem__(self, grid: tuple[int, ...]) -> Any:
        return self._triton_kernel[grid]
