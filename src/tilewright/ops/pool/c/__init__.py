"""The fields of the structs in tilewright_pool.h."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tilewright.core.c_interface import CInterface, Either, Planner, constant, defaulting
from tilewright.core.instance import Instance
from tilewright.core.layout import Layout
from tilewright.core.op import Entry
from tilewright.core.problem import Problem
from tilewright.ops.pool.backward.problem import BackwardProblem
from tilewright.ops.pool.gpu.ck_tile import CkTile
from tilewright.ops.pool.problem import PoolProblem
from tilewright.ops.pool.unpool.problem import UnpoolProblem

_HEADER = Path(__file__).with_name("tilewright_pool.h")


def _layout(layout: Layout) -> str:
    return constant("channels_last" if layout.channels_at_end else "channels_first")


def _pool_fields(entry: Entry, problem: PoolProblem) -> dict[str, Any]:
    axes = problem.axes
    dtype = problem.input.dtype
    ignored = Either(0, 1)  # for a flag that does not change the result
    fields: dict[str, Any] = {
        "dtype": constant(dtype),
        "op": constant(problem.op),
        "layout": _layout(problem.layout),
        "batch": problem.batch,
        "channels": problem.channels,
        "spatial": [axis.size for axis in axes],
    }
    if entry.get("output_size") is not None:
        fields["output_size"] = [axis.out for axis in axes]
    else:
        fields |= {
            "window": [axis.window for axis in axes],
            "stride": [defaulting(axis.stride, axis.window) for axis in axes],
            "dilation": [defaulting(axis.dilation, 1) for axis in axes],
            "pad_left": [axis.left for axis in axes],
            "pad_right": [axis.right for axis in axes],
            "ceil_mode": int(problem.ceil_mode),
        }
    index_type = constant(problem.outputs["indices"].dtype if problem.indexed else "int32")
    return fields | {
        "exclude_pad": int(not problem.count_include_pad) if problem.op == "avg" else ignored,
        "divisor": problem.divisor or 0,
        "skip_nan": int(not problem.propagate_nan) if dtype.is_float and not problem.adds else ignored,
        "indices": constant(f"{problem.index_mode or 'no'}_indices"),
        "index_dtype": defaulting(index_type, constant("int32")),
        "p": problem.power,
    }


def _gradient_fields(entry: Entry, problem: BackwardProblem) -> dict[str, Any]:
    return _pool_fields(entry, problem.forward) | {"skip_nan": Either(0, 1)}


def _unpool_fields(entry: Entry, problem: UnpoolProblem) -> dict[str, Any]:
    batch, channels, spatial = problem.layout.split(problem.input.shape, 1)
    return {
        "dtype": constant(problem.input.dtype),
        "layout": _layout(problem.layout),
        "batch": batch,
        "channels": channels,
        "spatial": spatial,
        "output_size": problem.layout.spatial(problem.output.shape),
        "indices": constant("flat_indices" if problem.flat else "plane_indices"),
    }


def _planner(instance: Instance, problem: PoolProblem) -> Planner | None:
    if not (isinstance(instance, CkTile) and instance.sample_problem):
        return None
    numbers = (instance.block_m, instance.thread_tile_m, problem.input.dtype.itemsize)
    supports = (
        "any sizes, windows and layout with this dtype, op, number of axes and skip_nan, "
        f"and with {'plane or flat' if problem.indexed else 'no'} indices"
    )
    return Planner(_HEADER.with_name("tilewright_pool_tile.h"), numbers, supports)


def _buffer_fields(problem: Problem) -> dict[str, str]:
    inputs = dict.fromkeys(("x", "dy", "values"), "input")
    return inputs | {"y": "output", "dx": "output", "indices": "indices"}


POOL_IN_C = CInterface(_HEADER, "tw_pool_problem", _pool_fields, _planner, _buffer_fields)
GRADIENT_IN_C = CInterface(_HEADER, "tw_pool_problem", _gradient_fields, buffer_fields=_buffer_fields)
UNPOOL_IN_C = CInterface(_HEADER, "tw_unpool_problem", _unpool_fields, buffer_fields=_buffer_fields)
