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


def kind_of(problem: PoolProblem, by_rule: Instance) -> str:
    """The problem's key in a table. The rules' choice stands for its alignment and its class of size."""
    dtype = problem.input.dtype
    op = {"min": "max"}.get(problem.op, problem.op)
    if problem.indexed:
        op += "+indices"
    axes = (
        "adaptive"
        if problem.adaptive
        else ",".join(f"k{a.window}s{a.stride}d{a.dilation}" for a in problem.axes)
    )
    order = "last" if problem.channels_last else "first"
    return f"{op} {'float' if dtype.is_float else 'int'}{8 * dtype.itemsize} {order} {axes} {by_rule}"


@cache
def entries(arch: str) -> dict[str, str]:
    """An architecture's table, from kinds to instances' names. It is empty if none is shipped."""
    path = FOLDER / f"{arch}.json"
    return check_format(path, read_json(path), FORMAT, FORMAT_VERSION)["instances"] if path.exists() else {}


def better_than(by_rule: Instance, problem: PoolProblem, device: Device) -> Instance | None:
    """The table's instance for the problem, if it has one that runs."""
    name = entries(device.arch).get(kind_of(problem, by_rule))
    instance = by_rule.parse(name) if name else None
    return instance if instance and instance.supports(problem, device) else None
