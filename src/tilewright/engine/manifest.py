"""A build folder's manifest, read into typed records."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from tilewright.backends.targets import target
from tilewright.core.arguments import as_choice
from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import ArgumentError, show
from tilewright.core.files import check_format, read_json
from tilewright.core.op import Op
from tilewright.engine.config import check_problems
from tilewright.engine.records import Count, as_record, reading
from tilewright.engine.space import Candidate
from tilewright.engine.workloads import make_workload
from tilewright.runtime.plugins import require_plugin
from tilewright.runtime.registry import resolve

FORMAT = "tilewright-build"
FORMAT_VERSION = 1
MANIFEST = "manifest.json"

Json = dict[str, Any]
Selection = tuple[Annotated[list[str], Meta(min_length=1)], list[str]]  # one build's types and ops


class BuiltKernel(Struct, frozen=True):
    """One compiled kernel. `recipe` names its compiler and its sources."""

    folder: str
    recipe: str
    sha256: str = ""
    registers: Count | None = None  # this and the next two are for GPUs only
    spill_bytes: Count | None = None
    shared_bytes: Count | None = None


class BuiltInstance(Struct, frozen=True):
    """One instance of a build, with the problems that it was built for."""

    config: Json
    problems: Annotated[list[Json], Meta(min_length=1)]
    kernels: list[BuiltKernel]
    c_library: str = ""
    plugin: str = ""  # the module that registers its variant, if that is not the op's own
    alias: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_]*\Z")] = ""  # the name of its second launcher, if any


class _Document(Struct, frozen=True):
    op: str
    target: str
    config_digest: str
    selections: Annotated[list[Selection], Meta(min_length=1)]
    problems: list[Json]
    instances: Json
    plugin: str = ""
    other_targets: list[str] = []


def _reading(path: Path) -> AbstractContextManager[None]:
    return reading(f"{path} is damaged", "delete it and build again")


@dataclass(frozen=True)
class Manifest:
    """What a build folder holds. `stored` is the instances' whole JSON, including keys that we never read."""

    path: Path
    op: str
    target: str
    config_digest: str
    selections: list[Selection]
    problems: list[Json]
    instances: dict[str, BuiltInstance]
    stored: dict[str, Json]
    plugin: str  # the module that registers the op, unless that is built in
    other_targets: list[str]  # each has a build folder of its own, inside this one

    @property
    def launchers(self) -> dict[str, str]:
        """The instance that each launcher runs, by the launcher's name after "benchmark_"."""
        aliases = {built.alias: name for name, built in self.instances.items() if built.alias}
        return {name: name for name in self.instances} | aliases

    @property
    def dtypes(self) -> list[str]:
        return list(dict.fromkeys(dtype for dtypes, _ in self.selections for dtype in dtypes))

    @property
    def reduce_ops(self) -> list[str]:
        return list(dict.fromkeys(name for _, names in self.selections for name in names))

    def checked_op(self, ops: Mapping[str, Op]) -> Op:
        """The build's op, once it is clear that the selections and the problems suit it."""
        if self.plugin and self.op not in ops:
            require_plugin(self.plugin, str(self.path))
        with _reading(self.path):
            op = ops[as_choice("op", self.op, ops)]
            with reading("selections"):
                for dtype in self.dtypes:
                    as_dtype("datatype", dtype)
                for name in self.reduce_ops:
                    as_choice("reduce_op", name, op.op_names)
            with reading("problems"):
                check_problems(op, self.problems, self.dtypes, self.reduce_ops)
        return op

    def candidate(self, op: Op, name: str) -> Candidate:
        """The instance of this name, and its workloads."""
        built = self.instances[name]
        if built.plugin:
            require_plugin(built.plugin, name)
        workloads = []
        with _reading(self.path):
            with reading(f"instances.{name}.config"):
                instance = resolve(op, built.config)
                if instance.name != name:
                    raise ArgumentError(f"these are the knobs of {instance.name}")
            for number, entry in enumerate(built.problems):
                with reading(f"instances.{name}.problems[{number}]"):
                    workloads.append(make_workload(op, entry))
        return Candidate(name, instance, tuple(workloads))


def _built(name: str, entry: Any) -> BuiltInstance:
    if not re.fullmatch(r"\w+", name, re.ASCII):  # files are named after it
        raise ArgumentError(f"instances: {show(name)} is not an instance's name")
    return as_record(BuiltInstance, entry, f"instances.{name}")


def read_manifest(root: Path) -> Manifest:
    """Read a folder's manifest. Knobs and problems are checked on use, so a build can replace old ones."""
    path = root / MANIFEST
    if not path.exists():
        raise ArgumentError(
            f"{root} is not a build folder: it has no {MANIFEST}; run `tilewright build` first"
        )
    content = check_format(path, read_json(path), FORMAT, FORMAT_VERSION)
    with _reading(path):
        document = as_record(_Document, content)
        for name in (document.target, *document.other_targets):
            if name != "cpu":
                target(name)
        instances = {name: _built(name, entry) for name, entry in document.instances.items()}
    return Manifest(
        path,
        document.op,
        document.target,
        document.config_digest,
        document.selections,
        document.problems,
        instances,
        stored=document.instances,
        plugin=document.plugin,
        other_targets=document.other_targets,
    )


def target_folder(root: Path, arch: str) -> Path:
    """Where a folder with several targets keeps one that is not its first."""
    return root / "targets" / arch


def read_manifests(root: Path) -> list[Manifest]:
    """The manifest of each of a folder's targets. A build that was interrupted may lack the later ones."""
    first = read_manifest(root)
    folders = [target_folder(root, arch) for arch in first.other_targets]
    return [first, *(read_manifest(folder) for folder in folders if (folder / MANIFEST).exists())]
