"""Max, min, average and norm pooling, over plain or adaptive windows."""

from pathlib import Path

from tilewright.core.op import LazyVariants, Op
from tilewright.ops.pool.backward import POOL_BACKWARD
from tilewright.ops.pool.backward.problem import for_training
from tilewright.ops.pool.problem import POOL_OPS, PoolOptions, PoolProblem, describe
from tilewright.ops.pool.reference import reference
from tilewright.ops.pool.workload import read_workload

_VARIANTS = LazyVariants(gpu="tilewright.ops.pool.gpu.heuristic", cpu="tilewright.ops.pool.cpu.lines")

POOL = Op(
    name="pool",
    inputs=("x",),
    outputs=("y", "indices"),
    options_type=PoolOptions,
    problem_type=PoolProblem,
    describe=describe,
    reference=reference,
    variants=_VARIANTS,
    choose=_VARIANTS.choose,
    read_workload=read_workload,
    op_names=POOL_OPS,
    configs=Path(__file__).parent / "configs",
    dialect="tilewright.ops.pool.ck_config:DIALECT",
    c_interface="tilewright.ops.pool.c:POOL_IN_C",
    peers="tilewright.ops.pool.peers:FORMULAS",
    gradient="tilewright.ops.pool.gradient:PoolGradient",
    backward=POOL_BACKWARD,
    for_training=for_training,
    cli="tilewright.ops.pool.command:POOL_CLI",
)
