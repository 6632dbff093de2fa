"""Where a window lies along one axis, inside CPU kernels."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.backends.cpu.kernel import KernelBuilder, Variable
from tilewright.backends.cpu.vectors import Value
from tilewright.ops.pool.cpu.scalars import AxisScalars


class Window(NamedTuple):
    """A window along one axis."""

    start: Value  # the coordinate of tap 0, which may be padding
    first: Value  # taps from `first` up to `end` are in the image
    end: Value
    counted: Value  # the taps that an average's divisor counts


def window_at(k: KernelBuilder, output: Value, axis: AxisScalars) -> Window:
    """The window of an output coordinate, or of a vector of them."""
    extent = Variable(output * axis.stride - axis.left, axis.window.broadcast(output.lanes))
    with k.when(axis.stride == 0):  # adaptive
        start = output * axis.size // axis.out
        extent.set(start, ((output + 1) * axis.size + axis.out - 1) // axis.out - start)
    start, taps = extent.get()
    taps_before = Variable(*((edge - start).maximum(0) for edge in (0, axis.size, axis.low, axis.high)))
    with k.when(axis.dilation > 1):
        taps_before.set(*((gap + axis.dilation - 1) // axis.dilation for gap in taps_before.get()))
    first, end, low, high = (each.minimum(taps) for each in taps_before.get())
    return Window(start, first, end, high - low)


def is_in_image(coordinates: Value, shift: Value, size: Value) -> Value:
    """Whether 0 <= coordinate + shift < size, in one unsigned comparison."""
    unsigned = f"u{coordinates.kind}"
    return (coordinates + shift.to(coordinates.kind)).view(unsigned) < size.to(unsigned)


def windows_over(k: KernelBuilder, at: Value, axis: AxisScalars) -> tuple[Value, ...]:
    """The range of windows that span an input coordinate. With dilation, some have no tap there."""
    earliest = (at + axis.left - (axis.window - 1) * axis.dilation).maximum(0)
    found = Variable(earliest, at + axis.left + 1)
    with k.when(axis.stride > 1):
        found.set((earliest + axis.stride - 1) // axis.stride, (at + axis.left) // axis.stride + 1)
    with k.when(axis.stride == 0):  # adaptive
        found.set(at * axis.out // axis.size, ((at + 1) * axis.out + axis.size - 1) // axis.size)
    first, end = found.get()
    return first, end.minimum(axis.out)
