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
from tilewright.cli_base.job import Fields, Job, add_shared_flags, agree, report, run_job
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


def parser() -> Parser:
    parser = Parser("pool", "Run, verify and time one pooling problem. Flags are -key=value or --key value.")
    for name, default in _EXTENTS.items():
        parser.flag(
            f"-{name}", type=integer(1, INT64_MAX), help=f"an extent of the input (default: {default})"
        )
    for names, default, lowest, _, column in _GEOMETRY.values():
        for name, axis in zip(names, ("depth", "height", "width"), strict=True):
            meaning = f"{column.replace('_', ' ')} along the {axis} (default: {default})"
            parser.flag(f"-{name}", type=integer(lowest), default=default, metavar="N", help=meaning)
    parser.flag("-pool_dim", type=integer(1, 3), help="spatial axes; 2 ignores the depth flags (default: 3)")
    parser.flag(
        "-init", type=integer(0, 2), default=0, help="0 uniform in [-5, 5] (default), 1 linear, 2 ones"
    )
    parser.flag("--op", choices=POOL_OPS, help="(default: max)")
    parser.flag("--dtype", help="(default: fp16, or that of --input)")
    parser.flag(
        "--layout", default="channels_last", help="channels_last (default), channels_first, NCHW, HWC, ..."
    )
    parser.flag(
        "--indices", "-output_index", type=boolean, help="also find indices (default: true for max and min)"
    )
    parser.flag("--index-mode", choices=INDEX_MODES, default="flat", help="(default: flat)")
    parser.flag("--output-indices", type=Path, metavar="F.npy", help="where to save the indices")
    parser.flag("--propagate-nan", type=boolean, help="(default: true)")
    parser.flag("--ceil-mode", type=boolean, default=False, help="round the output size up")
    parser.flag(
        "--count-include-pad", type=boolean, default=True, help="padding counts in an average (default)"
    )
    add_shared_flags(parser)
    return parser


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
    compute = float_accumulator if dtype.is_float else "int64"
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


def _job(flags: Namespace, device: Device) -> Job:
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
        shape = [
            getattr(flags, letter) or (_EXTENTS[letter] if letter in letters else 1) for letter in layout
        ]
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
    """The flags that describe a problem. The user's own flags follow them."""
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
    flags.instance = instance or flags.instance
    device = find_device(flags.device)
    return report(run_job(_job(flags, device), flags, device), flags)


def _can_describe(entry: Entry) -> bool:
    return entry.keys().isdisjoint(("output_size", "p", "divisor"))


POOL_CLI = PoolCli(
    OpCommand("run, verify and time one pooling problem", parser, main, flags_for, _can_describe)
)
