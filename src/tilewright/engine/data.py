"""Seeded input data."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping

import numpy as np

from tilewright.backends.cpu.threads import thread_map
from tilewright.core.arguments import check_input_shape
from tilewright.core.dtypes import BOOL, INT4, DType, from_library
from tilewright.core.errors import ArgumentError
from tilewright.core.problem import Problem
from tilewright.core.views import View

_BLOCK = 1 << 20

Fill = Callable[[np.random.Generator, range, DType], np.ndarray]


def _integers(random: np.random.Generator, at: range, dtype: DType, high: int = 4) -> np.ndarray:
    low = int(max(-5, dtype.lowest))
    return random.integers(low, int(min(low + high + 5, dtype.highest)), len(at), np.int8, endpoint=True)


def _uniform(random: np.random.Generator, at: range, dtype: DType) -> np.ndarray:
    if not dtype.is_float:
        return _integers(random, at, dtype, high=5)
    return random.random(len(at), np.float64 if dtype.itemsize == 8 else np.float32) * 10 - 5


def _linear(random: np.random.Generator, at: range, dtype: DType) -> np.ndarray:
    """0, 1, 2, ..., starting again where the type could no longer count."""
    period = 2 << dtype.mantissa_bits if dtype.is_float else min(int(dtype.highest) + 1, 1 << 62)
    return np.arange(at.start, at.stop) % period


def _bits(random: np.random.Generator, at: range, dtype: DType) -> np.ndarray:
    """Any bit pattern that the type has, so that hardly any two elements are alike."""
    top = {BOOL: 2, INT4: 16}.get(dtype, 256)
    return random.integers(0, top, len(at) * dtype.itemsize, np.uint8).view(dtype.numpy)


def _factors(random: np.random.Generator, at: range, dtype: DType) -> np.ndarray:
    """1 and -1, whose products never overflow. Integers also get 3, since their products may wrap."""
    return random.choice(np.array([1, -1] if dtype.is_float else [1, -1, 3], np.int8), len(at))


def _ties(random: np.random.Generator, at: range, dtype: DType) -> np.ndarray:
    """Few distinct values, so that a maximum often has ties."""
    if dtype.is_float:
        return random.integers(-40, 40, len(at), np.int8, endpoint=True) / np.float32(8)
    return _integers(random, at, dtype, high=5)


FILLS: dict[str, Fill] = {
    "uniform": _uniform,
    "integers": _integers,
    "linear": _linear,
    "bits": _bits,
    "ties": _ties,
    "factors": _factors,
    "ones": lambda random, at, dtype: np.ones(len(at), np.int8),
    "zeros": lambda random, at, dtype: np.zeros(len(at), np.int8),
}


def require_memory(nbytes: int) -> None:
    """Refuse a problem that is larger than the machine's memory, before the system kills the process."""
    installed = (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    )
    if nbytes > installed:
        raise ArgumentError(
            f"this problem needs {nbytes / 2**30:,.1f} GiB and the machine has {installed / 2**30:,.1f}; "
            "use a smaller one"
        )


def make_input(view: View, fill: str = "uniform", seed: int = 0) -> np.ndarray:
    """A C-contiguous array. The same seed gives the same data for any number of threads."""
    check_input_shape(view.shape)
    require_memory(view.nbytes)
    flat = np.empty(view.size, view.dtype.numpy)

    def fill_block(first: int) -> None:
        at = range(first, min(first + _BLOCK, view.size))
        values = FILLS[fill](np.random.default_rng((seed, first)), at, view.dtype)
        flat[first : at.stop] = values.astype(flat.dtype, copy=False)

    thread_map(fill_block, range(0, view.size, _BLOCK))
    return flat.reshape(view.shape)


def make_inputs(
    problem: Problem, fill: str = "uniform", seed: int = 0, given: Mapping[str, np.ndarray] | None = None
) -> dict[str, np.ndarray]:
    """An array for each of a problem's inputs, by name. Those that are not `given` are generated."""
    ready = {**problem.sample_inputs(), **(given or {})}
    return {
        name: ready[name] if name in ready else make_input(view, fill, seed + number)
        for number, (name, view) in enumerate(problem.inputs.items())
    }


def with_special_values(x: np.ndarray, count: int) -> np.ndarray:
    """A copy of float data with about `count` NaNs, infinities and negative zeros."""
    dtype = from_library(x.dtype.name, x.itemsize)
    special = x.copy()
    odd = dtype.cast(np.array([np.nan, dtype.highest, dtype.lowest, -0.0]))
    special.reshape(-1)[np.random.default_rng(0).integers(0, x.size, count)] = np.resize(odd, count)
    return special
