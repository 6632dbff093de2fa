"""The kernels of the `global` variant. Lanes follow the input's memory order."""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import type_named
from tilewright.backends.gpu.lanes import divide, lane_grid, reshape_each
from tilewright.ops.pool.gpu.arguments import PoolParams
from tilewright.ops.pool.gpu.outputs import (
    advance,
    result_pointers,
    store,
)
from tilewright.ops.pool.gpu.partials import (
    empty_part,
    finish,
    load_part,
    merge,
    merge_along,
)
from tilewright.ops.pool.gpu.whole import ImageCounts
from tilewright.ops.pool.strides import Strides


@triton.jit
def _finish_image(
    target: tl.tuple,
    part: tl.tuple,
    n: tl.tensor,
    c: tl.tensor,
    ok: tl.tensor,
    params: PoolParams,
    REDUCER: tl.constexpr,
) -> None:
    origin = tl.zeros_like(n)
    store(target, finish(part, (n, c, origin, origin, origin), params, REDUCER), ok)


@triton.jit
def pool_global(
    x: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    x_strides: Strides,
    out_strides: tl.tuple,
    params: PoolParams,
    counts: ImageCounts,
    REDUCER: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Reduce whole images, or with `TILE.partial` one split of each into the workspaces at y and indices."""
    VECTOR: tl.constexpr = TILE.vector
    block, split = divide(tl.program_id(0).to(params.batch.dtype), counts.splits)
    OUTPUTS: tl.constexpr = TILE.outputs
    TAPS: tl.constexpr = TILE.taps
    in_vector = tl.arange(0, VECTOR)[None, :]
    if TILE.by_channels:
        lane, output = lane_grid(TAPS, OUTPUTS)
    else:
        output, lane = lane_grid(OUTPUTS, TAPS)
    output += block * OUTPUTS
    n, c = divide(output, counts.channels)
    ok = output < counts.outputs
    image = x + (n * x_strides.n + c * x_strides.c) * VECTOR + in_vector

    part = empty_part(image + lane, REDUCER)
    end = tl.minimum(counts.taps, (split + 1) * counts.taps_per_split)
    for first in range(split * counts.taps_per_split, end, TILE.taps):
        at = first + lane
        taps = load_part(image + at * counts.tap_stride * VECTOR, ok & (at < end), REDUCER)
        if TILE.by_channels:
            number = at
        else:
            number = at * VECTOR + in_vector
        part = merge(part, taps, number.to(tl.int32), REDUCER, True)

    if TILE.by_channels:
        part = merge_along(reshape_each(part, TAPS, OUTPUTS), 0, REDUCER)
        output = block * OUTPUTS + tl.arange(0, OUTPUTS)[None, :, None]
    else:
        part = merge_along(merge_along(reshape_each(part, OUTPUTS, TAPS), 2, REDUCER), 1, REDUCER)
        output = block * OUTPUTS + tl.arange(0, OUTPUTS)[:, None, None]
    n, c = divide(output, counts.channels)
    ok = output < counts.outputs
    if TILE.by_channels:
        strided = result_pointers((y, indices), out_strides, (n, c, 0, 0, 0), in_vector[None], VECTOR)
        c = c * VECTOR + in_vector[None]
        output = output * VECTOR + in_vector[None]
    else:
        strided = result_pointers((y, indices), out_strides, (n, c, 0, 0, 0), 0, 1)
    if TILE.partial:
        store(advance(advance((y, indices), output), split * (params.batch * params.channels)), part, ok)
    elif TILE.strided:
        _finish_image(strided, part, n, c, ok, params, REDUCER)
    else:
        _finish_image(advance((y, indices), output), part, n, c, ok, params, REDUCER)


@triton.jit
def pool_global_merge(
    values: tl.tensor,
    taps: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    out_strides: tl.tuple,
    params: PoolParams,
    counts: ImageCounts,
    REDUCER: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Merge the splits' partial results, always in the same order, and finish them."""
    output = tl.program_id(0).to(params.batch.dtype) * TILE.outputs + tl.arange(0, TILE.outputs)[None, :]
    lane = tl.arange(0, TILE.taps)[:, None]
    ok = output < counts.outputs
    part = empty_part(output + lane, REDUCER)
    for first in range(0, counts.splits.value, TILE.taps):
        at = (first + lane) * counts.outputs + output
        mask = ok & (first + lane < counts.splits.value)
        split = (tl.load(values + at, mask, REDUCER.padding_value).to(type_named(REDUCER.codec.work)),)
        if len(part) > 1:
            split = split + (tl.load(taps + at, mask, 0),)
        part = merge(part, split, tl.zeros((), tl.int32), REDUCER, True)
    n, c = divide(output, counts.channels)
    part = merge_along(part, 0, REDUCER)
    if out_strides is None:
        target = advance((y, indices), output)
    else:
        target = result_pointers((y, indices), out_strides, (n, c, 0, 0, 0), 0, 1)
    _finish_image(target, part, n, c, ok, params, REDUCER)
