"""The sum of squared deviations from the mean (M2), for variances.

A part is (count, shift, sum of x - shift, sum of (x - shift)^2). The mean is shift + sum / count, and M2 is
squares - sum^2 / count. That holds for any shift, and does not cancel if the shift is near the mean. So
every step and every merge moves the shift to the mean. The sum keeps what the shift cannot hold, which
makes the mean more precise than one float.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import reciprocal_of_power_of_two, type_named

# If the first shift is an outlier, the first step's rounding errors grow with its number of elements.
_MAX_UNCENTRED_ELEMENTS = tl.constexpr(64)


@triton.jit
def _along(values: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    if AXIS is not None:
        values = tl.sum(values, AXIS, keep_dims=True)
    return values


@triton.jit
def _shifted(part: tl.tuple, shift: tl.tensor) -> tl.tuple:
    """The same elements, measured from another shift."""
    step = part[1] - shift
    deviations = part[2] + part[0] * step
    return part[0], shift, deviations, part[3] + step * (part[2] + deviations)


@triton.jit
def _rough_mean(count: tl.tensor, shift: tl.tensor, deviations: tl.tensor) -> tl.tensor:
    """A shift that is at least eight times nearer to the mean. It takes no division.

    For a count that is no power of two, this reciprocal is up to an eighth too large.
    """
    return shift + deviations * reciprocal_of_power_of_two(tl.maximum(count, 1.0))


@triton.jit
def _deviations(blocks: tl.tuple, weights: tl.tuple, shift: tl.tensor, AXIS: tl.constexpr) -> tl.tuple:
    """The sums of x - shift and of its square.

    A masked element and its weight are both 0, so one multiply-add subtracts the shift and masks.
    """
    deviations = blocks[0] - weights[0] * shift
    squares = deviations * deviations
    for i in tl.static_range(1, len(blocks)):
        deviation = blocks[i] - weights[i] * shift
        deviations += deviation
        squares += deviation * deviation
    return _along(deviations, AXIS), _along(squares, AXIS)


@triton.jit
def _some_element(
    blocks: tl.tuple, present: tl.tuple, AXIS: tl.constexpr, REDUCER: tl.constexpr
) -> tl.tensor:
    """One of the elements that are present, or 0 if none is. Masked elements are 0."""
    element = blocks[0]
    found = present[0]
    if REDUCER.skips_nan:  # otherwise the first block has an element if any block has
        for i in tl.static_range(1, len(blocks)):
            element = tl.where(present[i], blocks[i], element)
            found = found | present[i]
    if AXIS is not None and found.shape[AXIS] == 1:
        element = tl.max(element, AXIS, keep_dims=True)
    elif AXIS is not None:
        element = tl.max(tl.where(found, element, float("-inf")), AXIS, keep_dims=True)
        element = tl.where(element == float("-inf"), 0.0, element)
    return element


@triton.jit
def empty(like: tl.tensor, REDUCER: tl.constexpr) -> tl.tuple:
    zero = tl.zeros(like.shape, type_named(REDUCER.total))
    return zero, zero, zero, zero


@triton.jit
def add(
    part: tl.tuple, blocks: tl.tuple, present: tl.tuple, AXIS: tl.constexpr, REDUCER: tl.constexpr
) -> tl.tuple:
    added = present[0].to(part[0].dtype)
    weights = (added,)
    for i in tl.static_range(1, len(blocks)):
        weights = weights + (present[i].to(part[0].dtype),)
        added += weights[i]
    if AXIS is not None and added.shape[AXIS] == 1:  # one mask serves a whole vector
        count = part[0] + added * blocks[0].shape[AXIS]
    else:
        count = part[0] + _along(added, AXIS)
    shift = tl.where(part[0] == 0, _some_element(blocks, present, AXIS, REDUCER), part[1])
    part = (part[0], shift, part[2], part[3])
    if len(blocks) * blocks[0].numel // shift.numel > _MAX_UNCENTRED_ELEMENTS:
        deviations, _ = _deviations(blocks, weights, shift, AXIS)
        part = _shifted(part, _rough_mean(count, shift, part[2] + deviations))
    deviations, squares = _deviations(blocks, weights, part[1], AXIS)
    # Tie the count to the loads. Otherwise Triton computes it a second time in the layout that follows the
    # loop, which takes a quarter of the loop's instructions. It becomes NaN only where the result is NaN.
    count += 0.0 * deviations
    part = (count, part[1], part[2] + deviations, part[3] + squares)
    return _shifted(part, _rough_mean(count, part[1], part[2]))


@triton.jit
def merge(a: tl.tuple, b: tl.tuple, REDUCER: tl.constexpr) -> tl.tuple:
    count = a[0] + b[0]
    # Measuring from one part's shift keeps the mean of equal elements exact.
    base = tl.where(a[0] >= b[0], a[1], b[1])
    shift = base + (_shifted(a, base)[2] + _shifted(b, base)[2]) / tl.maximum(count, 1.0)
    a = _shifted(a, shift)
    b = _shifted(b, shift)
    return count, shift, a[2] + b[2], a[3] + b[3]


@triton.jit
def merge_along(part: tl.tuple, AXIS: tl.constexpr, REDUCER: tl.constexpr) -> tl.tuple:
    count = _along(part[0], AXIS)
    base = tl.max(tl.where(part[0] > 0, part[1], float("-inf")), AXIS, keep_dims=True)
    base = tl.where(count > 0, base, 0.0)
    shift = base + _along(_shifted(part, base)[2], AXIS) / tl.maximum(count, 1.0)
    part = _shifted(part, shift)
    return count, shift, _along(part[2], AXIS), _along(part[3], AXIS)


@triton.jit
def total(part: tl.tuple, REDUCER: tl.constexpr) -> tl.tensor:
    offset = part[2] / part[0]
    m2 = part[3] - part[2] * offset
    # Squares that overflow may leave any of NaN, inf and -inf. The offset is finite if the elements are.
    m2 = tl.where(tl.abs(m2) < float("inf"), tl.maximum(m2, 0.0), float("inf"))
    return tl.where(tl.abs(offset) < float("inf"), m2, float("nan"))
