"""The kernel of the `cells` variant. A lane holds a vector of values, and writes their whole cells."""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import as_constexpr, divide, stack
from tilewright.ops.pool.gpu.arguments import LaneDividers
from tilewright.ops.pool.gpu.windows import offset
from tilewright.ops.pool.strides import Strides


@triton.jit
def clear_flag(strays: tl.tensor) -> None:
    tl.store(strays, 0)


@triton.jit
def unpool_cells(
    values: tl.tensor,
    indices: tl.tensor,
    result: tl.tensor,
    strays: tl.tensor,
    value_strides: Strides,
    index_strides: Strides,
    result_strides: Strides,
    batch: tl.tensor,
    outs: tl.tuple,
    sizes: tl.tuple,
    dividers: LaneDividers,
    CELL: tl.constexpr,
) -> None:
    """Cells past the last value fill the result's rim with zeros. Strides and widths count vectors."""
    VECTOR: tl.constexpr = CELL.vector
    lane = tl.program_id(0).to(batch.dtype) * CELL.threads + tl.arange(0, CELL.threads)[:, None]
    in_vector = tl.arange(0, VECTOR)[None, :]
    rest, member = divide(lane, dividers.group)
    rest, ow = divide(rest, dividers.w)
    rest, oh = divide(rest, dividers.h)
    rest, od = divide(rest, dividers.d)
    n, plane = divide(rest, dividers.planes)
    c = member + plane  # one of the two is always 0
    exists = (n < batch) & (od < outs[0]) & (oh < outs[1]) & (ow < outs[2])
    value = tl.load(values + offset(n, c, od, oh, ow, value_strides) * VECTOR + in_vector, exists, 0)
    index = tl.load(indices + offset(n, c, od, oh, ow, index_strides) * VECTOR + in_vector, exists, 0)

    width = sizes[2] * (VECTOR * CELL.width if CELL.interleaves else 1)
    is_stray = exists & (index >= 0) & (index < sizes[0] * sizes[1] * width)
    column = (ow * VECTOR + in_vector if CELL.interleaves else ow) * CELL.width
    in_row = tl.where(is_stray, index.to(batch.dtype), -1) - column
    for z in tl.static_range(as_constexpr(CELL.depth)):
        for r in tl.static_range(as_constexpr(CELL.height)):
            d, h = od * CELL.depth + z, oh * CELL.height + r
            row = ()
            for q in tl.static_range(as_constexpr(CELL.width)):
                is_named = in_row == (d * sizes[1] + h) * width + q
                is_stray &= ~is_named
                row = row + (tl.where(is_named, value, tl.zeros_like(value)),)
            ok = (n < batch) & (d < sizes[0]) & (h < sizes[1])
            if CELL.interleaves:
                first = offset(n, c, d, h, ow, result_strides) * (VECTOR * CELL.width)
                tl.store(result + first + tl.arange(0, VECTOR * CELL.width)[None, :], stack(row), ok)
            else:
                for q in tl.static_range(as_constexpr(CELL.width)):
                    first = offset(n, c, d, h, column + q, result_strides) * VECTOR
                    tl.store(result + first + in_vector, row[q], ok & (column + q < width))
    tl.store(strays + tl.zeros_like(lane), 1, tl.max(is_stray.to(tl.int32), 1, keep_dims=True) != 0)
