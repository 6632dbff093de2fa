"""`tilewright build` and `tilewright list`, which both take the flags of CK's builder."""

from __future__ import annotations

import json
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tilewright.cli.cluster import add_cluster_flags, chosen_cluster, compilers_for
from tilewright.cli.make_targets import make_targets
from tilewright.cli.progress import progress
from tilewright.cli.selection import (
    add_selection_flags,
    chosen_space,
    default_target,
    named_target,
    select,
    valid,
)
from tilewright.cli_base.flags import Parser
from tilewright.cli_base.op_cli import cli_of
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError
from tilewright.core.files import replacing
from tilewright.core.op import Op
from tilewright.engine.build import build, kernel_folder
from tilewright.engine.config import Space
from tilewright.engine.manifest import MANIFEST, read_manifest
from tilewright.engine.schema import config_schema
from tilewright.engine.space import Candidate, expand
from tilewright.ops import CATALOG


def _parser(command: str) -> Parser:
    summary = "Print a config's valid instances." if command == "list" else "Compile a config's instances."
    parser = Parser(command, summary)
    parser.add_argument("family", choices=CATALOG, metavar="OP", help=", ".join(CATALOG))
    add_selection_flags(parser)
    add_cluster_flags(parser)
    targets = "sm_NN, gfxNNN or cpu (default: the folder's, else this machine's)"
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


def _build(
    root: Path, space: Space, candidates: Sequence[Candidate], device: Device, flags: Namespace
) -> int:
    with (
        chosen_cluster(flags) as cluster,
        progress() as advance,
        compilers_for(cluster, kernel_folder(root, device), flags) as compilers,
    ):
        manifest, failures = build(root, space, candidates, compilers, partial(advance, "compiling"))
    for name, failure in failures.items():
        print(f"tilewright: {name} did not compile ({failure.kind}): {failure.message}", file=sys.stderr)
    built = [manifest["instances"][each.name] for each in candidates if each.name not in failures]
    duplicates = sum(bool(entry["same_binary_as"]) for entry in built)
    counts = f"{compilers.compiled} kernel(s) compiled, {duplicates} instance(s) share another's binary"
    print(f"{len(built)} instance(s) for {device.arch} in {root}: {counts}")
    return 1 if failures else 0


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
    arch = flags.gpu_target
    if not arch and builds and (root / MANIFEST).exists():
        arch = read_manifest(root).target
    device = named_target(arch) if arch else None
    space = chosen_space(flags, op)
    device = device or default_target(space)
    candidates = select(op, expand(space, device), flags)
    if flags.rejected:
        print("".join(f"{each.name}: {each.rejection}\n" for each in candidates if each.rejection), end="")
        return 0
    candidates = valid(candidates, device)
    if flags.list_make_targets:
        print("\n".join(make_targets(op, candidates)))
        return 0
    if flags.make_target:
        targets = make_targets(op, candidates)
        if flags.make_target not in targets:
            raise ArgumentError(
                f"this config has no target {flags.make_target}; run cmake again, or see --list_make_targets"
            )
        candidates = [each for each in candidates if each.name in targets[flags.make_target]]
    if builds:
        return _build(root, space, candidates, device, flags)
    if flags.list_kernels:
        _write_lists(root, op, candidates)
    print("\n".join(candidate.name for candidate in candidates))
    return 0
