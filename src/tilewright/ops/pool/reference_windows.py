"""Where the references' windows lie, and a reduction over them whose cost follows the data's size.

A window is a box, so it is reduced one axis at a time. Arrays have their planes along the last axis.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.problem import PoolProblem

PartialArrays = Sequence[np.ndarray]  # a partial result, such as values and their positions
Merge = Callable[[PartialArrays, PartialArrays], PartialArrays]


class Ranges(NamedTuple):
    """What each result reduces along one axis: for result i, the elements `order[begin[i] : end[i]]`."""

    order: np.ndarray
    begin: np.ndarray
    end: np.ndarray


def starts_of(problem: PoolProblem, axis: Axis) -> np.ndarray:
    """The coordinate of each window's first tap, which may be padding."""
    outputs = np.arange(axis.out)
    return outputs * axis.size // max(axis.out, 1) if problem.adaptive else outputs * axis.stride - axis.left


def taps_within(problem: PoolProblem, axis: Axis, low: int, high: int) -> tuple[np.ndarray, np.ndarray]:
    """Each window's first tap with a coordinate from `low` up to `high`, and how many it has there."""
    starts = starts_of(problem, axis)
    if problem.adaptive:
        ends = -((-np.arange(1, axis.out + 1) * axis.size) // max(axis.out, 1))  # rounded up
        return np.zeros_like(starts), ends - starts
    first, end = (np.clip(-((starts - edge) // axis.dilation), 0, axis.window) for edge in (low, high))
    return first, end - first


def inputs_of_windows(problem: PoolProblem, axis: Axis) -> Ranges:
    """The real taps of each window."""
    # In this order a dilated window's taps are neighbours: 0, 2, 4, ..., 1, 3, 5, ... for a dilation of 2.
    order = np.argsort(np.arange(axis.size) % axis.dilation, kind="stable")
    first, count = taps_within(problem, axis, 0, axis.size)
    coordinate = np.where(count > 0, starts_of(problem, axis) + first * axis.dilation, 0)
    begin = np.argsort(order, kind="stable")[coordinate]
    return Ranges(order, begin, begin + count)


def windows_of_inputs(problem: PoolProblem, axis: Axis) -> Ranges:
    """The windows that hold each input."""
    order, begin, end = inputs_of_windows(problem, axis)
    (windows,) = np.nonzero(begin < end)
    windows = windows[np.argsort(begin[windows], kind="stable")]  # their ends are then sorted too
    places = np.argsort(order, kind="stable")
    ended, begun = (np.searchsorted(edge[windows], places, side="right") for edge in (end, begin))
    return Ranges(windows, ended, begun)


def _reduce_first_axis(
    merge: Merge, identity: Sequence[float], data: PartialArrays, ranges: Ranges
) -> PartialArrays:
    """Reduce each range with a segment tree, from the leaves up.

    At each level a range takes the unpaired nodes at its ends, and then neighbouring nodes merge.
    """
    level = [each[ranges.order] for each in data]
    begin, end = ranges.begin.copy(), ranges.end.copy()
    totals = [
        np.full((begin.size, *each.shape[1:]), value, each.dtype)
        for each, value in zip(level, identity, strict=True)
    ]

    def take(takers: np.ndarray, nodes: np.ndarray) -> None:
        merged = merge([total[takers] for total in totals], [each[nodes[takers]] for each in level])
        for total, values in zip(totals, merged, strict=True):
            total[takers] = values

    while (begin < end).any():
        (unpaired,) = np.nonzero((begin < end) & (begin % 2 == 1))
        take(unpaired, begin)
        begin[unpaired] += 1
        (unpaired,) = np.nonzero((begin < end) & (end % 2 == 1))
        end[unpaired] -= 1
        take(unpaired, end)
        level = list(merge([each[:-1:2] for each in level], [each[1::2] for each in level]))
        begin, end = begin // 2, end // 2
    return totals


def reduce_boxes(
    merge: Merge, identity: Sequence[float], data: PartialArrays, boxes: Sequence[Ranges]
) -> PartialArrays:
    """Reduce the data over one range of each axis. `merge` must be associative and commutative."""
    # The axes that shrink most go first, so that no intermediate is larger than both data and result.
    for axis in sorted(range(len(boxes)), key=lambda at: boxes[at].begin.size / max(boxes[at].order.size, 1)):
        reduced = _reduce_first_axis(merge, identity, [each.swapaxes(0, axis) for each in data], boxes[axis])
        data = [each.swapaxes(0, axis) for each in reduced]
    return data


def reduce_with(ufunc: np.ufunc, identity: float, x: np.ndarray, boxes: Sequence[Ranges]) -> np.ndarray:
    """`reduce_boxes` for one array and a ufunc such as np.add."""
    return reduce_boxes(lambda a, b: [ufunc(a[0], b[0])], [identity], [x], boxes)[0]
