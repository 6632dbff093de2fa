"""The kernel of the `global` variant."""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import encode, load, mean
from tilewright.backends.gpu.lanes import as_constexpr, divide
from tilewright.core.program import Divider
from tilewright.ops.pool.gpu.arguments import Strides


@triton.jit
def _gradient(
    sources: tl.tuple,
    strides: tl.tuple,
    n: tl.tensor,
    c: tl.tensor,
    pixel: tl.tensor,
    ok: tl.tensor,
    divisor: tl.tensor,
    RULE: tl.constexpr,
    LOADED: tl.constexpr,
) -> tl.tensor:
    across = tl.arange(0, LOADED)[None, :]
    value = load(
        sources[0] + (n * strides[0].n + c * strides[0].c) * LOADED + across, ok, 0, as_constexpr(RULE.codec)
    )
    if RULE.adds:
        value = mean(value, divisor, as_constexpr(RULE.codec))
    else:
        key = tl.load(sources[1] + (n * strides[1].n + c * strides[1].c) * LOADED + across, ok, 0)
        value = tl.where(key == pixel, value, 0.0)
    return value


@triton.jit
def pool_backward_global(
    dy: tl.tensor,
    indices: tl.tensor,
    dx: tl.tensor,
    dy_strides: Strides,
    index_strides: Strides,
    batch: tl.tensor,
    channels: Divider,
    pixels: Divider,
    divisor: tl.tensor,
    RULE: tl.constexpr,
    THREADS: tl.constexpr,
    VECTOR: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
) -> None:
    lane = tl.program_id(0).to(batch.dtype) * THREADS + tl.arange(0, THREADS)[:, None]
    across = tl.arange(0, VECTOR)[None, :]
    sources, strides = (dy, indices), (dy_strides, index_strides)
    if CHANNELS_LAST:
        rest, c = divide(lane, channels)
        n, pixel = divide(rest, pixels)
        value = _gradient(sources, strides, n, c, pixel, n < batch, divisor, RULE, VECTOR)
    else:
        plane, pixel = divide(lane * VECTOR, pixels)
        n, c = divide(plane, channels)
        next_n, next_c = divide(plane + 1, channels)
        pixel += across
        beyond = pixel - pixels.value
        value = tl.where(
            beyond < 0,
            _gradient(sources, strides, n, c, pixel, n < batch, divisor, RULE, 1),
            _gradient(sources, strides, next_n, next_c, beyond, next_n < batch, divisor, RULE, 1),
        )
    tl.store(dx + lane * VECTOR + across, encode(value, as_constexpr(RULE.codec)), n < batch)
