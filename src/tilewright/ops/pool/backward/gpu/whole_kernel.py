"""The kernel of the `global` variant."""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import encode, load, mean
from tilewright.backends.gpu.lanes import as_constexpr, divide
from tilewright.core.program import Divider
from tilewright.ops.pool.strides import Strides


@triton.jit
def _gradient(
    sources: tl.tuple,
    strides: tl.tuple,
    n: tl.tensor,
    c: tl.tensor,
    pixel: tl.tensor,
    ok: tl.tensor,
    divisor: tl.tensor,
    REDUCER: tl.constexpr,
    LOADED: tl.constexpr,
) -> tl.tensor:
    """The gradient of one pixel of a plane. `sources` and `strides` are those of dy and the indices."""
    in_vector = tl.arange(0, LOADED)[None, :]
    value = load(
        sources[0] + (n * strides[0].n + c * strides[0].c) * LOADED + in_vector,
        ok,
        0,
        as_constexpr(REDUCER.codec),
    )
    if REDUCER.adds:
        value = mean(value, divisor, as_constexpr(REDUCER.codec))
    else:
        index = tl.load(sources[1] + (n * strides[1].n + c * strides[1].c) * LOADED + in_vector, ok, 0)
        value = tl.where(index == pixel, value, 0.0)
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
    REDUCER: tl.constexpr,
    THREADS: tl.constexpr,
    VECTOR: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
) -> None:
    lane = tl.program_id(0).to(batch.dtype) * THREADS + tl.arange(0, THREADS)[:, None]
    in_vector = tl.arange(0, VECTOR)[None, :]
    sources = (dy, indices)
    strides = (dy_strides, index_strides)
    if CHANNELS_LAST:
        rest, c = divide(lane, channels)
        n, pixel = divide(rest, pixels)
        value = _gradient(sources, strides, n, c, pixel, n < batch, divisor, REDUCER, VECTOR)
    else:
        # A vector may end in the next plane.
        plane, pixel = divide(lane * VECTOR, pixels)
        n, c = divide(plane, channels)
        next_n, next_c = divide(plane + 1, channels)
        pixel += in_vector
        beyond = pixel - pixels.value
        value = tl.where(
            beyond < 0,
            _gradient(sources, strides, n, c, pixel, n < batch, divisor, REDUCER, 1),
            _gradient(sources, strides, next_n, next_c, beyond, next_n < batch, divisor, REDUCER, 1),
        )
    tl.store(dx + lane * VECTOR + in_vector, encode(value, as_constexpr(REDUCER.codec)), n < batch)
