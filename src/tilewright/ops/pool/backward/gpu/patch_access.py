"""Triton helpers that find a lane's patch, and load and store its rows. PATCH is a `GradientPatchShape`."""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import encode, load, mean
from tilewright.backends.gpu.lanes import as_constexpr, divide, stack, unstack
from tilewright.ops.pool.gpu.arguments import LaneDividers, PoolParams
from tilewright.ops.pool.gpu.windows import locate, offset, within
from tilewright.ops.pool.strides import Strides


@triton.jit
def lane_coordinates(
    params: PoolParams, dividers: LaneDividers, REDUCER: tl.constexpr, PATCH: tl.constexpr
) -> tl.tuple:
    """For each lane: whether it has work, its image, its vector, that vector's channels, and its patch."""
    program = tl.program_id(0).to(params.batch.dtype)
    thread = tl.arange(0, PATCH.threads)[:, None]
    if PATCH.along_width:
        planes, d, h, w = locate(program * PATCH.threads + thread, dividers, REDUCER)
        n, c = divide(planes, dividers.planes)
        ok = n < params.batch
        channel = c
    else:
        block, chunk = divide(program, dividers.chunks)
        patch, member = divide(block * PATCH.threads + thread, dividers.group)
        n, d, h, w = locate(patch, dividers, REDUCER)
        c = chunk * dividers.group.value + member
        ok = (n < params.batch) & (c * PATCH.vector < params.channels)
        channel = c * PATCH.vector + tl.arange(0, PATCH.vector)[None, :]
    return ok, n, c, channel, d, h, w


@triton.jit
def corner_of(
    pointer: tl.tensor,
    coords: tl.tuple,
    column: tl.tensor,
    strides: Strides,
    VECTOR: tl.constexpr,
    PATCH: tl.constexpr,
) -> tl.tensor:
    """The pointers to a patch's first vector in one array."""
    n, c, d, h = coords
    if PATCH.along_width:
        corner = pointer + (offset(n, c, d, h, 0, strides) * VECTOR + column)
    else:
        corner = pointer + offset(n, c, d, h, column, strides) * VECTOR + tl.arange(0, VECTOR)[None, :]
    return corner


@triton.jit
def _load(
    pointers: tl.tensor,
    mask: tl.tensor,
    REDUCER: tl.constexpr,
    INDEX_TYPE: tl.constexpr,
    MISSING: tl.constexpr,
) -> tl.tensor:
    """Load gradients, or indices if there is an INDEX_TYPE to convert them to."""
    if INDEX_TYPE is None:
        loaded = load(pointers, mask, 0, as_constexpr(REDUCER.codec))
    else:
        whole = tl.load(pointers, mask, MISSING)
        loaded = whole.to(INDEX_TYPE)
        if whole.dtype.primitive_bitwidth > loaded.dtype.primitive_bitwidth:
            loaded = tl.where(loaded == whole, loaded, -1)  # its low bits alone might name a tap
    return loaded


@triton.jit
def load_row(
    row: tl.tensor,
    step: tl.tensor,
    ok: tl.tensor,
    ow: tl.tensor,
    out: tl.tensor,
    REDUCER: tl.constexpr,
    PATCH: tl.constexpr,
    INDEX_TYPE: tl.constexpr,
    MISSING: tl.constexpr = 0,
) -> tl.tuple:
    """The gradient of each window in a row, or its index if there is an INDEX_TYPE.

    A window past the edge has the gradient 0, and the index MISSING.
    """
    windows = ()
    if PATCH.along_width:
        LOADS: tl.constexpr = PATCH.row_loads
        vectors = ()
        for i in tl.static_range(len(LOADS.offsets)):
            pointers = row + LOADS.offsets[i] + tl.arange(0, LOADS.widths[i])[None, :]
            loaded = _load(pointers, ok & within(ow + LOADS.offsets[i], out), REDUCER, INDEX_TYPE, MISSING)
            vectors = vectors + (unstack(loaded, LOADS.widths[i]),)
        for i in tl.static_range(len(LOADS.loads)):
            windows = windows + (vectors[LOADS.loads[i]][LOADS.elements[i]],)
    else:
        for i in tl.static_range(len(PATCH.w.offsets)):
            pointers = row + step * (PATCH.w.offsets[i] * PATCH.vector)
            windows = windows + (
                _load(pointers, ok & within(ow + PATCH.w.offsets[i], out), REDUCER, INDEX_TYPE, MISSING),
            )
    return windows


@triton.jit
def store_row(
    row: tl.tensor,
    step: tl.tensor,
    ok: tl.tensor,
    w0: tl.tensor,
    sums: tl.tuple,
    params: PoolParams,
    REDUCER: tl.constexpr,
    PATCH: tl.constexpr,
) -> None:
    """Store a row of the patch, whose first column is w0."""
    VECTOR: tl.constexpr = PATCH.vector
    for q in tl.static_range(0, as_constexpr(PATCH.w.elements), VECTOR if PATCH.along_width else 1):
        if PATCH.along_width:
            total = stack(sums[q : q + VECTOR])
            target = row + q + tl.arange(0, VECTOR)[None, :]
        else:
            total = sums[q]
            target = row + step * (q * VECTOR)
        if params.divisor != 0:
            total = mean(total, tl.full((), params.divisor, tl.int64), as_constexpr(REDUCER.codec))
        tl.store(target, encode(total, as_constexpr(REDUCER.codec)), ok & (w0 + q < params.w.size))
