"""Compare a result with its reference, element by element."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.backends.cpu.threads import thread_map
from tilewright.core.dtypes import from_library
from tilewright.core.errors import ArgumentError
from tilewright.core.op import Expected, Op
from tilewright.core.problem import Problem

_BLOCK = 1 << 18


@dataclass(frozen=True)
class Mismatch:
    """The first wrong element of an output, and how many are wrong."""

    label: str
    coordinate: tuple[int, ...]
    got: object
    wanted: object
    count: int
    total: int
    unwritten: bool = False

    def __str__(self) -> str:
        fault = "was never written" if self.unwritten else f"is {self.got}"
        return (
            f"the {self.label} at {self.coordinate} {fault}, expected {self.wanted} "
            f"({self.count:,} of {self.total:,} are wrong)"
        )


def expected_outputs(op: Op, problem: Problem, arrays: Mapping[str, np.ndarray]) -> Sequence[Expected]:
    """What the op's reference says of each of the problem's outputs, given the arrays that it reads."""
    expected = op.reference(problem, **arrays)
    shapes = [view.shape for view in problem.outputs]
    is_well_formed = isinstance(expected, Sequence) and all(isinstance(each, Expected) for each in expected)
    if not is_well_formed or [np.shape(each.values) for each in expected] != shapes:
        raise ArgumentError(
            f"the reference of {op.name} must return a tuple with an Expected for each of "
            f"{problem.outputs.names}, of the shapes {shapes}"
        )
    return expected


def lenient(expected: Expected, problem: Problem) -> Expected:
    """A looser check for another library, which may add in the input's own type and return either zero."""
    dtype = problem.input.dtype
    scale = 4.0 * 2 ** max(0, 23 - dtype.mantissa_bits) if dtype.is_float else 4.0
    error = None if expected.error is None else expected.error * scale
    if expected.peer_error:
        error = expected.peer_error + (0 if error is None else error)
    return Expected(
        expected.label, expected.values, error, bitwise=expected.bitwise, peer_error=expected.peer_error
    )


def _bits(array: np.ndarray) -> np.ndarray:
    return array.view(f"u{array.itemsize}" if array.itemsize <= 8 else f"V{array.itemsize}")


def _wrong(got: np.ndarray, wanted: np.ndarray, error: np.ndarray | None, expected: Expected) -> np.ndarray:
    """Which elements of a block are wrong."""
    if expected.bitwise:
        return _bits(got) != _bits(wanted)
    dtype = from_library(got.dtype.name, got.itemsize)
    if error is None and got.dtype == wanted.dtype and np.array_equal(_bits(got), _bits(wanted)):
        return np.zeros(got.shape, bool)
    if not dtype.is_float:
        return (
            abs(got.astype(np.float64) - wanted) > expected.peer_error
            if expected.peer_error
            else got != wanted
        )
    with np.errstate(all="ignore"):
        got = got.astype(np.float64)
        wanted = wanted.astype(np.float64)
        if error is None:
            right = got == wanted
            if expected.signed_zeros:
                right &= np.signbit(got) == np.signbit(wanted)
        else:
            slack = np.where(np.isfinite(wanted), error, 0)
            low, high = (dtype.cast(bound).astype(np.float64) for bound in (wanted - slack, wanted + slack))
            right = (low <= got) & (got <= high)
    return ~(right | (np.isnan(got) & np.isnan(wanted)))


def _compare(got: np.ndarray, expected: Expected, poisoned: np.ndarray | None) -> Mismatch | None:
    wanted = expected.values
    if got.shape != wanted.shape:
        return Mismatch(f"{expected.label} shape", (), got.shape, wanted.shape, wanted.size, wanted.size)
    flat_got = got.reshape(-1)
    flat_wanted = wanted.reshape(-1)
    flat_error = None if expected.error is None else np.broadcast_to(expected.error, got.shape).reshape(-1)

    def check(first: int) -> tuple[int, int]:
        block = slice(first, first + _BLOCK)
        error = None if flat_error is None else flat_error[block]
        wrong = _wrong(flat_got[block], flat_wanted[block], error, expected)
        return first + int(wrong.argmax()), int(np.count_nonzero(wrong))

    faults = [fault for fault in thread_map(check, range(0, got.size, _BLOCK)) if fault[1]]
    if not faults:
        return None
    first = faults[0][0]
    coordinate = tuple(map(int, np.unravel_index(first, got.shape)))
    unwritten = poisoned is not None and bool(_bits(poisoned)[coordinate] == _bits(got)[coordinate])
    count = sum(count for _, count in faults)
    return Mismatch(
        expected.label, coordinate, flat_got[first], flat_wanted[first], count, got.size, unwritten
    )


def first_mismatch(
    results: Sequence[np.ndarray], expected: Sequence[Expected], poisons: Sequence[np.ndarray] | None = None
) -> Mismatch | None:
    """The first wrong output, if there is one. `poisons` are what the outputs held before the run."""
    for position, (got, wanted) in enumerate(zip(results, expected, strict=True)):
        if mismatch := _compare(got, wanted, poisons[position] if poisons else None):
            return mismatch
    return None


def poison(expected: Expected, dtype: np.dtype) -> np.ndarray:
    """Values to fill an output with before a run. Each one is wrong, so an element that is skipped shows."""
    element = from_library(dtype.name, dtype.itemsize)
    if element.is_float:
        with np.errstate(invalid="ignore"):
            is_nan = np.isnan(expected.values)
        one, nan = (_bits(np.array(fill).astype(dtype)) for fill in (1.0, np.nan))
        return np.where(is_nan, one, nan).view(dtype)
    # A reference may give integers in a wider type than the output's.
    values = expected.values if element.kind == "opaque" else expected.values.astype(dtype, copy=False)
    mask = np.uint8(1 if element.kind == "bool" else 0x05)
    flipped = np.ascontiguousarray(values).reshape(-1).view(np.uint8) ^ mask
    return flipped.view(dtype).reshape(values.shape)
