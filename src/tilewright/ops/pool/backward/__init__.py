"""The gradient of pooling. Each element of it gathers from the windows that hold it."""

from pathlib import Path

from tilewright.core.op import Dialect, Op
from tilewright.ops.pool.backward.problem import BackwardOptions, BackwardProblem, describe, read_workload
from tilewright.ops.pool.backward.reference import reference
from tilewright.ops.pool.problem import OPS

POOL_BACKWARD = Op(
    name="pool_backward",
    inputs=("dy", "indices"),
    outputs=("dx",),
    options_type=BackwardOptions,
    problem_type=BackwardProblem,
    dialect=Dialect(Path(__file__).parent / "configs", OPS),
    describe=describe,
    reference=reference,
    gpu="tilewright.ops.pool.backward.gpu.heuristic",
    cpu="tilewright.ops.pool.backward.cpu.lines",
    read_workload=read_workload,
    gradient="tilewright.ops.pool.gradient:BackwardGradient",
    c_interface="tilewright.ops.pool.c:GRADIENT_IN_C",
)
