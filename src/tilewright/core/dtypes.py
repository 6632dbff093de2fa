"""Element types, independent of any array library."""

from __future__ import annotations

import importlib
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from tilewright.core.errors import ArgumentError, ArgumentTypeError, show, suggest

_LOG2_MAX_TERMS = 42  # no input has more elements than 2^42


@dataclass(frozen=True, repr=False)
class DType:
    """An element type. `library_name` is its name in NumPy and PyTorch.

    `storage` is the type that kernels load and store: small floats travel as raw bits, since not
    every target has them. An "opaque" type can be moved but not computed with.
    """

    name: str
    library_name: str
    itemsize: int
    kind: Literal["float", "int", "bool", "opaque"]
    storage: str = ""

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return from_library, (self.library_name, self.itemsize)  # types are compared by identity

    @property
    def _library(self) -> Any:
        """The module that defines this type. ml_dtypes is slow to import, so NumPy's types avoid it."""
        return np if hasattr(np, self.library_name) else importlib.import_module("ml_dtypes")

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.library_name.startswith(("void", "record")):
            return np.dtype(f"V{self.itemsize}")
        try:
            return np.dtype(getattr(self._library, self.library_name, self.library_name))
        except TypeError:  # an opaque type that NumPy has no name for
            return np.dtype(f"V{self.itemsize}")

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_unsigned(self) -> bool:
        return self.kind == "int" and self.name.startswith("u")

    @property
    def sum_type(self) -> DType:
        """The 64-bit type in which integers of this type add. As in PyTorch, that of uint8 is signed."""
        return UINT64 if self.is_unsigned and self.itemsize > 1 else INT64

    @cached_property
    def has_infinity(self) -> bool:
        return self.is_float and "fn" not in self.library_name

    @cached_property
    def highest(self) -> float:
        """The identity of min: +inf, or the largest value where there is no infinity."""
        if self.is_float:
            return math.inf if self.has_infinity else float(self._library.finfo(self.numpy).max)
        return 1 if self.kind == "bool" else int(self._library.iinfo(self.numpy).max)

    @cached_property
    def lowest(self) -> float:
        """The identity of max."""
        if self.is_float:
            return -self.highest
        return 0 if self.kind == "bool" else int(self._library.iinfo(self.numpy).min)

    @cached_property
    def mantissa_bits(self) -> int:
        return int(self._library.finfo(self.numpy).nmant)

    @cached_property
    def bias(self) -> int:
        return 1 - int(self._library.finfo(self.numpy).minexp)

    @property
    def has_negative_zero(self) -> bool:
        return not self.name.endswith("fnuz")

    @cached_property
    def nan_bits(self) -> int:
        return self.bits(math.nan)

    @cached_property
    def highest_bits(self) -> int:
        return self.bits(self.highest)

    def holds_powers_of(self, source: DType, power: float) -> bool:
        """Whether |x|^power is a normal number of this type for every x of `source`, and so is any sum."""
        if source.is_float:
            lowest = 1 - source.bias - source.mantissa_bits
            highest = int(source._library.finfo(source.numpy).maxexp)
        else:
            lowest = 0
            highest = 8 * source.itemsize
        return lowest * power >= 1 - self.bias and highest * power + _LOG2_MAX_TERMS <= self.bias

    def bits(self, value: float) -> int:
        """The bit pattern of a value that this type holds."""
        return int(np.array(value).astype(self.numpy).view(f"u{self.itemsize}"))

    def cast(self, values: np.ndarray) -> np.ndarray:
        """The values in this type. Floats round to nearest even, and saturate if it has no infinity."""
        if self.is_float and not self.has_infinity:
            values = np.clip(values, self.lowest, self.highest)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(values).astype(self.numpy)


FP64 = DType("fp64", "float64", 8, "float", "fp64")
FP32 = DType("fp32", "float32", 4, "float", "fp32")
FP16 = DType("fp16", "float16", 2, "float", "fp16")
BF16 = DType("bf16", "bfloat16", 2, "float", "uint16")
FP8_E4M3 = DType("fp8_e4m3", "float8_e4m3fn", 1, "float", "uint8")
FP8_E5M2 = DType("fp8_e5m2", "float8_e5m2", 1, "float", "uint8")
FP8_E4M3_FNUZ = DType("fp8_e4m3fnuz", "float8_e4m3fnuz", 1, "float", "uint8")
FP8_E5M2_FNUZ = DType("fp8_e5m2fnuz", "float8_e5m2fnuz", 1, "float", "uint8")
INT64 = DType("int64", "int64", 8, "int", "int64")
INT32 = DType("int32", "int32", 4, "int", "int32")
INT16 = DType("int16", "int16", 2, "int", "int16")
INT8 = DType("int8", "int8", 1, "int", "int8")
UINT8 = DType("uint8", "uint8", 1, "int", "uint8")
UINT16 = DType("uint16", "uint16", 2, "int", "uint16")
UINT32 = DType("uint32", "uint32", 4, "int", "uint32")
UINT64 = DType("uint64", "uint64", 8, "int", "uint64")
INT4 = DType("int4", "int4", 1, "int", "int8")
BOOL = DType("bool", "bool", 1, "bool", "uint8")

FLOATS = (FP64, FP32, FP16, BF16, FP8_E4M3, FP8_E5M2, FP8_E4M3_FNUZ, FP8_E5M2_FNUZ)
# The order is that of `tw_dtype` in C, so a new type goes at the end.
DTYPES = {
    dtype.name: dtype
    for dtype in (*FLOATS, INT64, INT32, INT16, INT8, UINT8, INT4, BOOL, UINT16, UINT32, UINT64)
}
INDEX_DTYPES = (INT8, INT16, INT32, INT64)

_BY_LIBRARY_NAME = {dtype.library_name: dtype for dtype in DTYPES.values()}
_SPELLINGS = {
    **DTYPES,
    **_BY_LIBRARY_NAME,
    "fp8": FP8_E4M3,
    "bf8": FP8_E5M2,
    "fp8_e4m3_fnuz": FP8_E4M3_FNUZ,
    "fp8_e5m2_fnuz": FP8_E5M2_FNUZ,
}
# NumPy's short codes are refused, since "i8" has 8 bytes there and 8 bits in CK. These give a hint.
_NUMPY_CODES = {"f2": "fp16", "f4": "fp32", "f8": "fp64", "i2": "int16", "i4": "int32"}
_NUMPY_CODES |= {"u1": "uint8", "u2": "uint16", "u4": "uint32"}


def from_numpy_dtype(dtype: np.dtype[Any]) -> DType:
    """Our type for a NumPy dtype. NumPy names a structured type by its size alone, so we add its fields."""
    fields = "" if dtype.names is None else str(dtype.newbyteorder("="))
    return from_library(dtype.name + fields, dtype.itemsize)


def from_library(name: str, itemsize: int) -> DType:
    """The type that an array library calls `name`; an opaque one if we do not compute with it."""
    return _BY_LIBRARY_NAME.get(name) or DType(name, name, itemsize, "opaque")


# One of our names, or a NumPy or PyTorch dtype. Spelling that out would import PyTorch.
DTypeLike = object


def as_dtype(argument: str, value: Any) -> DType:
    """Read a dtype argument: one of our names, or a NumPy or PyTorch dtype."""
    if isinstance(value, DType):
        return value
    if isinstance(value, str):
        name = value.lower()
    elif type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        name = str(value).removeprefix("torch.")
    elif isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, _SCALAR_TYPES)):
        name = np.dtype(value).name
    else:
        raise ArgumentTypeError(f"{argument}={show(value)} is not a dtype. {suggest(None, DTYPES)}")
    if name not in _SPELLINGS:
        nearest = _NUMPY_CODES.get(name, name)
        raise ArgumentError(f"{argument}={show(value)} is not a supported type; {suggest(nearest, DTYPES)}")
    return _SPELLINGS[name]


_SCALAR_TYPES = (np.generic, int, float)


def require_computable(dtype: DType) -> None:
    if dtype.kind == "opaque":
        raise ArgumentTypeError(f"x has dtype {dtype}, which is not supported. {suggest(None, DTYPES)}")


def as_index_dtype(value: object, largest: int) -> DType:
    """Read `index_dtype`, which must hold the position `largest`."""
    dtype = INT64 if value is None else as_dtype("index_dtype", value)
    if dtype not in INDEX_DTYPES:
        raise ArgumentError(f"index_dtype={dtype} is not a signed integer; use int8, int16, int32 or int64")
    if largest > dtype.highest:
        raise ArgumentError(
            f"index_dtype={dtype} cannot hold the largest position, {largest}; use a wider type"
        )
    return dtype
