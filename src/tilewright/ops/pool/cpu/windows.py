"""Where a window lies, inside CPU kernels."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.cpu.numbers import Line


class Window(NamedTuple):
    """Tap 0 is at `start`. Those from `first` up to `end` are in the image; a divisor has `counted`."""

    start: Value
    first: Value
    end: Value
    counted: Value


def window_at(k: KernelBuilder, output: Value, line: Line) -> Window:
    extent = Variable(output * line.stride - line.left, line.window.broadcast(output.lanes))
    with k.when(line.stride == 0):
        start = output * line.size // line.out
        extent.set(start, ((output + 1) * line.size + line.out - 1) // line.out - start)
    start, taps = extent.get()
    before = Variable(*((edge - start).maximum(0) for edge in (0, line.size, line.low, line.high)))
    with k.when(line.dilation > 1):
        before.set(*((gap + line.dilation - 1) // line.dilation for gap in before.get()))
    first, end, low, high = (each.minimum(taps) for each in before.get())
    return Window(start, first, end, high - low)


def windows_over(k: KernelBuilder, at: Value, line: Line) -> tuple[Value, ...]:
    """The range of windows that reach a coordinate. With dilation, not all of them have a tap there."""
    earliest = (at + line.left - (line.window - 1) * line.dilation).maximum(0)
    found = Variable(earliest, at + line.left + 1)
    with k.when(line.stride > 1):
        found.set((earliest + line.stride - 1) // line.stride, (at + line.left) // line.stride + 1)
    with k.when(line.stride == 0):
        found.set(at * line.out // line.size, ((at + 1) * line.out + line.size - 1) // line.size)
    first, end = found.get()
    return first, end.minimum(line.out)
