"""Triton helpers for maxima and minima under a `GpuRanking`. Triton's own ignore our NaN and tie rules."""

import triton
import triton.language as tl


@triton.jit
def _exceeds(a: tl.tensor, b: tl.tensor, RANKING: tl.constexpr) -> tl.tensor:
    if RANKING.op == "max":
        result = a > b
    else:
        result = a < b
    return result


@triton.jit
def overtakes(later: tl.tensor, earlier: tl.tensor, RANKING: tl.constexpr) -> tl.tensor:
    """Whether an element beats one that comes before it."""
    if not later.dtype.is_floating():
        wins = _exceeds(later, earlier, RANKING)
    elif RANKING.nan == "last":
        wins = _exceeds(later, earlier, RANKING) | (later != later)
    else:
        # Any comparison with a NaN is false. Relying on that takes two instructions instead of three.
        if RANKING.op == "max":
            holds = earlier >= later
        else:
            holds = earlier <= later
        number = earlier if RANKING.nan == "first" else later
        wins = ~holds & (number == number)
    return wins


@triton.jit
def best_value(a: tl.tensor, b: tl.tensor, RANKING: tl.constexpr) -> tl.tensor:
    """The winner of two values, without its position."""
    NANS: tl.constexpr = tl.PropagateNan.NONE if RANKING.nan == "skip" else tl.PropagateNan.ALL
    if RANKING.instruction != "" and a.numel + b.numel > 2:  # the PTX needs two elements
        result = tl.inline_asm_elementwise(RANKING.instruction, "=r,r,r", [a, b], a.dtype, True, 2)
    elif a.dtype.is_fp32() and RANKING.codec.sm >= 80:
        if RANKING.op == "max":
            result = tl.maximum(a, b, NANS)
        else:
            result = tl.minimum(a, b, NANS)
    else:
        result = tl.where(overtakes(b, a, RANKING), b, a)
    return result


@triton.jit
def best_in_order(earlier: tl.tuple, later: tl.tuple, RANKING: tl.constexpr) -> tl.tuple:
    """The winner of two (value, position) pairs, given which comes first."""
    wins = overtakes(later[0], earlier[0], RANKING)
    return tl.where(wins, later[0], earlier[0]), tl.where(wins, later[1], earlier[1])


@triton.jit
def best_in_pairs(earlier: tl.tuple, later: tl.tuple, shift: tl.tensor, RANKING: tl.constexpr) -> tl.tuple:
    """`best_in_order` for 16-bit values and positions, in less than half the instructions."""
    operands = [earlier[0], earlier[1], later[0], later[1], shift.to(tl.int16)]
    value, position = tl.inline_asm_elementwise(
        RANKING.paired_merge, "=&r,=r,r,r,r,r,r", operands, (later[0].dtype, tl.int16), True, 2
    )
    return value, position


@triton.jit
def best_in_any_order(a: tl.tuple, b: tl.tuple, RANKING: tl.constexpr) -> tl.tuple:
    """The winner of two (value, position) pairs, whose positions tell which comes first."""
    a_first = a[1] <= b[1]
    b_wins = (a_first & overtakes(b[0], a[0], RANKING)) | ~(a_first | overtakes(a[0], b[0], RANKING))
    return tl.where(b_wins, b[0], a[0]), tl.where(b_wins, b[1], a[1])


@triton.jit
def is_neutral(value: tl.tensor, RANKING: tl.constexpr) -> tl.tensor:
    """Whether a value equals `RANKING.neutral`, and so may come from a masked element."""
    if RANKING.nan == "skip" and value.dtype.is_floating():
        result = value != value
    else:
        result = value == tl.full(value.shape, RANKING.identity, value.dtype)
    return result


@triton.jit
def _extreme_along(
    values: tl.tensor, keep: tl.tensor, AXIS: tl.constexpr, RANKING: tl.constexpr
) -> tl.tensor:
    kept = tl.where(keep, values, tl.full(values.shape, RANKING.identity, values.dtype))
    if RANKING.op == "max":
        result = tl.max(kept, AXIS, keep_dims=True)
    else:
        result = tl.min(kept, AXIS, keep_dims=True)
    return result.to(values.dtype)


@triton.jit
def _max_with_nan(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, tl.PropagateNan.ALL)


@triton.jit
def _min_with_nan(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, tl.PropagateNan.ALL)


@triton.jit
def best_value_along(values: tl.tensor, AXIS: tl.constexpr, RANKING: tl.constexpr) -> tl.tensor:
    """The winner along an axis, which is kept with length 1."""
    if values.shape[AXIS] == 1:
        result = values
    elif values.dtype.is_int():
        result = _extreme_along(values, values == values, AXIS, RANKING)
    elif RANKING.codec.sm >= 80 and RANKING.nan != "skip" and not values.dtype.is_fp64():
        if RANKING.op == "max":
            result = tl.reduce(values.to(tl.float32), AXIS, _max_with_nan, keep_dims=True).to(values.dtype)
        else:
            result = tl.reduce(values.to(tl.float32), AXIS, _min_with_nan, keep_dims=True).to(values.dtype)
    else:
        is_number = values == values
        if RANKING.nan == "skip":
            has_number = tl.max(is_number.to(tl.int32), AXIS, keep_dims=True)
        else:
            has_number = tl.min(is_number.to(tl.int32), AXIS, keep_dims=True)
        result = _extreme_along(values, is_number, AXIS, RANKING)
        result = tl.where(has_number != 0, result, tl.full(result.shape, float("nan"), result.dtype))
    return result


@triton.jit
def best_along(
    values: tl.tensor, positions: tl.tensor, AXIS: tl.constexpr, RANKING: tl.constexpr
) -> tl.tuple:
    """The winning (value, position) along an axis, which is kept with length 1."""
    if values.shape[AXIS] == 1:
        value, position = values, positions
    else:
        MAX_POSITION: tl.constexpr = (1 << (positions.dtype.primitive_bitwidth - 1)) - 1
        value = best_value_along(values, AXIS, RANKING)
        ties = (values == value) | ((values != values) & (value != value))
        if RANKING.nan == "last":
            order = tl.where(values != values, -positions, positions)
        else:
            order = positions
        position = tl.abs(tl.min(tl.where(ties, order, MAX_POSITION), AXIS, keep_dims=True))
        if values.dtype.is_floating():  # -0.0 ties with 0.0, so take the sign from the winner
            own = _extreme_along(values, (positions == position) & (values == value), AXIS, RANKING)
            value = tl.where(value == value, own, value)
    return value, position
