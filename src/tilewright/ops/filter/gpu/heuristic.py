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
_VERY_LONG_WINDOW = 64  # and from here on, one of 32
_MAX_FUSED_HALO = 8  # past this, a second pass costs less than filtering each row many times
_MAX_FUSED_HALO_OF_BYTE_SUMS = 32  # their workspace is wider than the input


def _patch(itemsize: int, longest: int) -> tuple[int, int]:
    """A patch is one vector wide. It is taller for a long window, whose halo then counts for less."""
    vector = VECTOR_BYTES // itemsize
    if longest <= _SHORT_WINDOW:
        return 4, vector
    if itemsize < 4:
        return 8, min(vector, 8)
    if longest < _LONG_WINDOW:
        return (4 if longest <= _MAX_FUSED_HALO + 1 else 8), 2 * vector  # fewer lanes load each halo
    return (16, vector) if longest < _VERY_LONG_WINDOW else (32, vector // 2)


def choose(problem: FilterProblem, device: Device) -> Instance:
    longest = max(problem.sizes, default=1)
    if problem.mask is not None:  # a run that is shorter than a lane's rows is read tap by tap
        return Footprint(rows=8 if longest >= _LONG_WINDOW else 4)
    itemsize = problem.input.dtype.itemsize
    sums_bytes = itemsize == 1 and problem.op == "mean"
    is_narrow = sums_bytes or longest >= _VERY_LONG_WINDOW
    return Separable(
        *_patch(itemsize, longest),
        line=min(2 * VECTOR_BYTES // itemsize, 16 if is_narrow else 32),
        fused=_MAX_FUSED_HALO_OF_BYTE_SUMS if sums_bytes else _MAX_FUSED_HALO,
        warps=2 if longest > MAX_UNROLLED_HALO else 4,  # a scan across fewer warps has fewer steps
    )
