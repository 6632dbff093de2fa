"""Reductions over any set of axes."""

from pathlib import Path

from tilewright.core.op import Dialect, Op
from tilewright.ops.reduce.problem import ReduceOptions, ReduceProblem, describe
from tilewright.ops.reduce.reference import reference
from tilewright.ops.reduce.workload import WORKLOAD_OPS, read_workload

REDUCE = Op(
    name="reduce",
    inputs=("x",),
    outputs=("y", "indices"),
    options_type=ReduceOptions,
    problem_type=ReduceProblem,
    dialect=Dialect(Path(__file__).parent / "configs", tuple(dict.fromkeys(("avg", *WORKLOAD_OPS)))),
    describe=describe,
    reference=reference,
    gpu="tilewright.ops.reduce.gpu.heuristic",
    cpu="tilewright.ops.reduce.cpu.slots",
    read_workload=read_workload,
    gradient="tilewright.ops.reduce.gradient:ReduceGradient",
    c_interface="tilewright.ops.reduce.c:REDUCE_IN_C",
    peers="tilewright.ops.reduce.peers:FORMULAS",
)
