"""Put pooled values back where their indices say."""

from pathlib import Path

from tilewright.core.op import Dialect, Op
from tilewright.ops.pool.unpool.problem import UnpoolOptions, UnpoolProblem, describe, read_workload
from tilewright.ops.pool.unpool.reference import reference

UNPOOL = Op(
    name="unpool",
    inputs=("values", "indices"),
    outputs=("y",),
    options_type=UnpoolOptions,
    problem_type=UnpoolProblem,
    dialect=Dialect(Path(__file__).parent / "configs"),
    describe=describe,
    reference=reference,
    gpu="tilewright.ops.pool.unpool.gpu.owners",
    cpu="tilewright.ops.pool.unpool.cpu.scatter",
    read_workload=read_workload,
    gradient="tilewright.ops.pool.gradient:UnpoolGradient",
    c_interface="tilewright.ops.pool.c:UNPOOL_IN_C",
)
