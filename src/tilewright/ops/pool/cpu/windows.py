"""Where a window lies, inside Numba kernels."""

from typing import Any

from tilewright.backends.cpu.elements import inline


@inline
def taps_between(start: int, low: int, high: int, window: int, dilation: int) -> tuple[int, int]:
    """The range of a window's taps that lie in [low, high)."""
    first, end = max(low - start, 0), max(high - start, 0)
    if dilation > 1:
        first, end = (first + dilation - 1) // dilation, (end + dilation - 1) // dilation
    return first, max(first, min(end, window))


@inline
def window_at(output: int, size: int, out: int, window: int, stride: int, left: int) -> tuple[int, int]:
    """Its first tap's coordinate and its number of taps. A stride of 0 marks adaptive windows."""
    if stride:
        return output * stride - left, window
    start = output * size // out
    return start, ((output + 1) * size + out - 1) // out - start


@inline
def windows_over(first: int, last: int, axis: Any) -> tuple[int, int]:
    """The range of windows that reach a coordinate from `first` to `last`. `axis` has `axis_numbers`."""
    size, out, window, stride, dilation, left = axis[0], axis[1], axis[2], axis[3], axis[4], axis[5]
    if not stride:
        return first * out // size, ((last + 1) * out + size - 1) // size
    earliest = max(first + left - (window - 1) * dilation, 0)
    return (earliest + stride - 1) // stride, min((last + left) // stride + 1, out)


@inline
def tap_and_count(at: int, output: int, axis: Any) -> tuple[int, int]:
    """For a window that reaches a coordinate: which tap that is, or -1, and how many of its taps count."""
    start, taps = window_at(output, axis[0], axis[1], axis[2], axis[3], axis[5])
    low, high = taps_between(start, axis[6], axis[7], taps, axis[4])
    tap, rest = divmod(at - start, axis[4]) if axis[4] > 1 else (at - start, 0)
    return -1 if rest else tap, high - low
