"""The kernel of the `direct` variant."""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import encode, load, type_named
from tilewright.backends.gpu.lanes import as_constexpr, divide
from tilewright.ops.pool.backward.gpu.candidates import candidate
from tilewright.ops.pool.gpu.arguments import LaneDividers, PoolParams
from tilewright.ops.pool.gpu.windows import locate, offset
from tilewright.ops.pool.strides import Strides


@triton.jit
def pool_backward_direct(
    dy: tl.tensor,
    indices: tl.tensor,
    dx: tl.tensor,
    dy_strides: Strides,
    index_strides: Strides,
    dx_strides: Strides,
    params: PoolParams,
    dividers: LaneDividers,
    candidates: tl.tuple,
    REDUCER: tl.constexpr,
    THREADS: tl.constexpr,
    VECTOR: tl.constexpr,
    REPEAT: tl.constexpr,
    DILATED: tl.constexpr,
) -> None:
    lane = tl.program_id(0).to(params.batch.dtype) * THREADS + tl.arange(0, THREADS)[:, None]
    in_vector = tl.arange(0, VECTOR)[None, :]
    pixel, member = divide(lane, dividers.group)
    planes, d, h, w = locate(pixel, dividers, REDUCER)
    n, plane = divide(planes, dividers.planes)
    c = member + plane  # one of the two is always 0
    ok = n < params.batch
    spacing = dividers.group.value * dividers.planes.value  # between a lane's vectors of channels
    WORK: tl.constexpr = type_named(REDUCER.codec.work)
    position = offset(n, c * VECTOR + in_vector, d, h, w, params.index_steps)

    totals = ()
    for _ in tl.static_range(REPEAT):
        totals = totals + (tl.zeros((THREADS, VECTOR), WORK),)
    for i in range(candidates[0]):
        od, tap_d, count_d, holds_d = candidate(d, i, params.d, REDUCER, DILATED)
        for j in range(candidates[1]):
            oh, tap_h, count_h, holds_h = candidate(h, j, params.h, REDUCER, DILATED)
            for k in range(candidates[2]):
                ow, tap_w, count_w, holds_w = candidate(w, k, params.w, REDUCER, DILATED)
                holds = ok & holds_d & holds_h & holds_w
                gradients = dy + offset(n, c, od, oh, ow, dy_strides) * VECTOR + in_vector
                index_pointers = indices + offset(n, c, od, oh, ow, index_strides) * VECTOR + in_vector
                count = tl.maximum(count_d * count_h * count_w, 1)
                weight = 1.0 / tl.where(params.divisor != 0, params.divisor, count).to(WORK)
                updated = ()
                for r in tl.static_range(REPEAT):
                    step = r * spacing
                    mask = holds & ((c + step) * VECTOR < params.channels)
                    gradient = load(
                        gradients + step * dy_strides.c * VECTOR, mask, 0, as_constexpr(REDUCER.codec)
                    )
                    if REDUCER.adds:
                        total = totals[r] + gradient * weight
                    else:
                        if REDUCER.index_kind == "tap":
                            wanted = (tap_d * params.h.window + tap_h) * params.w.window + tap_w
                        else:
                            wanted = position + step * VECTOR * params.index_steps.c
                        matches = tl.load(index_pointers + step * index_strides.c * VECTOR, mask, 0) == wanted
                        total = tl.where(matches, totals[r] + gradient, totals[r])
                    updated = updated + (total,)
                totals = updated

    target = dx + offset(n, c, d, h, w, dx_strides) * VECTOR + in_vector
    for r in tl.static_range(REPEAT):
        step = r * spacing
        mask = ok & ((c + step) * VECTOR < params.channels)
        tl.store(target + step * dx_strides.c * VECTOR, encode(totals[r], as_constexpr(REDUCER.codec)), mask)
