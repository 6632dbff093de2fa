"""The kernel of the `thin` variant. A lane loads PLANES vectors and stores as many."""

import triton
import triton.language as tl

from tilewright.backends.gpu.lanes import offset_of, stack, unstack


@triton.jit
def transpose_thin(
    x: tl.tensor,
    y: tl.tensor,
    planar: tl.tuple,
    interleaved: tl.tuple,
    plane_step: tl.tensor,
    count: tl.tensor,
    LANES: tl.constexpr,
    VECTOR: tl.constexpr,
    PLANES: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    lane = tl.program_id(0).to(count.dtype) * LANES + tl.arange(0, LANES)[:, None]
    in_vector = tl.arange(0, VECTOR)[None, :]
    if SPLITS:
        source, source_step = offset_of(lane, interleaved), 1
        target, target_step = offset_of(lane, planar), plane_step
    else:
        source, source_step = offset_of(lane, planar), plane_step
        target, target_step = offset_of(lane, interleaved), 1
    words = ()
    for i in tl.static_range(PLANES):
        words = words + unstack(
            tl.load(x + (source + i * source_step) * VECTOR + in_vector, lane < count), VECTOR
        )
    for i in tl.static_range(PLANES):
        vector = ()
        for j in tl.static_range(i * VECTOR, (i + 1) * VECTOR):
            if SPLITS:
                vector = vector + (words[(j % VECTOR) * PLANES + i],)
            else:
                vector = vector + (words[(j % PLANES) * VECTOR + j // PLANES],)
        tl.store(y + (target + i * target_step) * VECTOR + in_vector, stack(vector), lane < count)
