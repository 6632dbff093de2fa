"""The .npy files behind --input and --output."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from tilewright.core.dtypes import INT4, DType, from_library
from tilewright.core.errors import ArgumentError
from tilewright.core.files import replacing
from tilewright.engine.data import require_memory


def load_array(path: Path, dtype: DType | None) -> np.ndarray:
    """The file's array, converted to `dtype` if one is given."""
    try:
        # Mapping checks the header against the file's size before anything is allocated.
        mapped = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    except Exception as error:
        raise ArgumentError(
            f"{path} is not a whole .npy file of numbers ({error}); write it with numpy.save"
        ) from None
    require_memory(mapped.nbytes)
    array = np.array(mapped, mapped.dtype.newbyteorder("="))
    if array.dtype.kind == "V" and array.dtype.names is None:  # how NumPy saves bf16, fp8 and int4
        if dtype is None or dtype.itemsize != array.itemsize:
            raise ArgumentError(
                f"{path} holds raw {array.itemsize}-byte values; name their type with --dtype"
            )
        return array.view(dtype.numpy)
    if array.dtype.kind not in "biufc":
        raise ArgumentError(f"{path} holds {array.dtype}, not numbers")
    if dtype is None or dtype.numpy == array.dtype:
        return array
    if array.dtype.kind == "c":
        raise ArgumentError(f"{path} holds complex numbers, which --dtype {dtype} cannot; leave --dtype out")
    converted = dtype.cast(array)
    if not dtype.is_float and not np.array_equal(converted.astype(np.int64), array):
        raise ArgumentError(f"{path} holds values that --dtype {dtype} cannot; use a wider type or a float")
    return converted


def _widened(array: np.ndarray) -> np.ndarray:
    """Types that .npy cannot name are widened, which is exact."""
    if array.dtype.isbuiltin != 2:
        return array
    return array.astype(np.int8 if from_library(array.dtype.name, array.itemsize) is INT4 else np.float32)


def save_arrays(arrays: Mapping[Path, np.ndarray]) -> None:
    """No file is replaced until all are written, or a full disk could leave new values with old indices."""
    with ExitStack() as files:
        for path, array in arrays.items():
            np.save(files.enter_context(replacing(path)), _widened(array))
