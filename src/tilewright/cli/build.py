"""`tilewright build` and `tilewright list`, which both take the flags of CK's builder."""

from __future__ import annotations

import json
import os
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tilewright.cli.cluster import add_cluster_flags, chosen_cluster, compilers_for
from tilewright.cli.make_targets import is_alias_target, make_targets
from tilewright.cli.progress import progress
from tilewright.cli.selection import (
    add_selection_flags,
    chosen_space,
    default_target,
    named_target,
    second_space,
    select,
    valid,
)
from tilewright.cli_base.flags import Parser
from tilewright.cli_base.op_cli import cli_of
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError
from tilewright.core.files import replacing
from tilewright.core.op import Op
from tilewright.engine.build import build, kernel_folder, sharing_launchers
from tilewright.engine.config import Space
from tilewright.engine.kernels import as_compile_failure
from tilewright.engine.manifest import MANIFEST, read_manifest, target_folder
from tilewright.engine.schema import config_schema
from tilewright.engine.space import Candidate, expand
from tilewright.ops import CATALOG

PerTarget = dict[Device, list[Candidate]]


def _parser(command: str) -> Parser:
    summary = "Print a config's valid instances." if command == "list" else "Compile a config's instances."
    parser = Parser(command, summary)
    parser.add_argument("family", choices=CATALOG, metavar="OP", help=", ".join(CATALOG))
    add_selection_flags(parser)
    add_cluster_flags(parser)
    targets = "sm_NN, gfxNNN or cpu, or a list A;B (default: the folder's, else this machine's)"
    parser.flag("--gpu_target", "--target", help=targets)
    parser.flag("--working_path", type=Path, metavar="DIR", help="the build folder (default: build/OP)")
    parser.flag(
        "--list_kernels", action="store_true", help="write CK's count and list files, and compile nothing"
    )
    parser.flag("--gen_single", action="store_true", help="build --kernel_name alone")
    parser.flag("--gen_all_individual", "--gen_individual", action="store_true", help="build every instance")
    parser.flag("--rejected", action="store_true", help="print the rejected instances, each with its rule")
    parser.flag("--list_make_targets", action="store_true", help="print the targets of the CMake workflow")
    parser.flag("--make_target", metavar="NAME", help="only the instances of one of those")
    parser.flag("--flags_from", metavar="FILE", help="as the first flag: more arguments, one to a line")
    parser.flag("--schema", action="store_true", help="print the JSON Schema of this op's configs")
    return parser


def _write_lists(root: Path, op: Op, candidates: Sequence[Candidate]) -> None:
    root.mkdir(parents=True, exist_ok=True)
    lines = [cli_of(op).list_line(each.instance) + "\n" for each in candidates if each.instance]
    for kind, text in {"count": str(len(lines)), "list": "".join(lines)}.items():
        with replacing(root / f"{op.name}_kernel_{kind}.txt") as file:
            file.write(text.encode())


def _valid_by_target(space: Space, devices: Sequence[Device], flags: Namespace) -> PerTarget:
    """Each target's instances that pass the filters. One target must have some, and another may have none."""
    chosen = {device: select(space.op, expand(space, device), flags) for device in devices}
    found = {device: [each for each in chosen[device] if not each.rejection] for device in devices}
    valid_names = {each.name for each in _merged(found)}
    first = devices[0]
    # A tile that suits one warp size may not suit another, so only refuse what no target has.
    valid([*_merged(found), *(each for each in chosen[first] if each.name not in valid_names)], first, flags)
    return found


def _merged(candidates: PerTarget) -> list[Candidate]:
    """The candidates of all targets, each name once."""
    return list({each.name: each for some in candidates.values() for each in some}.values())


def _print_rejected(space: Space, devices: Sequence[Device], flags: Namespace) -> None:
    for device in devices:
        prefix = f"{device.arch}: " if len(devices) > 1 else ""
        for each in select(space.op, expand(space, device), flags):
            if each.rejection:
                print(f"{prefix}{each.name}: {each.rejection}")


def _second_space(space: Space, devices: Sequence[Device], flags: Namespace) -> Space | None:
    """The config behind the make targets that start with the op's second name, unless that is `space`."""
    if all(device.kind == "cpu" for device in devices):  # it has only GPU instances
        return None
    return second_space(flags, space.op, space.path)


def _make_target_names(space: Space, devices: Sequence[Device], flags: Namespace) -> list[str]:
    op = space.op
    names = list(make_targets(op, _merged(_valid_by_target(space, devices, flags))))
    if second := _second_space(space, devices, flags):
        others = make_targets(op, _merged(_valid_by_target(second, devices, flags)))
        names = [name for name in names if not is_alias_target(op, name)]
        names += [name for name in others if is_alias_target(op, name)]
    return names


def _of_make_target(op: Op, candidates: PerTarget, name: str) -> PerTarget:
    targets = make_targets(op, _merged(candidates))
    if name not in targets:
        raise ArgumentError(f"this config has no target {name}; run cmake again, or see --list_make_targets")
    return {
        device: [each for each in some if each.name in targets[name]] for device, some in candidates.items()
    }


def _build(root: Path, space: Space, candidates: PerTarget, flags: Namespace) -> int:
    code = 0
    first, *others = (device.arch for device in candidates)
    with chosen_cluster(flags) as cluster, sharing_launchers(root):
        for device, chosen in candidates.items():
            is_first = device.arch == first
            folder = root if is_first else target_folder(root, device.arch)
            with (
                progress() as advance,
                compilers_for(cluster, kernel_folder(folder, device), flags) as compilers,
            ):
                manifest, failures = build(
                    folder,
                    space,
                    chosen,
                    compilers,
                    partial(advance, "compiling"),
                    alias_of=cli_of(space.op).alias_of,
                    other_targets=others if is_first else [],
                    compile_seconds=flags.compile_timeout,
                )
            for name, failure in failures.items():
                cause = as_compile_failure(failure)
                print(f"tilewright: {name} did not compile ({cause.kind}): {cause.message}", file=sys.stderr)
                code = 1
            built = [manifest["instances"][each.name] for each in chosen if each.name not in failures]
            duplicates = sum(bool(entry["same_binary_as"]) for entry in built)
            counts = (
                f"{compilers.compiled} kernel(s) compiled, {duplicates} instance(s) share another's binary"
            )
            print(f"{len(built)} instance(s) for {device.arch} in {folder}: {counts}")
    return code


def main(words: Sequence[str], command: str = "build") -> int:
    if len(words) > 1 and words[0] == "--flags_from":
        words = [*map(os.fsdecode, Path(words[1]).read_bytes().splitlines()), *words[2:]]
    flags = _parser(command).read(words)
    if flags.flags_from:
        raise ArgumentError("--flags_from FILE must come first, as two words")
    op = CATALOG[flags.family]
    root = flags.working_path or Path("build", op.name)
    if flags.schema:
        print(json.dumps(config_schema(op), indent=1))
        return 0
    if flags.gen_single and len(flags.kernel_name or ()) != 1:
        raise ArgumentError("--gen_single needs one --kernel_name")
    builds = (command == "build" or flags.gen_single or flags.gen_all_individual) and not flags.list_kernels
    names = re.findall(r"[^;,\s]+", flags.gpu_target or "")
    if not names and builds and (root / MANIFEST).exists():
        manifest = read_manifest(root)
        names = [manifest.target, *manifest.other_targets]
    devices = list(dict.fromkeys(map(named_target, names)))
    space = chosen_space(flags, op)
    devices = devices or [default_target(space, flags)]
    if flags.rejected:
        _print_rejected(space, devices, flags)
        return 0
    if flags.list_make_targets:
        print("\n".join(_make_target_names(space, devices, flags)))
        return 0
    if flags.make_target and is_alias_target(op, flags.make_target):
        space = _second_space(space, devices, flags) or space
    candidates = _valid_by_target(space, devices, flags)
    if flags.make_target:
        candidates = _of_make_target(op, candidates, flags.make_target)
    if builds:
        return _build(root, space, candidates, flags)
    if flags.list_kernels:
        _write_lists(root, op, _merged(candidates))
    print("\n".join(candidate.name for candidate in _merged(candidates)))
    return 0
