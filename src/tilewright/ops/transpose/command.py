"""`tilewright transpose`: run, verify and time one transpose, with CK's flags."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.backends.devices import find_device
from tilewright.cli_base.arrays import load_array
from tilewright.cli_base.flags import Parser, boolean, integer, integers
from tilewright.cli_base.job import (
    INTERPRET_HINT,
    Fields,
    Job,
    add_shared_flags,
    agree,
    check_paths,
    report,
    run_job,
)
from tilewright.cli_base.op_cli import OpCli, OpCommand
from tilewright.core.arguments import INT64_MAX
from tilewright.core.device import Device
from tilewright.core.dtypes import FP16, as_dtype
from tilewright.core.errors import ArgumentError
from tilewright.core.files import write_json
from tilewright.core.instance import Instance
from tilewright.core.views import View
from tilewright.ops.transpose import TRANSPOSE
from tilewright.ops.transpose.gpu.tile import PIPELINES, Tile
from tilewright.ops.transpose.problem import TransposeOptions, TransposeProblem
from tilewright.runtime.plan import Plan
from tilewright.runtime.registry import resolve

_EXTENTS = {"N": 1, "C": 64, "H": 18, "W": 64}
_OPPOSITE = {"NCHW": "NHWC", "NHWC": "NCHW"}
_JSON_FORMAT_VERSION = 1


def _add_problem_flags(parser: Parser) -> None:
    for name, default in _EXTENTS.items():
        parser.flag(
            f"-{name}", type=integer(1, INT64_MAX), help=f"an extent of the input (default: {default})"
        )
    parser.flag("-pr", "--dtype", dest="dtype", help="(default: fp16, or that of --input)")
    parser.flag("-layout_in", type=str.upper, help="a letter for each axis (default: NCHW)")
    parser.flag("-layout_out", type=str.upper, help="(default: NHWC, or NCHW for an NHWC input)")
    parser.flag(
        "--shape", type=integers(1, INT64_MAX), metavar="A,B,...", help="in place of -N, -C, -H and -W"
    )
    parser.flag("--perm", type=integers(-64, 63), metavar="A,B,...", help="in place of the layouts")


def parser() -> Parser:
    parser = Parser("transpose", "Run, verify and time one transpose. Flags are -key=value or --key value.")
    _add_problem_flags(parser)
    parser.flag(
        "-pipeline", type=integer(0, 1), help="CK's tile: 0 universal, 1 lds (default: the library's choice)"
    )
    parser.flag("-kname", type=boolean, default=False, help="name the instance on standard error too")
    parser.flag("-json", type=boolean, default=False, help="also write the JSON object to -jsonfile")
    parser.flag("-jsonfile", type=Path, default=Path("batched_transpose.json"), help="(default: %(default)s)")
    add_shared_flags(parser, warmup=50, verify=("-v", "-verify"))
    return parser


def _fields(plan: Plan) -> Fields:
    problem = plan.problem
    assert isinstance(problem, TransposeProblem)
    found = {"dtype": problem.input.dtype.name, "shape": problem.input.shape, "perm": problem.perm}
    return [(key, key, value) for key, value in found.items()]


def _config(flags: Namespace, device: Device) -> Any:
    if flags.pipeline is None:
        return flags.instance
    pipeline = PIPELINES[flags.pipeline]
    if flags.instance:
        fixed = getattr(resolve(TRANSPOSE, flags.instance), "pipeline", "no pipeline")
        agree("-pipeline", pipeline, fixed, f"the instance {flags.instance}")
        return flags.instance
    if device.backend == "cpu":
        print(
            "tilewright: -pipeline picks a GPU kernel; on the CPU the library's choice runs "
            f"({INTERPRET_HINT})",
            file=sys.stderr,
        )
        return None
    return Tile(pipeline, 64, 64, 1, 1)


def _job(flags: Namespace) -> Job:
    dtype = flags.dtype and as_dtype("-pr", flags.dtype)
    x = load_array(flags.input, dtype) if flags.input else None
    shape = flags.shape if x is None else agree("--shape", flags.shape, x.shape, "--input")
    named = flags.layout_in or flags.layout_out
    if flags.perm and named:
        raise ArgumentError("--perm and the layouts both say what to do; leave one out")
    src = flags.layout_in or _OPPOSITE.get(flags.layout_out, "NCHW")
    if shape is None:
        if not set(src) <= set(_EXTENTS):
            raise ArgumentError(
                f"-layout_in={src} has axes other than N, C, H and W; give their extents with --shape"
            )
        shape = [getattr(flags, letter) or _EXTENTS[letter] for letter in src]
    extents = dict(zip(src, shape, strict=True)) if len(src) == len(shape) else {}
    for letter in _EXTENTS:
        agree(f"-{letter}", getattr(flags, letter), extents.get(letter, "no such axis"), "the input")
    by_layouts = named or (not flags.perm and len(shape) == 4)
    layouts = (src, flags.layout_out or _OPPOSITE.get(src, src[::-1]))
    options = TransposeOptions(layouts=layouts) if by_layouts else TransposeOptions(perm=flags.perm)
    source: np.ndarray | View = View.dense(shape, dtype or FP16) if x is None else x
    return Job(TRANSPOSE, {"x": source}, options, _fields, "bits", {"y": flags.output})


def flags_for(problem: TransposeProblem, given: Namespace) -> list[str]:
    """The flags that describe a problem. The user's own flags follow them."""
    shape, perm = (",".join(map(str, numbers)) for numbers in (problem.input.shape, problem.perm))
    words = [f"-pr={problem.input.dtype}"]
    if given.layout_in or given.layout_out or any(getattr(given, letter) for letter in _EXTENTS):
        return words
    return [*words, f"--shape={shape}", f"--perm={perm}"]


def main(words: Sequence[str], instance: Instance | None = None) -> int:
    flags = parser().read(words)
    flags.instance = instance or flags.instance
    device = find_device(flags.device)
    flags.instance = _config(flags, device)
    check_paths(flags, [flags.output, flags.jsonfile if flags.json else None])
    outcome = run_job(_job(flags), flags, device)
    if flags.kname:
        print(outcome.plan.instance.name, file=sys.stderr)
    if flags.json:
        write_json(flags.jsonfile, {"format_version": _JSON_FORMAT_VERSION, **outcome.as_json()})
    return report(outcome, flags)


TRANSPOSE_CLI = OpCli(
    OpCommand(
        "run, verify and time one transpose",
        parser,
        main,
        flags_for,
        add_problem_flags=_add_problem_flags,
        job=lambda flags, device: _job(flags),
    )
)
