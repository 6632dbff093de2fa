"""Put pooled values back where their indices say."""

from pathlib import Path

from tilewright.core.op import LazyVariants, Op
from tilewright.ops.pool.unpool.problem import UnpoolOptions, UnpoolProblem, describe, read_workload
from tilewright.ops.pool.unpool.reference import reference

_VARIANTS = LazyVariants(
    gpu="tilewright.ops.pool.unpool.gpu.heuristic", cpu="tilewright.ops.pool.unpool.cpu.scatter"
)

UNPOOL = Op(
    name="unpool",
    inputs=("values", "indices"),
    outputs=("y",),
    options_type=UnpoolOptions,
    problem_type=UnpoolProblem,
    describe=describe,
    reference=reference,
    variants=_VARIANTS,
    choose=_VARIANTS.choose,
    read_workload=read_workload,
    configs=Path(__file__).parent / "configs",
    gradient="tilewright.ops.pool.gradient:UnpoolGradient",
    c_interface="tilewright.ops.pool.c:UNPOOL_IN_C",
    cli="tilewright.ops.pool.engine_flags:RANK_FILTER",
)
