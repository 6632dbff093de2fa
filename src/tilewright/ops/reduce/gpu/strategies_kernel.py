"""The kernels of the threadwise, blockwise and split variants. Lanes follow the input's memory order."""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import load
from tilewright.backends.gpu.lanes import as_constexpr, divide, lane_grid, offset_of, relayout, reshape_each
from tilewright.ops.reduce.gpu.arguments import Epilogue
from tilewright.ops.reduce.gpu.parts import (
    add_anchored,
    as_part,
    as_total,
    best_of_vector,
    empty_part,
    finish,
    merge,
    merge_along,
)
from tilewright.ops.reduce.gpu.strategies import Extents, IndexMaps


@triton.jit
def _step(
    part: tl.tuple,
    rows: tl.tensor,
    mask: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    terms: tl.tuple,
    REDUCER: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """One step of the main loop: load `unroll` vectors in each lane, and merge them into `part`."""
    loaded = ()
    for i in tl.static_range(as_constexpr(TILE.unroll)):
        at = first + i * TILE.terms
        valid = mask & (at < end)
        values = load(
            rows + offset_of(at, terms) * TILE.vector, valid, REDUCER.neutral, as_constexpr(REDUCER.source)
        )
        if REDUCER.op == "logsumexp":
            values = tl.where(valid, values, float("-inf"))
        loaded = loaded + (values,)
    if REDUCER.anchored:
        part = add_anchored(part, loaded, 1 if TILE.reduces_vectors else None, REDUCER)
    else:
        for i in tl.static_range(as_constexpr(TILE.unroll)):
            if TILE.reduces_vectors:
                term = best_of_vector(loaded[i], first + i * TILE.terms, REDUCER)
            else:
                term = as_part(loaded[i], first + i * TILE.terms, REDUCER)
            if i == 0 and not TILE.loops:
                part = term  # this is the only step, so `part` is still empty
            else:
                part = merge(part, term, REDUCER)
    return part


@triton.jit
def reduce_tile(
    x: tl.tensor,
    parts: tl.tuple,
    epilogue: Epilogue,
    maps: IndexMaps,
    extents: Extents,
    REDUCER: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Reduce one split of the terms of one group of outputs."""
    VECTOR: tl.constexpr = TILE.vector
    split, group = divide(tl.program_id(0).to(extents.terms.dtype), extents.groups)
    OUTPUTS: tl.constexpr = TILE.outputs
    TERMS: tl.constexpr = TILE.terms
    if TILE.by_columns:
        lane, output = lane_grid(TERMS, OUTPUTS)
    else:
        output, lane = lane_grid(OUTPUTS, TERMS)
    lane = lane.to(group.dtype)
    output = group * OUTPUTS + output
    mask = output < extents.outputs
    rows = x + offset_of(output, maps.source) * VECTOR + tl.arange(0, VECTOR)[None, :]

    # Each lane reduces its own terms. `like` gives the shape of the lanes' partial results.
    begin = split * extents.terms_per_split
    end = tl.minimum(begin + extents.terms_per_split, extents.terms)
    STEP: tl.constexpr = TILE.terms * TILE.unroll
    if TILE.reduces_vectors:
        like = lane
    else:
        like = rows + lane
    total = empty_part(like, as_constexpr(REDUCER.total), REDUCER)
    if not TILE.loops:
        total = as_total(_step(total, rows, mask, begin + lane, end, maps.terms, REDUCER, TILE), REDUCER)
    elif REDUCER.is_ranking:  # min and max do not round, so blocks would only cost registers
        for first in range(begin, end, STEP):
            total = _step(total, rows, mask, first + lane, end, maps.terms, REDUCER, TILE)
    else:
        for start in range(begin, end, extents.terms_per_block):
            block = empty_part(like, as_constexpr(REDUCER.source.work), REDUCER)
            for first in range(start, tl.minimum(start + extents.terms_per_block, end), STEP):
                block = _step(block, rows, mask, first + lane, end, maps.terms, REDUCER, TILE)
            total = merge(total, as_total(block, REDUCER), REDUCER)

    # Merge the lanes that share an output. `number` is the output's flat index, and `at` its offset.
    across = tl.arange(0, VECTOR)[None, None, :]
    if TILE.by_columns:
        if TILE.relayouts:
            total = relayout(total)
        total = merge_along(reshape_each(total, TERMS, OUTPUTS), 0, REDUCER)
        output = group * OUTPUTS + tl.arange(0, OUTPUTS)[None, :, None]
        number = output * VECTOR + across
        size = extents.outputs * VECTOR
        if TILE.stores_vectors:
            at = offset_of(output, maps.target) * VECTOR + across
        else:
            at = offset_of(number, maps.target)
    else:
        total = reshape_each(total, OUTPUTS, TERMS)
        output = group * OUTPUTS + tl.arange(0, OUTPUTS)[:, None, None]
        total = merge_along(merge_along(total, 2, REDUCER), 1, REDUCER)
        number = output
        size = extents.outputs
        at = offset_of(output, maps.target)
    mask = output < extents.outputs
    if extents.splits == 1:
        finish(total, at, mask, epilogue, REDUCER)
    else:
        for field in tl.static_range(len(parts)):
            tl.store(
                parts[field] + split * size + number, total[field].to(parts[field].dtype.element_ty), mask
            )


@triton.jit
def reduce_splits(
    parts: tl.tuple,
    epilogue: Epilogue,
    target: tl.tuple,
    outputs: tl.tensor,
    splits: tl.tensor,
    REDUCER: tl.constexpr,
    OUTPUTS: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    """The second launch of `split`: merge the workspace's partial results, and run the epilogue."""
    output = tl.program_id(0).to(outputs.dtype) * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    lane = tl.arange(0, SPLITS)[:, None]
    empty = empty_part(output + lane, as_constexpr(REDUCER.total), REDUCER)
    total = empty
    for first in range(0, splits, SPLITS):
        valid = (output < outputs) & (first + lane < splits)
        part = ()
        for field in tl.static_range(len(parts)):
            stored = tl.load(parts[field] + (first + lane) * outputs + output, valid)
            part = part + (tl.where(valid, stored.to(empty[field].dtype), empty[field]),)
        total = merge(total, part, REDUCER)
    finish(merge_along(total, 0, REDUCER), offset_of(output, target), output < outputs, epilogue, REDUCER)
