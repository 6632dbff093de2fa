"""Max, min, average and norm pooling, over plain or adaptive windows."""

from tilewright.core.op import Op
from tilewright.ops.pool.backward import POOL_BACKWARD
from tilewright.ops.pool.backward.problem import for_training
from tilewright.ops.pool.ck_config import DIALECT
from tilewright.ops.pool.problem import PoolOptions, PoolProblem, describe
from tilewright.ops.pool.reference import reference
from tilewright.ops.pool.workload import read_workload

POOL = Op(
    name="pool",
    inputs=("x",),
    outputs=("y", "indices"),
    options_type=PoolOptions,
    problem_type=PoolProblem,
    dialect=DIALECT,
    describe=describe,
    reference=reference,
    gpu="tilewright.ops.pool.gpu.heuristic",
    cpu="tilewright.ops.pool.cpu.lines",
    read_workload=read_workload,
    c_interface="tilewright.ops.pool.c:POOL_IN_C",
    peers="tilewright.ops.pool.peers:FORMULAS",
    gradient="tilewright.ops.pool.gradient:PoolGradient",
    backward=POOL_BACKWARD,
    for_training=for_training,
)
