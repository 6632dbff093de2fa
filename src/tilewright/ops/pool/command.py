"""`tilewright pool`: run, verify and time one pooling problem, with CK's benchmark flags."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.backends.devices import find_device
from tilewright.cli_base.arrays import load_array
from tilewright.cli_base.flags import Parser, boolean, integer
from tilewright.cli_base.job import Fields, Job, Outcome, add_shared_flags, agree, report, run_job
from tilewright.cli_base.op_cli import OpCommand
from tilewright.core.arguments import INT32_MAX, INT64_MAX
from tilewright.core.device import Device
from tilewright.core.dtypes import FP16, as_dtype
from tilewright.core.errors import ArgumentError
from tilewright.core.instance import Instance
from tilewright.core.op import Entry
from tilewright.core.views import View
from tilewright.ops.pool import POOL
from tilewright.ops.pool.engine_flags import PoolCli
from tilewright.ops.pool.gpu.ck_tile import CkTile
from tilewright.ops.pool.merged_names import from_merged_name
from tilewright.ops.pool.problem import INDEX_MODES, POOL_OPS, PoolOptions, PoolProblem
from tilewright.runtime.plan import Plan
from tilewright.runtime.registry import resolve

_EXTENTS = {"N": 2, "D": 30, "H": 30, "W": 30, "C": 32}
_FILLS = ("uniform", "linear", "ones")
# For each field of an axis: (its flags for z, y and x; default; lowest; JSON key; CSV column)
_GEOMETRY = {
    "window": (("Z", "Y", "X"), 2, 1, "window", "window"),
    "stride": (("Sz", "Sy", "Sx"), 2, 1, "stride", "stride"),
    "dilation": (("Dz", "Dy", "Dx"), 1, 1, "dilation", "dilation"),
    "left": (("LeftPz", "LeftPy", "LeftPx"), 0, 0, "leftPad", "left_pad"),
    "right": (("RightPz", "RightPy", "RightPx"), 0, 0, "rightPad", "right_pad"),
}
# CK's merged engine has lower-case flags for the same things, and other defaults.
_MERGED_FLAGS = {
    **{name: name.lower() for name in (*_EXTENTS, "Sz", "Sy", "Sx", "Dz", "Dy", "Dx")},
    **{"Z": "wz", "Y": "wy", "X": "wx"},
    **{"LeftPz": "pdz", "LeftPy": "phy", "LeftPx": "pwx"},
    **{"RightPz": "pdzr", "RightPy": "phyr", "RightPx": "pwxr"},
}
_MERGED_EXTENTS = {"N": 1, "D": 4, "H": 16, "W": 16, "C": 32}
_MERGED_RUN = {"warmup": 5, "repeat": 20, "log": True}
# The flags that decide the shapes of the input and the result.
_SHAPE_FLAGS = {*_MERGED_FLAGS, *_MERGED_FLAGS.values(), "pool_dim", "layout", "ceil_mode"}


def _add_problem_flags(parser: Parser) -> None:
    for name, default in _EXTENTS.items():
        meaning = (
            f"an extent of the input (default: {default}; {_MERGED_EXTENTS[name]} with lower-case flags)"
        )
        parser.flag(f"-{name}", f"-{_MERGED_FLAGS[name]}", type=integer(1, INT64_MAX), help=meaning)
    for names, default, lowest, _, column in _GEOMETRY.values():
        for name, axis in zip(names, ("depth", "height", "width"), strict=True):
            meaning = f"{column.replace('_', ' ')} along the {axis} (default: {default})"
            spellings = f"-{name}", f"-{_MERGED_FLAGS[name]}"
            parser.flag(*spellings, type=integer(lowest), default=default, metavar="N", help=meaning)
    parser.flag("-pool_dim", type=integer(1, 3), help="spatial axes; 2 ignores the depth flags (default: 3)")
    parser.flag("--op", choices=POOL_OPS, help="(default: max)")
    parser.flag("--dtype", help="(default: fp16, or that of --input)")
    parser.flag(
        "--layout", default="channels_last", help="channels_last (default), channels_first, NCHW, HWC, ..."
    )
    parser.flag(
        "--indices", "-output_index", type=boolean, help="also find indices (default: true for max and min)"
    )
    parser.flag("--index-mode", choices=INDEX_MODES, default="flat", help="(default: flat)")
    parser.flag("--propagate-nan", type=boolean, help="(default: true)")
    parser.flag("--ceil-mode", type=boolean, default=False, help="round the output size up")
    parser.flag(
        "--count-include-pad", type=boolean, default=True, help="padding counts in an average (default)"
    )


def parser() -> Parser:
    parser = Parser("pool", "Run, verify and time one pooling problem. Flags are -key=value or --key value.")
    _add_problem_flags(parser)
    parser.flag(
        "-init", type=integer(0, 2), default=0, help="0 uniform in [-5, 5] (default), 1 linear, 2 ones"
    )
    parser.flag("--output-indices", type=Path, metavar="F.npy", help="where to save the indices")
    add_shared_flags(parser)
    return parser


def _is_merged(flags: Namespace) -> bool:
    """Whether the merged engine's defaults and output apply. One of its flags or names asks for them."""
    if isinstance(flags.instance, str) and from_merged_name(flags.instance):
        return True
    return not flags.typed.isdisjoint(_MERGED_FLAGS.values())


def _merged_text(outcome: Outcome) -> str:
    """The outcome in the lines of the merged engine. Values are checked before indices."""
    problem = outcome.plan.problem
    assert isinstance(problem, PoolProblem)
    latency, _, bandwidth = outcome.figures
    lines = [f"Input: {list(problem.input.shape)}", f"Output: {list(problem.output.shape)}"]
    if outcome.timing:
        lines += [f"Latency: {latency:.6g} ms", f"Bandwidth: {bandwidth:.6g} GB/s"]
    else:
        lines.append("Time: not measured")
    if outcome.checked:
        if outcome.mismatch is None:
            values, indices = "PASS", "PASS"
        elif outcome.mismatch.label == "index":
            values, indices = "PASS", "FAIL"
        else:
            values, indices = "FAIL", "not checked"
        lines.append(f"Verification: {values}")
        if problem.indexed:
            lines.append(f"Index verification: {indices}")
    return "\n  ".join([f"Pooling benchmark: {outcome.plan.instance}", *lines])


def _axis_letters(layout: str, rank: int | None, x: np.ndarray | None) -> str:
    """A letter for each axis of the user's array, which may lack N and C."""
    if layout.lower() in ("channels_first", "channels_last"):
        if x is not None and x.ndim not in (4, 5) and (x.ndim, rank) != (3, 1):
            raise ArgumentError(
                f"--input has shape {x.shape}; name its axes with --layout, such as HWC, CHW or NWC"
            )
        if x is not None:
            rank = x.ndim - 2
        spatial = "DHW"[-(rank or 3) :]
        return f"N{spatial}C" if layout.lower() == "channels_last" else f"NC{spatial}"
    letters = layout.upper().replace("L", "W")
    if not re.fullmatch("N?(C?(DH|H)?W|(DH|H)?WC)", letters):
        raise ArgumentError(
            f"--layout {layout} is unknown; use channels_last, channels_first, or letters like NCHW"
        )
    if x is not None and x.ndim != len(letters):
        raise ArgumentError(f"--layout {layout} names {len(letters)} axes but --input has shape {x.shape}")
    return letters


def _fields(plan: Plan) -> Fields:
    problem = plan.problem
    instance = plan.instance
    assert isinstance(problem, PoolProblem)
    dtype = problem.input.dtype
    float_accumulator = "fp64" if dtype.itemsize == 8 else "fp32"
    compute = float_accumulator if dtype.is_float else dtype.sum_type.name
    tile = instance.tile_name if isinstance(instance, CkTile) else instance.name.removeprefix("pool_")
    if walk := instance.knobs.get("walk"):  # it is in the record's name, and is no part of a block's shape
        tile = tile.removesuffix(f"_{walk}")
    extents = (problem.batch, *(axis.size for axis in problem.axes3), problem.channels)
    return [
        ("inDType", "in_dtype", dtype.name),
        ("outDType", "out_dtype", dtype.name),
        ("computeDType", "compute_dtype", compute),
        ("indexDType", "index_dtype", problem.outputs["indices"].dtype.name if problem.indexed else "int32"),
        ("blockShape", "block_shape", tile),
        ("reduceOp", "reduce_op", problem.op),
        ("poolDim", "pool_dim", len(problem.axes)),
        *((name, name, extent) for name, extent in zip(_EXTENTS, extents, strict=True)),
        *(
            (key + letter.upper(), f"{column}_{letter}", getattr(axis, field))
            for field, (*_, key, column) in _GEOMETRY.items()
            for letter, axis in zip("zyx", problem.axes3, strict=True)
        ),
        ("outputIndex", "output_index", problem.indexed),
        ("propagateNan", "propagate_nan", problem.propagate_nan),
    ]


def _job(flags: Namespace, device: Device, *, merged: bool) -> Job:
    instance = resolve(POOL, flags.instance) if flags.instance else None
    # A CK tile's name fixes some of the flags. Any other instance fixes none, like a tile with no traits.
    traits = instance if isinstance(instance, CkTile) else CkTile()

    def with_instance(flag: str, given: Any, fixed: Any) -> Any:
        return agree(flag, given, fixed, f"the instance {flags.instance}")

    dtype = with_instance(
        "--dtype", flags.dtype and as_dtype("--dtype", flags.dtype), traits.element_type(device)
    )
    op = with_instance("--op", flags.op, traits.reduce_op) or "max"
    indexed = with_instance("--indices", flags.indices, traits.output_index)
    indexed = op != "avg" if indexed is None else indexed
    propagate_nan = with_instance("--propagate-nan", flags.propagate_nan, traits.propagate_nan) is not False
    rank = with_instance("-pool_dim", flags.pool_dim, traits.pool_dim)
    if flags.output_indices and not indexed:
        raise ArgumentError("--output-indices needs max or min pooling with indices")

    x = load_array(flags.input, dtype) if flags.input else None
    letters = _axis_letters(flags.layout, rank, x)
    spatial = letters.strip("NC")
    rank = agree("-pool_dim", rank, len(spatial), f"the layout {letters}")
    layout = f"N{spatial}C" if letters.endswith("C") else f"NC{spatial}"
    absent = tuple(axis for axis, letter in enumerate(layout) if letter not in letters)
    source: np.ndarray | View
    if x is None:
        extents = _MERGED_EXTENTS if merged else _EXTENTS
        shape = [getattr(flags, letter) or (extents[letter] if letter in letters else 1) for letter in layout]
        source = View.dense(shape, dtype or FP16)
        absent = tuple(axis for axis in absent if shape[axis] == 1)
    else:
        source = np.expand_dims(x, absent)
        for letter, extent in zip(layout, source.shape, strict=True):
            agree(f"-{letter}", getattr(flags, letter), extent, "--input")

    axes = {
        field: [getattr(flags, name) for name in names[-rank:]] for field, (names, *_) in _GEOMETRY.items()
    }
    options = PoolOptions(
        op=op,
        layout=layout,
        index_mode=flags.index_mode,
        index_dtype="int32" if source.size - 1 <= INT32_MAX else "int64",
        window=axes["window"],
        stride=axes["stride"],
        dilation=axes["dilation"],
        padding=list(zip(axes["left"], axes["right"], strict=True)),
        ceil_mode=flags.ceil_mode,
        propagate_nan=propagate_nan,
        return_indices=indexed,
        count_include_pad=flags.count_include_pad,
    )
    saves = {"y": flags.output, "indices": flags.output_indices}
    return Job(
        POOL, {"x": source}, options, _fields, _FILLS[flags.init], saves, lambda array: array.squeeze(absent)
    )


def flags_for(problem: PoolProblem, given: Namespace) -> list[str]:
    """The flags that describe a problem. The user's own flags follow them.

    There are none if the user describes a shape, which must mean what it means to `tilewright pool`.
    """
    if not given.typed.isdisjoint(_SHAPE_FLAGS):
        return []
    extents = (problem.batch, *(axis.size for axis in problem.axes3), problem.channels)
    values: dict[str, Any] = dict(zip(_EXTENTS, extents, strict=True))
    for field, (names, *_) in _GEOMETRY.items():
        values |= {name: getattr(axis, field) for name, axis in zip(names, problem.axes3, strict=True)}
    values |= {"pool_dim": len(problem.axes), "op": problem.op, "dtype": problem.input.dtype}
    values |= {"layout": "channels_first" if problem.channel_axis == 1 else "channels_last"}
    values |= {"indices": problem.indexed, "index_mode": problem.index_mode or "flat"}
    values |= {name: getattr(problem, name) for name in ("propagate_nan", "ceil_mode", "count_include_pad")}
    return [f"-{name}={value}" for name, value in values.items()]


def main(words: Sequence[str], instance: Instance | None = None) -> int:
    flags = parser().read(words)
    merged = _is_merged(flags)
    if merged:
        vars(flags).update({key: value for key, value in _MERGED_RUN.items() if key not in flags.typed})
    flags.instance = instance or from_merged_name(flags.instance or "") or flags.instance
    device = find_device(flags.device)
    outcome = run_job(_job(flags, device, merged=merged), flags, device)
    if merged:
        return report(outcome, flags, _merged_text(outcome))
    return report(outcome, flags)


def _can_describe(entry: Entry) -> bool:
    return entry.keys().isdisjoint(("output_size", "p", "divisor"))


POOL_CLI = PoolCli(
    OpCommand(
        "run, verify and time one pooling problem",
        parser,
        main,
        flags_for,
        _can_describe,
        _add_problem_flags,
        lambda flags, device: _job(flags, device, merged=_is_merged(flags)),
    )
)
