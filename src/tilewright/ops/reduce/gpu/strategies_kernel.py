"""The kernels of the threadwise, blockwise and split variants. Lanes follow the input's memory order."""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import load_stored
from tilewright.backends.gpu.lanes import (
    as_constexpr,
    divide,
    lane_grid,
    log2,
    offset_of,
    relayout,
    reshape_each,
)
from tilewright.ops.reduce.gpu.arguments import Epilogue
from tilewright.ops.reduce.gpu.epilogue import finish, finish_split
from tilewright.ops.reduce.gpu.parts import (
    add_loaded,
    as_total,
    elements_for_each,
    empty_part,
    merge,
    merge_along,
    reducer_at,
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
    REDUCTION: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """One step of the main loop: load `unroll` vectors in each lane, and merge them into `part`."""
    SOURCE: tl.constexpr = as_constexpr(reducer_at(REDUCTION, 0).source)
    loaded = ()
    positions = ()
    remaining = tl.where(mask, end - first, 0)
    pointers = rows + offset_of(first, terms) * TILE.vector
    for i in tl.static_range(as_constexpr(TILE.unroll)):
        at = first + i * TILE.terms
        valid = i * TILE.terms < remaining
        if i > 0 and len(terms) == 1:  # evenly spaced
            pointers += TILE.terms * terms[0].step * TILE.vector
        elif i > 0:
            pointers = rows + offset_of(at, terms) * TILE.vector
        raw = load_stored(pointers, valid, REDUCTION.fill, SOURCE)
        loaded = loaded + (elements_for_each(raw, valid, REDUCTION),)
        positions = positions + (at,)
    return add_loaded(part, loaded, positions, REDUCTION, TILE)


@triton.jit
def _only_step(
    rows: tl.tensor,
    mask: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    terms: tl.tuple,
    REDUCTION: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """The partial result of one step."""
    empty = empty_part(first if TILE.reduces_vectors else rows + first, REDUCTION)
    return as_total(_step(empty, rows, mask, first, end, terms, REDUCTION, TILE), REDUCTION)


@triton.jit
def _reduce_vectors(
    rows: tl.tensor,
    mask: tl.tensor,
    count: tl.tensor,
    lane: tl.tensor,
    split: tl.tensor,
    terms: tl.tuple,
    extents: Extents,
    REDUCTION: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """The main loop, over one split of the `count` vectors that start at `rows`."""
    STEP: tl.constexpr = TILE.terms * TILE.unroll
    begin = split * extents.terms_per_split
    stop = tl.minimum(begin + extents.terms_per_split, extents.terms)
    end = tl.minimum(stop, count) if TILE.peels else stop
    like = lane if TILE.reduces_vectors else rows + lane  # the shape of the lanes' partial results
    total = empty_part(like, REDUCTION)
    if not TILE.loops:
        total = _only_step(rows, mask, begin + lane, end, terms, REDUCTION, TILE)
    elif not REDUCTION.rounds:  # blocks would only cost registers
        for first in range(begin, stop, STEP):
            total = _step(total, rows, mask, first + lane, end, terms, REDUCTION, TILE)
    else:
        for start in range(begin, stop, extents.terms_per_block):
            block = empty_part(like, REDUCTION, IS_BLOCK=True)
            for first in range(start, tl.minimum(start + extents.terms_per_block, stop), STEP):
                block = _step(block, rows, mask, first + lane, end, terms, REDUCTION, TILE)
            total = merge(total, as_total(block, REDUCTION), REDUCTION)
    if TILE.ranks_vectors:
        total = _only_step(rows, mask, total[1], end, terms, REDUCTION, as_constexpr(TILE.one_vector))
    return total


@triton.jit
def reduce_own_terms(
    x: tl.tensor,
    output: tl.tensor,
    lane: tl.tensor,
    split: tl.tensor,
    maps: IndexMaps,
    extents: Extents,
    REDUCTION: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Each lane's partial result of its own terms of `output`, in one split."""
    VECTOR: tl.constexpr = TILE.vector
    mask = output < extents.outputs
    start = offset_of(output, maps.source)
    across = tl.arange(0, VECTOR)[None, :]
    if TILE.peels:
        ONE_TERM: tl.constexpr = as_constexpr(TILE.one_term)
        length = maps.terms[0].divider.value.to(start.dtype)
        head = -start & (VECTOR - 1)
        count = (length - head) // VECTOR
        is_first, is_last = mask & (split == 0), mask & (split == extents.splits - 1)
        before = _only_step(x + start, is_first, lane, head, maps.terms, REDUCTION, ONE_TERM)
        tail = head + count * VECTOR + lane
        after = _only_step(x + start, is_last, tail, length, maps.terms, REDUCTION, ONE_TERM)
        rows = x + ((start + head) >> log2(VECTOR)) * VECTOR + across
        total = _reduce_vectors(rows, mask, count, lane, split, maps.terms, extents, REDUCTION, TILE)
        total = merge_along(total, 1, REDUCTION)
        if REDUCTION.indexed:
            total = total[0], total[1] + head
        total = merge(merge(before, total, REDUCTION), after, REDUCTION)
    else:
        rows = x + start * VECTOR + across
        total = _reduce_vectors(rows, mask, extents.terms, lane, split, maps.terms, extents, REDUCTION, TILE)
    return total


@triton.jit
def reduce_tile(
    x: tl.tensor,
    parts: tl.tuple,
    epilogue: Epilogue,
    maps: IndexMaps,
    extents: Extents,
    REDUCTION: tl.constexpr,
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
    total = reduce_own_terms(x, output, lane, split, maps, extents, REDUCTION, TILE)

    # Merge the lanes that share an output. `number` is the output's flat index, and `at` its offset.
    across = tl.arange(0, VECTOR)[None, None, :]
    if TILE.by_columns:
        if TILE.relayouts:
            total = relayout(total)
        total = merge_along(reshape_each(total, TERMS, OUTPUTS), 0, REDUCTION)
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
        total = merge_along(merge_along(total, 2, REDUCTION), 1, REDUCTION)
        number = output
        size = extents.outputs
        at = offset_of(output, maps.target)
    mask = output < extents.outputs
    finish_split(total, at, mask, epilogue, parts, split * size + number, extents.splits, REDUCTION)


@triton.jit
def reduce_splits(
    parts: tl.tuple,
    epilogue: Epilogue,
    target: tl.tuple,
    outputs: tl.tensor,
    splits: tl.tensor,
    REDUCTION: tl.constexpr,
    OUTPUTS: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    """The second launch of `split`: merge the workspace's partial results, and run the epilogue."""
    output = tl.program_id(0).to(outputs.dtype) * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    lane = tl.arange(0, SPLITS)[:, None]
    empty = empty_part(output + lane, REDUCTION)
    total = empty
    for first in range(0, splits, SPLITS):
        valid = (output < outputs) & (first + lane < splits)
        part = ()
        for field in tl.static_range(len(parts)):
            stored = tl.load(parts[field] + (first + lane) * outputs + output, valid)
            part = part + (tl.where(valid, stored.to(empty[field].dtype), empty[field]),)
        total = merge(total, part, REDUCTION)
    finish(merge_along(total, 0, REDUCTION), offset_of(output, target), output < outputs, epilogue, REDUCTION)
