"""The two ways in which kernels see a norm's input as a dense [batches, rows, columns, inner] array."""

from __future__ import annotations

from typing import Any, NamedTuple

from tilewright.ops.norm.problem import NormProblem


class Folding(NamedTuple):
    """The input's axes, merged into four. Kernels sum each column of each batch over `rows` and `inner`.

    A cohort is `cohort_columns` adjacent columns of one batch, and a channel is `channel_columns` of them.
    """

    batches: Any
    rows: Any
    columns: Any
    inner: Any
    cohort_columns: Any
    channel_columns: Any


def has_planes(problem: NormProblem) -> bool:
    """Whether the pixels of a channel lie next to each other in memory, and there are several."""
    return problem.x.size > 0 and problem.pixels > 1 and (problem.channels == 1 or not problem.channels_last)


def fold_planes(problem: NormProblem) -> Folding:
    """The folding in which a column is a channel, and vectors lie along its pixels. It needs `has_planes`."""
    channels = problem.channels
    if problem.groups is None:
        return Folding(1, problem.batch, channels, problem.pixels, 1, 1)
    return Folding(problem.batch, 1, channels, problem.pixels, channels // problem.groups, 1)


def fold_columns(problem: NormProblem) -> Folding:
    """The folding in which `inner` is 1, and vectors lie along the columns.

    If the input has planes, each pixel of each channel is a column. Planes of any size then get full vectors.
    """
    if has_planes(problem):
        rows = 1
        channel_columns = problem.pixels
    else:
        rows = problem.pixels
        channel_columns = 1
    columns = problem.channels * channel_columns
    if problem.groups is None:
        return Folding(1, problem.batch * rows, columns, 1, channel_columns, channel_columns)
    return Folding(problem.batch, rows, columns, 1, columns // problem.groups, channel_columns)
