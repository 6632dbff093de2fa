"""The gradient of pooling. One thread makes each element of it."""

from pathlib import Path

from tilewright.core.op import LazyVariants, Op
from tilewright.ops.pool.backward.problem import BackwardOptions, BackwardProblem, describe, read_workload
from tilewright.ops.pool.backward.reference import reference
from tilewright.ops.pool.problem import POOL_OPS

_VARIANTS = LazyVariants(
    gpu="tilewright.ops.pool.backward.gpu.heuristic", cpu="tilewright.ops.pool.backward.cpu.lines"
)

POOL_BACKWARD = Op(
    name="pool_backward",
    inputs=("dy", "indices"),
    outputs=("dx",),
    options_type=BackwardOptions,
    problem_type=BackwardProblem,
    describe=describe,
    reference=reference,
    variants=_VARIANTS,
    choose=_VARIANTS.choose,
    read_workload=read_workload,
    op_names=POOL_OPS,
    configs=Path(__file__).parent / "configs",
    gradient="tilewright.ops.pool.gradient:BackwardGradient",
    c_interface="tilewright.ops.pool.c:GRADIENT_IN_C",
    cli="tilewright.ops.pool.engine_flags:RANK_FILTER",
)
