"""Put pooled values back where their indices say."""

from pathlib import Path

from tilewright.core.op import Dialect, Op
from tilewright.ops.pool.unpool.problem import UnpoolProblem, describe, read_workload
from tilewright.ops.pool.unpool.reference import reference

UNPOOL = Op(
    name="unpool",
    problem_type=UnpoolProblem,
    dialect=Dialect(Path(__file__).parent / "configs"),
    describe=describe,
    reference=reference,
    gpu="tilewright.ops.pool.unpool.gpu.owners",
    cpu="tilewright.ops.pool.unpool.cpu.scatter",
    read_workload=read_workload,
    c_interface="tilewright.ops.pool.c:UNPOOL_IN_C",
)
