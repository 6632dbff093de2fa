"""The shipped tables: for kinds of problem, an instance that has measured faster than the rules' choice.

A kind names no batch or image size. `benchmarks/fit_table.py` writes the tables.
"""

from __future__ import annotations

from functools import cache
from pathlib import Path

from tilewright.core.device import Device
from tilewright.core.files import check_format, read_json
from tilewright.core.instance import Instance
from tilewright.ops.pool.problem import PoolProblem

FORMAT = "tilewright-table"
FORMAT_VERSION = 1
FOLDER = Path(__file__).parents[1] / "tables"


def kind_of(problem: PoolProblem, ruled: Instance) -> str:
    """The rules' choice stands for the alignment and the class of size."""
    dtype = problem.input.dtype
    op = {"min": "max"}.get(problem.op, problem.op) + "+indices" * problem.indexed
    axes = (
        "adaptive"
        if problem.adaptive
        else ",".join(f"k{a.window}s{a.stride}d{a.dilation}" for a in problem.axes)
    )
    order = "last" if problem.channels_last else "first"
    return f"{op} {'float' if dtype.is_float else 'int'}{8 * dtype.itemsize} {order} {axes} {ruled}"


@cache
def entries(arch: str) -> dict[str, str]:
    path = FOLDER / f"{arch}.json"
    return check_format(path, read_json(path), FORMAT, FORMAT_VERSION)["instances"] if path.exists() else {}


def better_than(ruled: Instance, problem: PoolProblem, device: Device) -> Instance | None:
    name = entries(device.arch).get(kind_of(problem, ruled))
    instance = ruled.parse(name) if name else None
    return instance if instance and instance.supports(problem, device) else None
