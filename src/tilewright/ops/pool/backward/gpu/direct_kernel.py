"""The kernel of the `direct` variant."""

import triton
import triton.language as tl

from tilewright.backends.gpu.elements import encode, load, type_named
from tilewright.backends.gpu.lanes import as_constexpr, divide
from tilewright.ops.pool.gpu.arguments import Frame, Lanes, Line, Strides
from tilewright.ops.pool.gpu.windows import adaptive_line, counted_taps, locate, offset, within


@triton.jit
def _candidate(
    at: tl.tensor, number: tl.tensor, line: Line, RULE: tl.constexpr, DILATED: tl.constexpr
) -> tl.tuple:
    """A window that may hold a coordinate: (the window, the coordinate's tap, its count, whether it does)."""
    if RULE.adaptive:
        output = at * line.out // line.size + number
        own = adaptive_line(output, line)
        tap, count = at + own.left, own.size + own.left
        holds = within(tap, count)
    else:
        if DILATED:
            start, tap = at + line.left - number * line.dilation, number
            output = tl.maximum(start, 0) // line.stride
            holds = output * line.stride == start
        else:
            output = tl.minimum((at + line.left) // line.stride, line.out - 1) - number
            tap = at + line.left - output * line.stride
            holds = tap < line.window
        count = counted_taps(output, line)[1]
    return output, tap, count, holds & within(output, line.out)


@triton.jit
def pool_backward_direct(
    dy: tl.tensor,
    indices: tl.tensor,
    dx: tl.tensor,
    dy_strides: Strides,
    index_strides: Strides,
    dx_strides: Strides,
    frame: Frame,
    lanes: Lanes,
    tries: tl.tuple,
    RULE: tl.constexpr,
    THREADS: tl.constexpr,
    VECTOR: tl.constexpr,
    REPEAT: tl.constexpr,
    DILATED: tl.constexpr,
) -> None:
    lane = tl.program_id(0).to(frame.batch.dtype) * THREADS + tl.arange(0, THREADS)[:, None]
    across = tl.arange(0, VECTOR)[None, :]
    pixel, member = divide(lane, lanes.group)
    planes, d, h, w = locate(pixel, lanes, RULE)
    n, plane = divide(planes, lanes.planes)
    c, ok = member + plane, n < frame.batch
    spacing = lanes.group.value * lanes.planes.value
    WORK: tl.constexpr = type_named(RULE.codec.work)
    position = offset(n, c * VECTOR + across, d, h, w, frame.index_steps)

    totals = ()
    for _ in tl.static_range(REPEAT):
        totals = totals + (tl.zeros((THREADS, VECTOR), WORK),)
    for i in range(tries[0]):
        od, tap_d, count_d, holds_d = _candidate(d, i, frame.d, RULE, DILATED)
        for j in range(tries[1]):
            oh, tap_h, count_h, holds_h = _candidate(h, j, frame.h, RULE, DILATED)
            for k in range(tries[2]):
                ow, tap_w, count_w, holds_w = _candidate(w, k, frame.w, RULE, DILATED)
                holds = ok & holds_d & holds_h & holds_w
                gradients = dy + offset(n, c, od, oh, ow, dy_strides) * VECTOR + across
                keys = indices + offset(n, c, od, oh, ow, index_strides) * VECTOR + across
                count = tl.maximum(count_d * count_h * count_w, 1)
                weight = 1.0 / tl.where(frame.divisor != 0, frame.divisor, count).to(WORK)
                updated = ()
                for r in tl.static_range(REPEAT):
                    step = r * spacing
                    mask = holds & ((c + step) * VECTOR < frame.channels)
                    gradient = load(
                        gradients + step * dy_strides.c * VECTOR, mask, 0, as_constexpr(RULE.codec)
                    )
                    if RULE.adds:
                        total = totals[r] + gradient * weight
                    else:
                        if RULE.index == "tap":
                            wanted = (tap_d * frame.h.window + tap_h) * frame.w.window + tap_w
                        else:
                            wanted = position + step * VECTOR * frame.index_steps.c
                        matches = tl.load(keys + step * index_strides.c * VECTOR, mask, 0) == wanted
                        total = tl.where(matches, totals[r] + gradient, totals[r])
                    updated = updated + (total,)
                totals = updated

    target = dx + offset(n, c, d, h, w, dx_strides) * VECTOR + across
    for r in tl.static_range(REPEAT):
        step = r * spacing
        mask = ok & ((c + step) * VECTOR < frame.channels)
        tl.store(target + step * dx_strides.c * VECTOR, encode(totals[r], as_constexpr(RULE.codec)), mask)
