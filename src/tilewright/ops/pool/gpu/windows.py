"""Triton helpers that every pooling kernel shares: merging partial windows, and finishing one.

A partial window is a tuple: (value,), or with indices (value, tap), where `tap` is the winner's number
counted from the part's own first tap. Under an anchored rule it is (m, s): the largest magnitude, and the
sum of (|x| / m)^p. A place is (image, channel, depth, height, width) of an output.
"""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import encode, load, mean, raise_to, type_named
from tilewright.backends.gpu.lanes import as_constexpr, divide, stack
from tilewright.backends.gpu.ranking import (
    best_along,
    best_in_any_order,
    best_in_order,
    best_in_pairs,
    best_value,
    best_value_along,
    is_neutral,
)
from tilewright.ops.pool.gpu.arguments import Frame, Lanes, Line, Strides

DEPTH, HEIGHT, WIDTH = tl.constexpr(2), tl.constexpr(3), tl.constexpr(4)  # fields of `Strides`


@triton.jit
def as_part(value: tl.tensor, RULE: tl.constexpr) -> tl.tuple:
    """One tap as a partial window."""
    if RULE.anchored:
        part = (tl.abs(value), tl.full(value.shape, 1, value.dtype))
    elif RULE.power != 0:
        part = (raise_to(tl.abs(value), RULE.power),)
    elif RULE.index != "":
        part = (value, tl.zeros(value.shape, tl.int16 if RULE.paired else tl.int32))
    else:
        part = (value,)
    return part


@triton.jit
def empty_part(like: tl.tensor, RULE: tl.constexpr) -> tl.tuple:
    """A partial window with no taps yet, in the shape of `like`."""
    return as_part(tl.full(like.shape, RULE.missing, type_named(RULE.codec.work)), RULE)


@triton.jit
def load_part(pointers: tl.tensor, mask: tl.tensor, RULE: tl.constexpr) -> tl.tuple:
    return as_part(load(pointers, mask, RULE.missing, as_constexpr(RULE.codec)), RULE)


@triton.jit
def _weight(magnitude: tl.tensor, largest: tl.tensor, RULE: tl.constexpr) -> tl.tensor:
    """(magnitude / largest)^p, which is 1 for two zeros or two infinities."""
    return tl.where(magnitude == largest, 1, raise_to(magnitude / largest, RULE.power))


@triton.jit
def merge(a: tl.tuple, b: tl.tuple, shift: tl.tensor, RULE: tl.constexpr, ORDERED: tl.constexpr) -> tl.tuple:
    """`b` starts `shift` taps after `a`. ORDERED promises that all its taps come after all of a's."""
    if RULE.anchored:
        a_leads = a[0] >= b[0]
        largest, other = tl.where(a_leads, a[0], b[0]), tl.where(a_leads, b[0], a[0])
        behind = tl.where(a_leads, b[1], a[1]) * _weight(other, largest, RULE)
        part = (largest, tl.where(a_leads, a[1], b[1]) + behind)
    elif RULE.adds:
        part = (a[0] + b[0],)
    elif RULE.index == "":
        part = (best_value(a[0], b[0], as_constexpr(RULE.ranking)),)
    elif RULE.paired and RULE.ranking.paired_merge != "" and a[0].numel + b[0].numel > 2:
        part = best_in_pairs(a, b, shift, as_constexpr(RULE.ranking))
    elif ORDERED:
        part = best_in_order(a, (b[0], b[1] + shift), as_constexpr(RULE.ranking))
    else:
        part = best_in_any_order(a, (b[0], b[1] + shift), as_constexpr(RULE.ranking))
    return part


@triton.jit
def merge_along(part: tl.tuple, AXIS: tl.constexpr, RULE: tl.constexpr) -> tl.tuple:
    """Merge parts whose taps all count from the window's first. The axis is kept with length 1."""
    if RULE.anchored:
        largest = tl.max(part[0], AXIS, keep_dims=True)
        merged = (largest, tl.sum(part[1] * _weight(part[0], largest, RULE), AXIS, keep_dims=True))
    elif RULE.adds:
        merged = (tl.sum(part[0], AXIS, keep_dims=True),)
    elif RULE.index == "":
        merged = (best_value_along(part[0], AXIS, as_constexpr(RULE.ranking)),)
    else:
        merged = best_along(part[0], part[1], AXIS, as_constexpr(RULE.ranking))
    return merged


@triton.jit
def sweep(parts: tl.tuple, SWEEP: tl.constexpr, TAP_STEP: tl.constexpr, RULE: tl.constexpr) -> tl.tuple:
    """Run a `Sweep` on its runs. One tap along this axis adds TAP_STEP to a tap's number."""
    for i in tl.static_range(len(SWEEP.shifts)):
        shift = tl.full((), SWEEP.shifts[i] * TAP_STEP, tl.int32)
        parts = parts + (merge(parts[SWEEP.earlier[i]], parts[SWEEP.later[i]], shift, RULE, True),)
    windows = ()
    for i in tl.static_range(len(SWEEP.results)):
        windows = windows + (parts[SWEEP.results[i]],)
    return windows


@triton.jit
def stack_parts(parts: tl.tuple, FIRST: tl.constexpr, COUNT: tl.constexpr) -> tl.tuple:
    """COUNT parts, from FIRST on, as one part with their columns interleaved."""
    stacked = ()
    for field in tl.static_range(len(parts[0])):
        columns = ()
        for i in tl.static_range(FIRST, FIRST + COUNT):
            columns = columns + (parts[i][field],)
        stacked = stacked + (stack(columns),)
    return stacked


@triton.jit
def locate(number: tl.tensor, lanes: Lanes, RULE: tl.constexpr) -> tl.tuple:
    """Split a number into its digits: (what is left, depth, height, width)."""
    rest, w = divide(number, lanes.w)
    rest, h = divide(rest, lanes.h)
    if RULE.rank == 3:
        rest, d = divide(rest, lanes.d)
    else:
        d = tl.zeros_like(rest)
    return rest, d, h, w


@triton.jit
def place(output: tl.tensor, lanes: Lanes, RULE: tl.constexpr, CHANNELS_LAST: tl.constexpr) -> tl.tuple:
    """The (n, c, d, h, w) of an output's number in that memory order."""
    if CHANNELS_LAST:
        pixel, c = divide(output, lanes.group)
        n, od, oh, ow = locate(pixel, lanes, RULE)
    else:
        plane, od, oh, ow = locate(output, lanes, RULE)
        n, c = divide(plane, lanes.planes)
    return n, c, od, oh, ow


@triton.jit
def adaptive_line(output: tl.tensor, line: Line) -> Line:
    output = tl.minimum(output, line.out - 1)
    start, end = output * line.size // line.out, ((output + 1) * line.size + line.out - 1) // line.out
    return Line(end, line.out, -start, line.low, end, line.window, line.low, line.dilation)


@triton.jit
def own_frame(frame: Frame, od: tl.tensor, oh: tl.tensor, ow: tl.tensor, RULE: tl.constexpr) -> Frame:
    """The frame as one output sees it. An adaptive window has stride 0, and the image ends where it does."""
    if RULE.adaptive:
        d, h, w = adaptive_line(od, frame.d), adaptive_line(oh, frame.h), adaptive_line(ow, frame.w)
        own = Frame(frame.batch, frame.channels, d, h, w, frame.index_steps, frame.divisor)
    else:
        own = frame
    return own


@triton.jit
def first_tap(output: tl.tensor, line: Line) -> tl.tensor:
    return output * line.stride - line.left


@triton.jit
def inside(coordinate: tl.tensor, line: Line) -> tl.tensor:
    return within(coordinate, line.size)


@triton.jit
def within(coordinate: tl.tensor, extent: tl.tensor) -> tl.tensor:
    # Negative coordinates become huge, so one comparison checks both ends.
    if coordinate.dtype.is_int64():
        unsigned = coordinate.to(tl.uint64)
    else:
        unsigned = coordinate.to(tl.uint32)
    return unsigned < tl.cast(extent, unsigned.dtype)


@triton.jit
def offset(n: tl.tensor, c: tl.tensor, d: tl.tensor, h: tl.tensor, w: tl.tensor, steps: Strides) -> tl.tensor:
    # By position, since Triton 3.6 forgets the fields' names inside a tuple that a kernel builds.
    return n * steps[0] + d * steps[2] + h * steps[3] + w * steps[4] + c * steps[1]


@triton.jit
def _taps_within(distance: tl.tensor, line: Line) -> tl.tensor:
    """How many of a window's taps are nearer than this to its first. Spans always fit in 32 bits."""
    reach = tl.minimum(tl.maximum(distance, 0), (line.window - 1) * line.dilation + 1).to(tl.uint32)
    dilation = tl.cast(line.dilation, tl.uint32)
    return ((reach + dilation - 1) // dilation).to(tl.int32)


@triton.jit
def taps_between(output: tl.tensor, low: tl.tensor, high: tl.tensor, line: Line) -> tl.tuple:
    """The first of a window's taps along this axis that lies in a range, and how many do."""
    start = first_tap(output, line)
    first = _taps_within(low - start, line)
    return first, _taps_within(high - start, line) - first


@triton.jit
def counted_taps(output: tl.tensor, line: Line) -> tl.tuple:
    return taps_between(output, line.low, line.high, line)


@triton.jit
def finish(part: tl.tuple, place: tl.tuple, frame: Frame, RULE: tl.constexpr) -> tl.tuple:
    """What to store for a whole window: (value,) or (value, index)."""
    n, c, od, oh, ow = place
    d, h, w = frame.d, frame.h, frame.w
    first_d, count_d = counted_taps(od, d)
    first_h, count_h = counted_taps(oh, h)
    first_w, count_w = counted_taps(ow, w)
    count = count_d * count_h * count_w
    value = part[0]
    if RULE.anchored:
        value *= raise_to(part[1], 1 / RULE.power)
    elif RULE.power != 0:
        value = raise_to(value, 1 / RULE.power)
    elif RULE.adds:
        value = mean(
            value, tl.where(frame.divisor != 0, frame.divisor, tl.maximum(count, 1)), as_constexpr(RULE.codec)
        )
    elif RULE.ranking.nan == "skip":
        value = tl.where(count > 0, value, tl.full(value.shape, RULE.ranking.identity, value.dtype))
    result = (encode(value, as_constexpr(RULE.codec)),)
    if RULE.index != "":
        # A padded tap can win only if no real one is better than padding; then the first real one does.
        first_real = (first_d * h.window + first_h) * w.window + first_w
        if RULE.index == "tap":  # -1 if there is none. By axes, so that a patch's outputs share the work.
            first_real |= ((count_d - 1) >> 31) | ((count_h - 1) >> 31) | ((count_w - 1) >> 31)
        index = tl.where(
            is_neutral(part[0], as_constexpr(RULE.ranking)), first_real.to(part[1].dtype), part[1]
        )
        if RULE.index == "position":
            index = index.to(tl.int32)
            row = (index.to(tl.uint32) // tl.cast(w.window, tl.uint32)).to(tl.int32)
            if RULE.rank == 3:
                slab = (row.to(tl.uint32) // tl.cast(h.window, tl.uint32)).to(tl.int32)
            else:
                slab = 0
            steps = frame.index_steps
            step_d, step_h, step_w = d.dilation * steps.d, h.dilation * steps.h, w.dilation * steps.w
            corner = offset(n, c, first_tap(od, d), first_tap(oh, h), first_tap(ow, w), steps)
            index = corner + index * step_w + row * (step_h - w.window * step_w)
            index = tl.where(count > 0, index + slab * (step_d - h.window * step_h), -1)
        result = result + (index,)
    return result


@triton.jit
def advance(target: tl.tuple, step: tl.tensor) -> tl.tuple:
    """Move a pair of pointers, to values and to indices."""
    return target[0] + step, target[1] + step


@triton.jit
def advance_along(
    target: tl.tuple, out_strides: tl.tuple, AXIS: tl.constexpr, count: tl.constexpr
) -> tl.tuple:
    """Move a pair of pointers by `count` strides along one of the five axes."""
    y_step, index_step = out_strides[0][AXIS] * count, out_strides[len(out_strides) - 1][AXIS] * count
    return target[0] + y_step, target[1] + index_step


@triton.jit
def result_pointers(
    results: tl.tuple, out_strides: tl.tuple, place: tl.tuple, across: tl.tensor, VECTOR: tl.constexpr
) -> tl.tuple:
    """Pointers to the values and the indices of the vector at `place`, whose channel counts vectors."""
    n, c, d, h, w = place
    y_offset = offset(n, c, d, h, w, out_strides[0]) * VECTOR + across
    index_offset = offset(n, c, d, h, w, out_strides[len(out_strides) - 1]) * VECTOR + across
    return results[0] + y_offset, results[1] + index_offset


@triton.jit
def store(target: tl.tuple, result: tl.tuple, mask: tl.tensor) -> None:
    for field in tl.static_range(len(result)):
        tl.store(target[field], result[field].to(target[field].dtype.element_ty), mask)
