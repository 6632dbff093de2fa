"""Reductions over any set of axes."""

from pathlib import Path

from tilewright.core.op import LazyVariants, Op
from tilewright.ops.reduce.problem import NAMED_OUTPUTS, ReduceOptions, ReduceProblem, describe
from tilewright.ops.reduce.reference import reference
from tilewright.ops.reduce.workload import WORKLOAD_OPS, read_workload

_VARIANTS = LazyVariants(gpu="tilewright.ops.reduce.gpu.heuristic", cpu="tilewright.ops.reduce.cpu.slots")

REDUCE = Op(
    name="reduce",
    inputs=("x",),
    outputs=("y", "indices", *NAMED_OUTPUTS),
    options_type=ReduceOptions,
    problem_type=ReduceProblem,
    describe=describe,
    reference=reference,
    variants=_VARIANTS,
    choose=_VARIANTS.choose,
    read_workload=read_workload,
    op_names=tuple(dict.fromkeys(("avg", *WORKLOAD_OPS))),
    configs=Path(__file__).parent / "configs",
    dialect="tilewright.ops.reduce.ck_config:DIALECT",
    gradient="tilewright.ops.reduce.gradient:ReduceGradient",
    c_interface="tilewright.ops.reduce.c:REDUCE_IN_C",
    peers="tilewright.ops.reduce.peers:FORMULAS",
    cli="tilewright.ops.reduce.command:REDUCE_CLI",
)
