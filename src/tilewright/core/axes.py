"""Axes that an input and an output share: merging them, and turning a flat index into offsets along them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tilewright.core.arguments import as_int, is_sequence
from tilewright.core.errors import ArgumentError, show
from tilewright.core.program import Divider


class Run(NamedTuple):
    """One axis, or several merged ones. `source` is its stride in the input, and `target` in the output."""

    extent: int
    source: int
    target: int = 0


UNIT = Run(1, 0, 0)


def _continues(inner: Run, outer: Run) -> bool:
    """Whether a step along `outer` lands just past the end of `inner`, in both arrays."""
    return outer.source == inner.extent * inner.source and outer.target == inner.extent * inner.target


def merge_runs(runs: Iterable[Run]) -> tuple[Run, ...]:
    """The same elements in as few axes as possible. The fastest axis comes first, here and in `runs`."""
    merged: list[Run] = []
    for run in runs:
        if merged and _continues(merged[-1], run):
            merged[-1] = merged[-1]._replace(extent=merged[-1].extent * run.extent)
        elif run.extent != 1:
            merged.append(run)
    return tuple(merged)


def by_source(runs: Iterable[Run]) -> list[Run]:
    """The axes in the input's memory order, fastest first. Broadcast axes have no order, and come last."""
    return sorted(runs, key=lambda run: abs(run.source) or math.inf)


def padded(runs: Sequence[Run], count: int) -> tuple[Run, ...]:
    """The axes, padded to `count` with axes of extent 1. Problems of different ranks then share a binary."""
    return (*runs, *[UNIT] * (count - len(runs)))


def volume(runs: Iterable[Run]) -> int:
    return math.prod(run.extent for run in runs)


class Digit(NamedTuple):
    """One axis of a flat index: the divider that extracts its coordinate, and that coordinate's stride."""

    divider: Any
    step: Any


def digits(runs: Sequence[Run], side: str, vector: int = 1, *, along: bool = False) -> tuple[Digit, ...]:
    """What a kernel needs to turn a flat index into an offset in the "source" or the "target" array.

    Offsets count vectors of `vector` elements. With `along`, the vectors lie along the first axis, so that
    axis has fewer coordinates.
    """
    pairs = [(run.extent, getattr(run, side) // vector) for run in runs or (UNIT,)]
    if along and vector > 1:
        pairs[0] = (pairs[0][0] // vector, 1)
    return tuple(Digit(Divider.of(max(1, extent)), step) for extent, step in pairs)


def flat_numbers(runs: Sequence[Run]) -> tuple[int, ...]:
    """The axes as a CPU kernel's scalars: their count, then each one's extent and strides."""
    runs = runs or (UNIT,)
    return (len(runs), *(number for run in runs for number in run))


def as_axes(name: str, value: Any, shape: Sequence[int]) -> tuple[int, ...]:
    """Read one axis or several, counting negative ones from the end."""
    rank = len(shape)
    axes = []
    for entry in value if is_sequence(value) else (value,):
        axis = as_int(name, entry, -(2**63), 2**63)
        if not -rank <= axis < rank:
            valid = f"use {-rank} to {rank - 1}" if rank else "it has no axes"
            raise ArgumentError(f"{name}={show(value)} is out of range for shape {tuple(shape)}; {valid}")
        if axis % rank in axes:
            raise ArgumentError(f"{name}={show(value)} repeats axis {axis % rank}; name each axis once")
        axes.append(axis % rank)
    return tuple(axes)
