"""Put pooled values back where their indices say."""

from pathlib import Path

from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.op import Dialect, Op
from tilewright.ops.pool.c import UNPOOL_IN_C
from tilewright.ops.pool.unpool.cpu.scatter import Scatter
from tilewright.ops.pool.unpool.gpu.owners import Owners
from tilewright.ops.pool.unpool.problem import UnpoolProblem, describe, read_workload
from tilewright.ops.pool.unpool.reference import reference


def _choose(problem: UnpoolProblem, device: Device) -> Instance:
    return Scatter() if device.backend == "cpu" else Owners()


UNPOOL = Op(
    name="unpool",
    problem_type=UnpoolProblem,
    dialect=Dialect(Path(__file__).parent / "configs"),
    describe=describe,
    reference=reference,
    variants=(Owners, Scatter),
    heuristic=_choose,
    read_workload=read_workload,
    in_c=UNPOOL_IN_C,
)
