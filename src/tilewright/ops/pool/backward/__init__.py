"""The gradient of pooling. Each element of it gathers from the windows that hold it."""

from pathlib import Path

from tilewright.core.op import Dialect, Op
from tilewright.ops.pool.backward.cpu.lines import Lines
from tilewright.ops.pool.backward.gpu.by_forward import ByForward
from tilewright.ops.pool.backward.gpu.direct import Direct
from tilewright.ops.pool.backward.gpu.patch import Pixels, Rows
from tilewright.ops.pool.backward.gpu.whole import Whole
from tilewright.ops.pool.backward.heuristic import choose
from tilewright.ops.pool.backward.problem import BackwardProblem, describe, read_workload
from tilewright.ops.pool.backward.reference import reference
from tilewright.ops.pool.c import GRADIENT_IN_C
from tilewright.ops.pool.problem import OPS

POOL_BACKWARD = Op(
    name="pool_backward",
    problem_type=BackwardProblem,
    dialect=Dialect(Path(__file__).parent / "configs", OPS),
    describe=describe,
    reference=reference,
    variants=(Pixels, Rows, Whole, ByForward, Direct, Lines),
    heuristic=choose,
    read_workload=read_workload,
    in_c=GRADIENT_IN_C,
)
