"""The GPU instance for a plain unpooling."""

from __future__ import annotations

from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.ops.pool.unpool.gpu.cells import Cells
from tilewright.ops.pool.unpool.gpu.owners import Owners
from tilewright.ops.pool.unpool.problem import UnpoolProblem

VARIANTS = (Cells, Owners)

_MIN_CELLS_BYTES = 1 << 20  # below this, two more launches cost more than the owners' passes


def choose(problem: UnpoolProblem, device: Device) -> Instance:
    is_large = problem.output.nbytes >= _MIN_CELLS_BYTES
    return Cells() if is_large and Cells().supports(problem, device) else Owners()
