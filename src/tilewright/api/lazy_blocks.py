"""`block_reduce` of a Dask array. Chunks are cut at the blocks' borders, and each is reduced alone."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tilewright.api.block_runner import block_runner, memory_order
from tilewright.api.blocking import Blocking, ReadBlocking
from tilewright.api.lazy import require_known_chunks
from tilewright.backends.arrays import NUMPY
from tilewright.backends.cpu.host import host
from tilewright.core.dtypes import from_numpy_dtype
from tilewright.core.errors import ArgumentError, UnsupportedError
from tilewright.core.integers import ceil_div
from tilewright.core.operands import Operands
from tilewright.core.views import View
from tilewright.ops.pool import POOL
from tilewright.runtime.plan import best_instance

_ANY_CHUNK = {"walk": "pixels"}  # it adds in the same order as each walk that can refuse a chunk


def _aligned(chunks: Sequence[int], size: int) -> tuple[int, ...]:
    """The chunks of an axis, with each inner border moved down to a block's."""
    borders = sorted({0, sum(chunks), *(end - end % size for end in itertools.accumulate(chunks[:-1]))})
    return tuple(end - start for start, end in itertools.pairwise(borders)) or (0,)


def _instance_for_whole(blocking: Blocking) -> str | None:
    """What the whole array would run, if that matters: the order of a float sum decides its last bit."""
    if not (blocking.adds and blocking.result.is_float and (pooling := blocking.pooling)):
        return None
    problem = POOL.describe(Operands(x=View.dense(blocking.shape, blocking.source)), pooling)
    return best_instance(POOL, problem, host())[0].name


def _reduce_chunk(chunk: Any, blocking: Blocking, instance: str | None) -> Any:
    def run(config: Any) -> Any:
        return block_runner(chunk, lambda shape, _: blocking.over(shape), None, config)((chunk,), None)

    if not isinstance(chunk, np.ndarray) or memory_order(NUMPY.view(chunk)) != [*range(chunk.ndim)]:
        return run(None)  # the instance is that of a C-ordered array on the CPU
    try:
        return run(instance)
    except UnsupportedError:
        return run(_ANY_CHUNK)


def lazy_result(x: Any, read: ReadBlocking, out: Any) -> Any:
    if out is not None:
        raise ArgumentError(
            "x is a Dask array, whose result is lazy; leave out out, and call the result's store()"
        )
    require_known_chunks("x", x)
    blocking = read(x.shape, from_numpy_dtype(x.dtype))
    x = x[tuple(map(slice, blocking.shape))]
    x = x.rechunk(tuple(map(_aligned, x.chunks, blocking.block)))
    pairs = zip(x.chunks, blocking.block, strict=True)
    return x.map_blocks(
        partial(_reduce_chunk, blocking=blocking, instance=_instance_for_whole(blocking)),
        token="block_reduce",
        chunks=tuple(tuple(ceil_div(chunk, size) for chunk in chunks) for chunks, size in pairs),
        meta=x._meta.astype(blocking.result.numpy),
    )
