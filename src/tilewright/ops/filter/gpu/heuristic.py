"""The GPU instance for a plain call of a filter."""

from __future__ import annotations

from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.views import VECTOR_BYTES
from tilewright.ops.filter.gpu.footprint import Footprint
from tilewright.ops.filter.gpu.separable import Separable
from tilewright.ops.filter.problem import FilterProblem

VARIANTS = (Separable, Footprint)

_SHORT_WINDOW = 5


def choose(problem: FilterProblem, device: Device) -> Instance:
    """A patch is one vector wide. It is taller for a long window, whose halo then counts for less."""
    if problem.mask is not None:
        return Footprint()
    columns = VECTOR_BYTES // problem.input.dtype.itemsize
    if max(problem.sizes, default=1) <= _SHORT_WINDOW:
        return Separable(rows=4, columns=columns)
    return Separable(rows=8, columns=min(columns, 8))
