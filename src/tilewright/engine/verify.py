"""Compare a result with its reference, element by element."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.backends.cpu.threads import thread_map
from tilewright.core.dtypes import from_library
from tilewright.core.op import Expected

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


def _bits(array: np.ndarray) -> np.ndarray:
    return array.view(f"u{array.itemsize}" if array.itemsize <= 8 else f"V{array.itemsize}")


def _wrong(got: np.ndarray, wanted: np.ndarray, error: np.ndarray | None, expected: Expected) -> np.ndarray:
    if expected.bitwise:
        return _bits(got) != _bits(wanted)
    dtype = from_library(got.dtype.name, got.itemsize)
    if error is None and got.dtype == wanted.dtype and np.array_equal(_bits(got), _bits(wanted)):
        return np.zeros(got.shape, bool)
    if not dtype.is_float:
        return got != wanted
    with np.errstate(all="ignore"):
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        if error is None:
            right = (got == wanted) & ((np.signbit(got) == np.signbit(wanted)) | (not expected.signed_zeros))
        else:
            slack = np.where(np.isfinite(wanted), error, 0)
            low, high = (dtype.cast(bound).astype(np.float64) for bound in (wanted - slack, wanted + slack))
            right = (low <= got) & (got <= high)
    return ~(right | (np.isnan(got) & np.isnan(wanted)))


def _compare(got: np.ndarray, expected: Expected, poisoned: np.ndarray | None) -> Mismatch | None:
    wanted = expected.values
    if got.shape != wanted.shape:
        return Mismatch(f"{expected.label} shape", (), got.shape, wanted.shape, wanted.size, wanted.size)
    flat_got, flat_wanted = got.reshape(-1), wanted.reshape(-1)
    flat_error = None if expected.error is None else expected.error.reshape(-1)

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
    for position, (got, wanted) in enumerate(zip(results, expected, strict=True)):
        if mismatch := _compare(got, wanted, poisons[position] if poisons else None):
            return mismatch
    return None


def poison(expected: Expected, dtype: np.dtype) -> np.ndarray:
    """What to fill an output with beforehand: wrong at every element, so that none can be skipped."""
    kind = from_library(dtype.name, dtype.itemsize)
    if kind.is_float:
        with np.errstate(invalid="ignore"):
            is_nan = np.isnan(expected.values)
        return np.where(is_nan, *(_bits(np.array(fill).astype(dtype)) for fill in (1.0, np.nan))).view(dtype)
    flipped = np.ascontiguousarray(expected.values).reshape(-1).view(np.uint8) ^ np.uint8(
        1 if kind.kind == "bool" else 0x05
    )
    return flipped.view(dtype).reshape(expected.values.shape)
