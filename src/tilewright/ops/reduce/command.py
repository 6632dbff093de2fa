"""`tilewright reduce`: run, verify and time one reduction, with CK's flags, or run the self-test."""

from __future__ import annotations

import argparse
import json
import math
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tilewright.backends.devices import find_device
from tilewright.cli_base.arrays import is_archive, load_array
from tilewright.cli_base.flags import Parser, boolean, integer, integers
from tilewright.cli_base.job import Fields, Job, add_shared_flags, agree, report, run_job
from tilewright.cli_base.op_cli import OpCli, OpCommand
from tilewright.core.arguments import INT32_MAX, INT64_MAX
from tilewright.core.device import Device
from tilewright.core.dtypes import BF16, FP16, FP32, FP64, INT4, INT8, as_dtype, from_library
from tilewright.core.errors import ArgumentError
from tilewright.core.instance import Instance
from tilewright.core.views import View
from tilewright.ops.reduce import REDUCE
from tilewright.ops.reduce.definitions import DEFINITIONS
from tilewright.ops.reduce.problem import OP_NAMES, ReduceOptions, ReduceProblem
from tilewright.ops.reduce.self_test import CASES, self_test_input
from tilewright.runtime.plan import Plan

_TYPES = {0: FP16, 1: FP32, 3: INT8, 5: BF16, 6: FP64, 7: INT4}
_NUMBERED_OPS = ("sum", "prod", "min", "max", "absmax", "avg", "norm1", "norm2")
_FILLS = ("zeros", "ones", "integers", "uniform")
_SHAPE, _AXES = (16, 64, 32, 960), (0, 1, 2)
# With none of these, there is no problem to run.
_PROBLEM_FLAGS = (
    *("shape", "axes", "type", "number", "op", "dtype", "out_dtype", "propagate_nan", "indices", "scales"),
    *("input", "output", "output_indices", "correction"),
)


def _scales(text: str) -> tuple[float, ...]:
    try:
        alpha, beta = map(float, text.split(","))
    except ValueError:
        alpha = beta = math.nan
    if not (math.isfinite(alpha) and math.isfinite(beta)):
        raise argparse.ArgumentTypeError(f"{text!r} is not two numbers; write alpha,beta, such as 1,0")
    return alpha, beta


def _add_problem_flags(parser: Parser) -> None:
    types = ", ".join(f"{number} {dtype}" for number, dtype in _TYPES.items())
    parser.add_argument(
        "type", nargs="?", type=int, choices=_TYPES, metavar="type", help=f"{types} (default: 0)"
    )
    lists = {"metavar": "A,B,..."}
    parser.flag(
        "-D",
        "--inLengths",
        dest="shape",
        type=integers(1, INT64_MAX),
        **lists,
        help="(default: 16,64,32,960)",
    )
    parser.flag("-R", "--reduceDims", dest="axes", type=integers(-64, 63), **lists, help="(default: 0,1,2)")
    ops = ", ".join(f"{number} {op}" for number, op in enumerate(_NUMBERED_OPS))
    parser.flag("-O", "--reduceOp", dest="number", type=integer(0, 7), help=f"{ops} (default: 5)")
    parser.flag("--op", help=f"the op by name, or several as in min+max: {', '.join(OP_NAMES)}")
    parser.flag("--correction", type=float, help="var and std divide by the count less this (default: 0)")
    parser.flag(
        "-N",
        "--nanOpt",
        dest="propagate_nan",
        type=integer(0, 1),
        help="1 propagates NaNs (default), 0 skips",
    )
    parser.flag(
        "-I", "--indicesOpt", dest="indices", type=integer(0, 1), help="1 also finds indices (default: 0)"
    )
    parser.flag("-S", "--scales", dest="scales", type=_scales, metavar="ALPHA,BETA", help="(default: 1,0)")
    parser.flag("--dtype", help="the input's type by name (default: fp16, or that of --input)")
    parser.flag("--values", type=boolean, default=True, help="false with -I 1 finds indices alone, as argmax")
    parser.flag("--out-dtype", help="the result's type (default: as tw.reduce)")


def parser() -> Parser:
    parser = Parser("reduce", "Run, verify and time one reduction. With no problem given, run a self-test.")
    _add_problem_flags(parser)
    inits = "0 zeros, 1 ones, 2 integers from -5 to 4 (default), 3 reals in [-5, 5]"
    parser.add_argument("init", nargs="?", type=integer(0, 3), default=2, help=inits)
    parser.add_argument(
        "time", nargs="?", type=boolean, default=True, help="1 times it (default), 0 does not"
    )
    parser.flag("--output-indices", type=Path, metavar="F.npy", help="where to save the indices")
    add_shared_flags(parser, verify=("-v", "--verify"))
    return parser


def _fields(plan: Plan) -> Fields:
    problem = plan.problem
    assert isinstance(problem, ReduceProblem)
    result_types = problem.result_types if problem.has_values else (problem.output.dtype,)
    return [
        ("inDType", "in_dtype", problem.input.dtype.name),
        ("outDType", "out_dtype", "+".join(dict.fromkeys(dtype.name for dtype in result_types))),
        ("computeDType", "compute_dtype", problem.accumulator.name),
        ("reduceOp", "reduce_op", problem.op),
        ("inLengths", "in_lengths", problem.input.shape),
        ("reduceDims", "reduce_dims", problem.axes),
        ("outputIndex", "output_index", problem.indexed),
        ("propagateNan", "propagate_nan", problem.propagate_nan),
        ("alpha", "alpha", problem.alpha),
        ("beta", "beta", problem.beta),
    ]


def _job(flags: Namespace) -> Job:
    dtype = agree(
        "--dtype", flags.dtype and as_dtype("--dtype", flags.dtype), _TYPES.get(flags.type), "the type"
    )
    op = agree("--op", flags.op, None if flags.number is None else _NUMBERED_OPS[flags.number], "-O") or "avg"
    ops = op.split("+")
    if len(ops) > 1 and flags.output and not is_archive(flags.output):
        raise ArgumentError(f"--op={op} gives {len(ops)} arrays; name a .npz file with --output")
    if flags.output_indices and not flags.indices:
        raise ArgumentError("--output-indices needs indices; add -I 1")
    if not flags.values and (not flags.indices or flags.output or flags.scales):
        raise ArgumentError("--values=false needs -I 1, and takes neither --output nor -S")
    source: np.ndarray | View
    if flags.input:
        source = load_array(flags.input, dtype)
        agree("-D", flags.shape, source.shape, "--input")
        dtype = from_library(source.dtype.name, source.itemsize)
        axes = flags.axes
    else:
        dtype = dtype or FP16
        source = View.dense(flags.shape or _SHAPE, dtype)
        axes = flags.axes or _AXES
    # CK gives the norm of int8 data as an int8. We give a float, which loses less.
    needs_float = any(DEFINITIONS[name].of_integers == "needs_float" for name in ops if name in DEFINITIONS)
    result = flags.out_dtype or ("fp32" if needs_float and not dtype.is_float else None)
    alpha, beta = flags.scales or (1, 0)
    options = ReduceOptions(
        op=ops if len(ops) > 1 else op,
        index_dtype="int32" if source.size <= INT32_MAX else "int64",
        dtype=result,
        axis=axes,
        propagate_nan=flags.propagate_nan != 0,
        return_indices=bool(flags.indices),
        has_values=flags.values,
        alpha=alpha,
        beta=beta,
        has_out=True,
        correction=flags.correction or 0,
    )
    # A long product of such numbers would overflow, and the reference would then prove nothing.
    fill = "factors" if {"prod", "mul"} & set(ops) and flags.init > 1 else _FILLS[flags.init]
    job = Job(REDUCE, {"x": source}, options, _fields, fill, timed=flags.time)
    saves = dict.fromkeys(job.problem.outputs.names, flags.output) | {"indices": flags.output_indices}
    return replace(job, saves=saves)


def _self_test(flags: Namespace, device: Device) -> int:
    records = []
    failures = 0
    for shape, axes, dtype, op in CASES:
        x = self_test_input(shape, axes, dtype, op)
        options = ReduceOptions(op=op, axis=axes)
        outcome = run_job(Job(REDUCE, {"x": x}, options, _fields), flags, device)
        records.append(outcome.as_json())
        label = f"{op} of {dtype}{list(shape)} over {list(axes)}"
        if outcome.mismatch:
            failures += 1
            print(f"tilewright: verification failed: {label}: {outcome.mismatch}", file=sys.stderr)
        if not flags.json_output:
            print(f"{label}: {outcome.verdict}", *outcome.perf_lines, sep="\n", flush=True)
    summary = f"Self-test: {len(CASES) - failures} of {len(CASES)} passed"
    print(
        json.dumps({"verified": not failures, "cases": records}, indent=1) if flags.json_output else summary
    )
    return 1 if failures else 0


def flags_for(problem: ReduceProblem, given: Namespace) -> list[str]:
    """The flags that describe a problem. The user's own flags follow them."""
    shape, axes = (",".join(map(str, numbers)) for numbers in (problem.input.shape, problem.axes))
    words = [f"-D={shape}", f"-R={axes}", f"-I={int(problem.indexed)}", f"--values={problem.has_values}"]
    if given.type is None:
        words.append(f"--dtype={problem.input.dtype}")
    is_tuple = len(problem.ops) > 1
    if given.number is None:
        words.append(f"--op={'+'.join(problem.outputs.names) if is_tuple else problem.op}")
    if problem.has_values and not is_tuple:
        words.append(f"--out-dtype={problem.output.dtype}")
    if problem.correction:
        words.append(f"--correction={problem.correction}")
    return words


def main(words: Sequence[str], instance: Instance | None = None) -> int:
    flags = parser().read(words)
    flags.instance = instance or flags.instance
    device = find_device(flags.device)
    if any(getattr(flags, name) is not None for name in _PROBLEM_FLAGS) or not flags.verify:
        return report(run_job(_job(flags), flags, device), flags)
    return _self_test(flags, device)


REDUCE_CLI = OpCli(
    OpCommand(
        "run, verify and time one reduction, or run a self-test",
        parser,
        main,
        flags_for,
        add_problem_flags=_add_problem_flags,
        job=lambda flags, device: _job(flags),
    )
)
