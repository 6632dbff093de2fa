"""Max, min, average and norm pooling, over plain or adaptive windows."""

from tilewright.core.op import Op
from tilewright.ops.pool.backward import POOL_BACKWARD
from tilewright.ops.pool.backward.problem import training_arguments
from tilewright.ops.pool.c import POOL_IN_C
from tilewright.ops.pool.ck_config import DIALECT
from tilewright.ops.pool.cpu.lines import Lines
from tilewright.ops.pool.gpu.by_reduce import ByReduce
from tilewright.ops.pool.gpu.ck_tile import CkTile
from tilewright.ops.pool.gpu.doubling import Doubling
from tilewright.ops.pool.gpu.patch import Pixels, Rows
from tilewright.ops.pool.gpu.whole import Whole
from tilewright.ops.pool.heuristic import choose
from tilewright.ops.pool.problem import PoolProblem, describe
from tilewright.ops.pool.reference import reference
from tilewright.ops.pool.workload import read_workload

POOL = Op(
    name="pool",
    problem_type=PoolProblem,
    dialect=DIALECT,
    describe=describe,
    reference=reference,
    variants=(Pixels, Rows, Doubling, Whole, ByReduce, CkTile, Lines),
    heuristic=choose,
    read_workload=read_workload,
    in_c=POOL_IN_C,
    peers="tilewright.ops.pool.peers:FORMULAS",
    gradient=POOL_BACKWARD,
    for_training=training_arguments,
)
