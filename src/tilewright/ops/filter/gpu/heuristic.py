"""The GPU instance for a plain call of a filter."""

from __future__ import annotations

from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.views import VECTOR_BYTES
from tilewright.ops.filter.gpu.footprint import Footprint
from tilewright.ops.filter.gpu.separable import MAX_UNROLLED_HALO, Separable
from tilewright.ops.filter.problem import FilterProblem

VARIANTS = (Separable, Footprint)

_SHORT_WINDOW = 5
_LONG_WINDOW = 15  # from here on, a patch of 16 rows pays for its registers
_MAX_FUSED_HALO_BYTES = 32  # past this, a second pass costs less than filtering each row many times


def _footprint(problem: FilterProblem) -> Instance:
    """A run that is shorter than a lane's rows is read tap by tap."""
    return Footprint(rows=8 if max(problem.sizes) >= _LONG_WINDOW else 4)


def choose(problem: FilterProblem, device: Device) -> Instance:
    """A patch is one vector wide. It is taller for a long window, whose halo then counts for less."""
    if problem.mask is not None:
        return _footprint(problem)
    itemsize = problem.input.dtype.itemsize
    longest = max(problem.sizes, default=1)
    columns = VECTOR_BYTES // itemsize
    knobs = {"line": 16 if itemsize == 1 or longest > MAX_UNROLLED_HALO // 2 else 8}
    knobs |= {"fused": _MAX_FUSED_HALO_BYTES // itemsize, "warps": 2 if longest > MAX_UNROLLED_HALO else 4}
    if longest <= _SHORT_WINDOW:
        return Separable(rows=4 if itemsize < 4 else 8, columns=columns, **knobs)
    return Separable(
        rows=16 if longest >= _LONG_WINDOW and itemsize > 2 else 8, columns=min(columns, 8), **knobs
    )
