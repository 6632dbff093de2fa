"""The kernels of the threadwise, blockwise and split variants. Lanes follow the input's memory order."""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import load
from tilewright.backends.gpu.lanes import as_constexpr, divide, lane_grid, offset_of, relayout, reshape_each
from tilewright.ops.reduce.gpu.arguments import Epilogue
from tilewright.ops.reduce.gpu.parts import (
    add_anchored,
    as_part,
    best_of_vector,
    empty_part,
    finish,
    merge,
    merge_along,
    widened,
)
from tilewright.ops.reduce.gpu.strategies import Extents, Walks


@triton.jit
def _step(
    part: tl.tuple,
    rows: tl.tensor,
    ok: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    terms: tl.tuple,
    RULE: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """Merge each lane's next terms into `part`, which is empty unless the tile loops."""
    loaded = ()
    for i in tl.static_range(as_constexpr(TILE.unroll)):
        at = first + i * TILE.terms
        real = ok & (at < end)
        values = load(
            rows + offset_of(at, terms) * TILE.vector, real, RULE.neutral, as_constexpr(RULE.source)
        )
        if RULE.op == "logsumexp":
            values = tl.where(real, values, float("-inf"))
        loaded = loaded + (values,)
    if RULE.anchored:
        part = add_anchored(part, loaded, 1 if TILE.folds else None, RULE)
    else:
        for i in tl.static_range(as_constexpr(TILE.unroll)):
            if TILE.folds:
                term = best_of_vector(loaded[i], first + i * TILE.terms, RULE)
            else:
                term = as_part(loaded[i], first + i * TILE.terms, RULE)
            if i == 0 and not TILE.loops:
                part = term
            else:
                part = merge(part, term, RULE)
    return part


@triton.jit
def reduce_tile(
    x: tl.tensor,
    parts: tl.tuple,
    epilogue: Epilogue,
    walks: Walks,
    extents: Extents,
    RULE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    VECTOR: tl.constexpr = TILE.vector
    split, group = divide(tl.program_id(0).to(extents.terms.dtype), extents.groups)
    OUTPUTS: tl.constexpr = TILE.outputs
    TERMS: tl.constexpr = TILE.terms
    if TILE.by_columns:
        lane, output = lane_grid(TERMS, OUTPUTS)
    else:
        output, lane = lane_grid(OUTPUTS, TERMS)
    lane, output = lane.to(group.dtype), group * OUTPUTS + output
    ok = output < extents.outputs
    rows = x + offset_of(output, walks.source) * VECTOR + tl.arange(0, VECTOR)[None, :]

    begin = split * extents.terms_per_split
    end = tl.minimum(begin + extents.terms_per_split, extents.terms)
    STEP: tl.constexpr = TILE.terms * TILE.unroll
    if TILE.folds:
        held = lane
    else:
        held = rows + lane
    total = empty_part(held, as_constexpr(RULE.total), RULE)
    if not TILE.loops:
        total = widened(_step(total, rows, ok, begin + lane, end, walks.terms, RULE, TILE), RULE)
    elif RULE.ranks:  # nothing rounds, so blocks would only cost registers
        for first in range(begin, end, STEP):
            total = _step(total, rows, ok, first + lane, end, walks.terms, RULE, TILE)
    else:
        for start in range(begin, end, extents.terms_per_block):
            block = empty_part(held, as_constexpr(RULE.source.work), RULE)
            for first in range(start, tl.minimum(start + extents.terms_per_block, end), STEP):
                block = _step(block, rows, ok, first + lane, end, walks.terms, RULE, TILE)
            total = merge(total, widened(block, RULE), RULE)

    across = tl.arange(0, VECTOR)[None, None, :]
    if TILE.by_columns:
        if TILE.relayouts:
            total = relayout(total)
        total = merge_along(reshape_each(total, TERMS, OUTPUTS), 0, RULE)
        output = group * OUTPUTS + tl.arange(0, OUTPUTS)[None, :, None]
        number, size = output * VECTOR + across, extents.outputs * VECTOR
        if TILE.stores_vectors:
            at = offset_of(output, walks.target) * VECTOR + across
        else:
            at = offset_of(number, walks.target)
    else:
        total, output = (
            reshape_each(total, OUTPUTS, TERMS),
            group * OUTPUTS + tl.arange(0, OUTPUTS)[:, None, None],
        )
        total = merge_along(merge_along(total, 2, RULE), 1, RULE)
        number, size, at = output, extents.outputs, offset_of(output, walks.target)
    ok = output < extents.outputs
    if extents.splits == 1:
        finish(total, at, ok, epilogue, RULE)
    else:
        for field in tl.static_range(len(parts)):
            tl.store(parts[field] + split * size + number, total[field].to(parts[field].dtype.element_ty), ok)


@triton.jit
def reduce_splits(
    parts: tl.tuple,
    epilogue: Epilogue,
    target: tl.tuple,
    outputs: tl.tensor,
    splits: tl.tensor,
    RULE: tl.constexpr,
    OUTPUTS: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    output = tl.program_id(0).to(outputs.dtype) * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    lane = tl.arange(0, SPLITS)[:, None]
    empty = empty_part(output + lane, as_constexpr(RULE.total), RULE)
    total = empty
    for first in range(0, splits, SPLITS):
        real = (output < outputs) & (first + lane < splits)
        part = ()
        for field in tl.static_range(len(parts)):
            stored = tl.load(parts[field] + (first + lane) * outputs + output, real)
            part = part + (tl.where(real, stored.to(empty[field].dtype), empty[field]),)
        total = merge(total, part, RULE)
    finish(merge_along(total, 0, RULE), offset_of(output, target), output < outputs, epilogue, RULE)
