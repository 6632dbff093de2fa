"""Axes that two arrays share: merging them, and walking them with one counter."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tilewright.core.arguments import as_int, is_sequence
from tilewright.core.errors import ArgumentError, show
from tilewright.core.program import Divider


class Run(NamedTuple):
    """An axis, with its stride in the input and in the output."""

    extent: int
    source: int
    target: int = 0


UNIT = Run(1, 0, 0)


def merge_runs(runs: Iterable[Run]) -> tuple[Run, ...]:
    """Drop unit axes, and join neighbours that one stride steps through. The fastest comes first."""
    merged: list[Run] = []
    for run in runs:
        if merged and run[1:] == tuple(merged[-1].extent * step for step in merged[-1][1:]):
            merged[-1] = merged[-1]._replace(extent=merged[-1].extent * run.extent)
        elif run.extent != 1:
            merged.append(run)
    return tuple(merged)


def by_source(runs: Iterable[Run]) -> list[Run]:
    """In the input's memory order, fastest first. Broadcast axes have no order, and come last."""
    return sorted(runs, key=lambda run: abs(run.source) or math.inf)


def padded(runs: Sequence[Run], count: int) -> tuple[Run, ...]:
    """With unit axes up to this count, so that problems whose axes merge differently share a binary."""
    return (*runs, *[UNIT] * (count - len(runs)))


def volume(runs: Iterable[Run]) -> int:
    return math.prod(run.extent for run in runs)


class Digit(NamedTuple):
    """One digit of a GPU kernel's counter, and what a step of it adds to an offset."""

    divider: Any
    step: Any


def digits(runs: Sequence[Run], side: str, vector: int = 1, *, along: bool = False) -> tuple[Digit, ...]:
    """A walk over the runs on the "source" or "target" side, in offsets that count vectors.

    With `along`, vectors lie along the first run, and the counter counts them too.
    """
    pairs = [(run.extent, getattr(run, side) // vector) for run in runs or (UNIT,)]
    if along and vector > 1:
        pairs[0] = (pairs[0][0] // vector, 1)
    return tuple(Digit(Divider.of(max(1, extent)), step) for extent, step in pairs)


def flat_numbers(runs: Sequence[Run]) -> tuple[int, ...]:
    """For a CPU kernel: the count of runs, then each one's extent and strides."""
    return (len(runs or (UNIT,)), *(number for run in runs or (UNIT,) for number in run))


def as_axes(name: str, value: Any, shape: Sequence[int]) -> tuple[int, ...]:
    """Read one axis or several, counting negative ones from the end."""
    rank, axes = len(shape), []
    for entry in value if is_sequence(value) else (value,):
        axis = as_int(name, entry, -(2**63), 2**63)
        if not -rank <= axis < rank:
            valid = f"use {-rank} to {rank - 1}" if rank else "it has no axes"
            raise ArgumentError(f"{name}={show(value)} is out of range for shape {tuple(shape)}; {valid}")
        if axis % rank in axes:
            raise ArgumentError(f"{name}={show(value)} repeats axis {axis % rank}; name each axis once")
        axes.append(axis % rank)
    return tuple(axes)
