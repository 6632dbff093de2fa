"""The kernel of the `direct` variant."""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import offset_of


@triton.jit
def transpose_direct(
    x: tl.tensor,
    y: tl.tensor,
    source: tl.tuple,
    target: tl.tuple,
    count: tl.tensor,
    LANES: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    number = tl.program_id(0).to(count.dtype) * LANES + tl.arange(0, LANES)[:, None]
    in_vector = tl.arange(0, VECTOR)[None, :]
    words = tl.load(x + offset_of(number, source) * VECTOR + in_vector, number < count)
    tl.store(y + offset_of(number, target) * VECTOR + in_vector, words, number < count)
