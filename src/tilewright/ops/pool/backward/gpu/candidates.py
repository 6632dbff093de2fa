"""The Triton helper that finds the windows around an element."""

import triton
import triton.language as tl

from tilewright.ops.pool.gpu.arguments import AxisParams
from tilewright.ops.pool.gpu.windows import adaptive_axis, counted_taps, within


@triton.jit
def candidate(
    at: tl.tensor, number: tl.tensor, axis: AxisParams, REDUCER: tl.constexpr, DILATED: tl.constexpr
) -> tl.tuple:
    """Candidate `number` of the windows that may hold the coordinate `at`.

    It returns (the window's output, the tap that `at` is, its counted taps, whether it holds `at`).
    """
    if REDUCER.adaptive:
        output = at * axis.out // axis.size + number
        own_axis = adaptive_axis(output, axis, None)
        tap = at + own_axis.left
        count = own_axis.size + own_axis.left
        holds = within(tap, count)
    else:
        if DILATED:
            start = at + axis.left - number * axis.dilation
            tap = number
            output = tl.maximum(start, 0) // axis.stride
            holds = output * axis.stride == start
        else:
            output = tl.minimum((at + axis.left) // axis.stride, axis.out - 1) - number
            tap = at + axis.left - output * axis.stride
            holds = tap < axis.window
        count = counted_taps(output, axis)[1]
    return output, tap, count, holds & within(output, axis.out)
