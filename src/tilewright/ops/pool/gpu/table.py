"""The shipped tables: for kinds of problem, the knobs that have measured faster than the rules' own.

A kind depends on the problem alone, and names no batch or image size. `benchmarks/fit_table.py` writes the
tables from the committed surveys.
"""

from __future__ import annotations

import math
from functools import cache
from pathlib import Path

from tilewright.backends.gpu.limits import SECTOR_BYTES
from tilewright.core.device import Device
from tilewright.core.files import check_format, read_json
from tilewright.core.instance import Instance
from tilewright.ops.pool.backward.problem import BackwardProblem
from tilewright.ops.pool.gpu.arguments import Geometry
from tilewright.ops.pool.gpu.patch import is_small
from tilewright.ops.pool.problem import PoolProblem

FORMAT = "tilewright-table"
FORMAT_VERSION = 1
FOLDER = Path(__file__).parents[1] / "tables"

_MAX_VECTOR = 8
_MAX_ROW_VECTOR = 4
_MAX_SMALL_WINDOW = 3
_LONG_LOAD_BYTES = 8
_MIN_ROWS = 6  # of y. Fewer would leave part of a tall patch idle.


def _pixels_as_columns(problem: PoolProblem, channel_vector: int) -> str:
    """Names the vector along a row of pixels, where small windows at stride 1 gain from one."""
    width, channels = problem.axes[-1], problem.channels
    row_vector = math.gcd(_MAX_ROW_VECTOR, width.size * channels, width.out * channels)
    slides = all(axis.stride == 1 and axis.window <= _MAX_SMALL_WINDOW for axis in problem.axes)
    has_short_loads = channel_vector * problem.input.dtype.itemsize < _LONG_LOAD_BYTES
    return f" columns v{row_vector}" if slides and has_short_loads and row_vector > channel_vector else ""


def _memory_order(problem: PoolProblem) -> str:
    """The memory order, with the longest vector that the rows or the pixels allow."""
    x, y, width = problem.input, problem.output, problem.axes[-1]
    if not problem.has_pixels:
        return (
            f"first v{min(_MAX_VECTOR, x.vector_limit(width.size), y.vector_limit(width.out) * width.stride)}"
        )
    vector = min(_MAX_VECTOR, Geometry.of(problem).max_channel_vector())
    thin = " thin" if problem.channels * x.dtype.itemsize < SECTOR_BYTES else ""
    return f"last v{vector}{thin}{_pixels_as_columns(problem, vector)}"


def kind_of(problem: PoolProblem | BackwardProblem, device: Device) -> str | None:
    """The problem's key in a table, or None if its best knobs depend on its sizes."""
    pooling = problem.forward if isinstance(problem, BackwardProblem) else problem
    # Wide windows have taller patches, so they need more rows.
    is_flat = any(axis.out < max(_MIN_ROWS, 2 * axis.window // axis.stride) for axis in pooling.axes)
    if is_small(problem, device) or is_flat or pooling.adaptive or pooling.counts_nans:
        return None
    return _describe(pooling) if pooling is problem else f"gradient of {_describe(pooling)}"


def _describe(problem: PoolProblem) -> str:
    dtype = problem.input.dtype
    op = ("max" if problem.op == "min" else problem.op) + ("+indices" if problem.indexed else "")
    axes = ",".join(f"k{axis.window}s{axis.stride}d{axis.dilation}" for axis in problem.axes)
    return f"{op} {'float' if dtype.is_float else 'int'}{8 * dtype.itemsize} {_memory_order(problem)} {axes}"


@cache
def entries(arch: str) -> dict[str, str]:
    """An architecture's table, from kinds to instances' names. It is empty if none is shipped."""
    path = FOLDER / f"{arch}.json"
    return check_format(path, read_json(path), FORMAT, FORMAT_VERSION)["instances"] if path.exists() else {}


def with_measured_knobs(ruled: Instance, problem: PoolProblem | BackwardProblem, device: Device) -> Instance:
    """The rules' variant with the table's knobs, if it has any that run."""
    name = entries(device.arch).get(kind_of(problem, device) or "")
    instance = ruled.parse(name) if name else None
    return instance if instance and instance.supports(problem, device) else ruled
