"""Triton helpers that run all of a reduction's reducers, each by the code of its kind.

Here a part is the fields of every reducer's partial result, in one flat tuple.
"""

from typing import Any

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import decode, type_named
from tilewright.backends.gpu.lanes import as_constexpr, unstack
from tilewright.backends.gpu.ranking import best_value_along


@triton.constexpr_function
def reducer_at(reduction: Any, number: int) -> Any:
    return reduction.reducers[number]


@triton.constexpr_function
def _reducer_count(reduction: Any) -> int:
    return len(reduction.reducers)


@triton.constexpr_function
def _is_neutral(value: float, reducer: Any) -> bool:
    return bool(value == reducer.neutral or (value != value and reducer.neutral != reducer.neutral))


@triton.jit
def own_fields(part: tl.tuple, REDUCER: tl.constexpr) -> tl.tuple:
    """One reducer's partial result."""
    fields = ()
    for i in tl.static_range(as_constexpr(REDUCER.fields)):
        fields = fields + (part[REDUCER.first_field + i],)
    return fields


@triton.jit
def _empty(like: tl.tensor, REDUCER: tl.constexpr, IS_BLOCK: tl.constexpr) -> tl.tuple:
    if REDUCER.adds_blocks:
        part = REDUCER.code.empty(like, REDUCER)
    else:
        WORK: tl.constexpr = type_named(REDUCER.source.work if IS_BLOCK else REDUCER.total)
        neutral = tl.full(like.shape, REDUCER.neutral, WORK)
        part = REDUCER.code.as_part(neutral, tl.zeros(like.shape, tl.int32), REDUCER)
    return part


@triton.jit
def empty_part(like: tl.tensor, REDUCTION: tl.constexpr, IS_BLOCK: tl.constexpr = False) -> tl.tuple:
    """Partial results of no elements, in the shape of `like`, and in the types of a total or of a block."""
    part = ()
    for r in tl.static_range(_reducer_count(REDUCTION)):
        part = part + _empty(like, reducer_at(REDUCTION, r), IS_BLOCK)
    return part


@triton.jit
def _elements(raw: tl.tensor, valid: tl.tensor, FILL: tl.constexpr, REDUCER: tl.constexpr) -> tl.tuple:
    """Decode elements, and replace the masked and the skipped ones by the neutral element.

    Returns them with a mask of the others. FILL is the value that masked elements have, or None for any.
    """
    values = decode(raw, as_constexpr(REDUCER.source))
    present = valid
    if REDUCER.skips_nan and not _is_neutral(float("nan"), REDUCER):
        present = values == values
        if FILL is None:  # otherwise masked elements are NaN too
            present = present & valid
    if not _is_neutral(FILL, REDUCER):
        values = tl.where(present, values, tl.full((), REDUCER.neutral, values.dtype))
    return values, present


@triton.jit
def elements_for_each(raw: tl.tensor, valid: tl.tensor, REDUCTION: tl.constexpr) -> tl.tuple:
    """For each reducer, the (values, mask) of one load. Its masked elements have the reduction's fill."""
    each = ()
    for r in tl.static_range(_reducer_count(REDUCTION)):
        each = each + (_elements(raw, valid, as_constexpr(REDUCTION.fill), reducer_at(REDUCTION, r)),)
    return each


@triton.jit
def _best_of_vector(values: tl.tensor, at: tl.tensor, REDUCER: tl.constexpr) -> tl.tuple:
    """The winning (value, position) of each lane's vector. `at` is the vector's number within its row."""
    elements = unstack(values, values.shape[1])
    zero = tl.zeros(at.shape, tl.int32)
    best = REDUCER.code.as_part(elements[0], zero, REDUCER)
    for i in tl.static_range(1, len(elements)):
        best = REDUCER.code.merge(best, REDUCER.code.as_part(elements[i], zero + i, REDUCER), REDUCER)
    return best[0], best[1] + at.to(best[1].dtype) * len(elements)


@triton.jit
def _rank_vector(values: tl.tensor, at: tl.tensor, REDUCER: tl.constexpr) -> tl.tuple:
    """The winning value of each lane's vector, with the vector's number for a position."""
    best = best_value_along(REDUCER.code.as_part(values, at, REDUCER)[0], 1, as_constexpr(REDUCER.ranking))
    return best, at.to(type_named(REDUCER.index_type))


@triton.jit
def _merge_along(part: tl.tuple, AXIS: tl.constexpr, REDUCER: tl.constexpr) -> tl.tuple:
    if part[0].shape[AXIS] == 1:
        merged = part
    else:
        merged = REDUCER.code.merge_along(part, AXIS, REDUCER)
    return merged


@triton.jit
def _add_blocks(
    part: tl.tuple,
    blocks: tl.tuple,
    present: tl.tuple,
    positions: tl.tuple,
    REDUCER: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    if REDUCER.adds_blocks:
        part = REDUCER.code.add(part, blocks, present, 1 if TILE.reduces_vectors else None, REDUCER)
    elif TILE.reduces_vectors and REDUCER.index_type == "":  # another reducer has asked for this shape
        step = REDUCER.code.as_part(blocks[0], positions[0], REDUCER)
        for i in tl.static_range(1, len(blocks)):
            step = REDUCER.code.merge(step, REDUCER.code.as_part(blocks[i], positions[i], REDUCER), REDUCER)
        part = REDUCER.code.merge(part, _merge_along(step, 1, REDUCER), REDUCER)
    else:
        for i in tl.static_range(len(blocks)):
            if TILE.ranks_vectors:
                term = _rank_vector(blocks[i], positions[i], REDUCER)
            elif TILE.reduces_vectors:
                term = _best_of_vector(blocks[i], positions[i], REDUCER)
            else:
                term = REDUCER.code.as_part(blocks[i], positions[i], REDUCER)
            if i == 0 and not TILE.loops:
                part = term  # this is the only step, so `part` is still empty
            else:
                part = REDUCER.code.merge(part, term, REDUCER)
    return part


@triton.jit
def add_loaded(
    part: tl.tuple, loaded: tl.tuple, positions: tl.tuple, REDUCTION: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """Add one step's loads to `part`. Each is what `elements_for_each` makes of a [lanes, vector] block."""
    added = ()
    for r in tl.static_range(_reducer_count(REDUCTION)):
        blocks = ()
        present = ()
        for i in tl.static_range(len(loaded)):
            blocks = blocks + (loaded[i][r][0],)
            present = present + (loaded[i][r][1],)
        own = own_fields(part, reducer_at(REDUCTION, r))
        added = added + _add_blocks(own, blocks, present, positions, reducer_at(REDUCTION, r), TILE)
    return added


@triton.jit
def _reduce_columns(
    raw: tl.tensor, valid: tl.tensor, position: tl.tensor, like: tl.tensor, REDUCER: tl.constexpr
) -> tl.tuple:
    values, present = _elements(raw, valid, None, REDUCER)
    if REDUCER.adds_blocks:
        part = REDUCER.code.add(REDUCER.code.empty(like, REDUCER), (values,), (present,), 0, REDUCER)
    else:
        part = _merge_along(REDUCER.code.as_part(values, position, REDUCER), 0, REDUCER)
    return part


@triton.jit
def reduce_columns(
    raw: tl.tensor, valid: tl.tensor, position: tl.tensor, like: tl.tensor, REDUCTION: tl.constexpr
) -> tl.tuple:
    """The partial result of each column of a block of stored elements, in the shape of `like`."""
    part = ()
    for r in tl.static_range(_reducer_count(REDUCTION)):
        part = part + _reduce_columns(raw, valid, position, like, reducer_at(REDUCTION, r))
    return part


@triton.jit
def _as_total(part: tl.tuple, REDUCER: tl.constexpr) -> tl.tuple:
    if REDUCER.fields == 1:
        result = (part[REDUCER.first_field].to(type_named(REDUCER.total)),)
    else:
        result = own_fields(part, REDUCER)
    return result


@triton.jit
def as_total(part: tl.tuple, REDUCTION: tl.constexpr) -> tl.tuple:
    """A block's partial result in the types of the total."""
    result = ()
    for r in tl.static_range(_reducer_count(REDUCTION)):
        result = result + _as_total(part, reducer_at(REDUCTION, r))
    return result


@triton.jit
def _merge(a: tl.tuple, b: tl.tuple, REDUCER: tl.constexpr) -> tl.tuple:
    return REDUCER.code.merge(own_fields(a, REDUCER), own_fields(b, REDUCER), REDUCER)


@triton.jit
def merge(a: tl.tuple, b: tl.tuple, REDUCTION: tl.constexpr) -> tl.tuple:
    """Merge two partial results. All of b's elements must come after all of a's."""
    merged = ()
    for r in tl.static_range(_reducer_count(REDUCTION)):
        merged = merged + _merge(a, b, reducer_at(REDUCTION, r))
    return merged


@triton.jit
def merge_along(part: tl.tuple, AXIS: tl.constexpr, REDUCTION: tl.constexpr) -> tl.tuple:
    """Merge partial results along an axis, which is kept with length 1."""
    merged = ()
    for r in tl.static_range(_reducer_count(REDUCTION)):
        own = own_fields(part, reducer_at(REDUCTION, r))
        merged = merged + _merge_along(own, AXIS, reducer_at(REDUCTION, r))
    return merged
