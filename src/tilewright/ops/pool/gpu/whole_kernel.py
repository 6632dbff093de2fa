"""The kernels of the `global` variant. Lanes follow the input's memory order."""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import type_named
from tilewright.backends.gpu.lanes import divide, lane_grid, reshape_each
from tilewright.ops.pool.gpu.arguments import Frame, Strides
from tilewright.ops.pool.gpu.whole import Planes
from tilewright.ops.pool.gpu.windows import (
    advance,
    empty_part,
    finish,
    load_part,
    merge,
    merge_along,
    result_pointers,
    store,
)


@triton.jit
def _finish_image(
    target: tl.tuple,
    part: tl.tuple,
    n: tl.tensor,
    c: tl.tensor,
    ok: tl.tensor,
    frame: Frame,
    RULE: tl.constexpr,
) -> None:
    origin = tl.zeros_like(n)
    store(target, finish(part, (n, c, origin, origin, origin), frame, RULE), ok)


@triton.jit
def pool_global(
    x: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    x_strides: Strides,
    out_strides: tl.tuple,
    frame: Frame,
    planes: Planes,
    RULE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    VECTOR: tl.constexpr = TILE.vector
    block, split = divide(tl.program_id(0).to(frame.batch.dtype), planes.splits)
    OUTPUTS: tl.constexpr = TILE.outputs
    TAPS: tl.constexpr = TILE.taps
    across = tl.arange(0, VECTOR)[None, :]
    if TILE.across_channels:
        lane, output = lane_grid(TAPS, OUTPUTS)
    else:
        output, lane = lane_grid(OUTPUTS, TAPS)
    output += block * OUTPUTS
    n, c = divide(output, planes.channels)
    ok = output < planes.outputs
    image = x + (n * x_strides.n + c * x_strides.c) * VECTOR + across

    part = empty_part(image + lane, RULE)
    end = tl.minimum(planes.taps, (split + 1) * planes.taps_per_split)
    for first in range(split * planes.taps_per_split, end, TILE.taps):
        at = first + lane
        taps = load_part(image + at * planes.tap_stride * VECTOR, ok & (at < end), RULE)
        if TILE.across_channels:
            number = at
        else:
            number = at * VECTOR + across
        part = merge(part, taps, number.to(tl.int32), RULE, True)

    if TILE.across_channels:
        part = merge_along(reshape_each(part, TAPS, OUTPUTS), 0, RULE)
        output = block * OUTPUTS + tl.arange(0, OUTPUTS)[None, :, None]
    else:
        part = merge_along(merge_along(reshape_each(part, OUTPUTS, TAPS), 2, RULE), 1, RULE)
        output = block * OUTPUTS + tl.arange(0, OUTPUTS)[:, None, None]
    n, c = divide(output, planes.channels)
    ok = output < planes.outputs
    if TILE.across_channels:
        strided = result_pointers((y, indices), out_strides, (n, c, 0, 0, 0), across[None], VECTOR)
        c, output = c * VECTOR + across[None], output * VECTOR + across[None]
    else:
        strided = result_pointers((y, indices), out_strides, (n, c, 0, 0, 0), 0, 1)
    if TILE.partial:
        store(advance(advance((y, indices), output), split * (frame.batch * frame.channels)), part, ok)
    elif TILE.strided:
        _finish_image(strided, part, n, c, ok, frame, RULE)
    else:
        _finish_image(advance((y, indices), output), part, n, c, ok, frame, RULE)


@triton.jit
def pool_global_merge(
    values: tl.tensor,
    taps: tl.tensor,
    y: tl.tensor,
    indices: tl.tensor,
    out_strides: tl.tuple,
    frame: Frame,
    planes: Planes,
    RULE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Merge the splits' results, always in the same order."""
    output = tl.program_id(0).to(frame.batch.dtype) * TILE.outputs + tl.arange(0, TILE.outputs)[None, :]
    lane = tl.arange(0, TILE.taps)[:, None]
    ok = output < planes.outputs
    part = empty_part(output + lane, RULE)
    for first in range(0, planes.splits.value, TILE.taps):
        at = (first + lane) * planes.outputs + output
        mask = ok & (first + lane < planes.splits.value)
        split = (tl.load(values + at, mask, RULE.missing).to(type_named(RULE.codec.work)),)
        if len(part) > 1:
            split = split + (tl.load(taps + at, mask, 0),)
        part = merge(part, split, tl.zeros((), tl.int32), RULE, True)
    n, c = divide(output, planes.channels)
    part = merge_along(part, 0, RULE)
    if out_strides is None:
        target = advance((y, indices), output)
    else:
        target = result_pointers((y, indices), out_strides, (n, c, 0, 0, 0), 0, 1)
    _finish_image(target, part, n, c, ok, frame, RULE)
