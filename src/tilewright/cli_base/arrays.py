"""The .npy and .npz files behind --input and --output."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from tilewright.core.arguments import as_choice
from tilewright.core.dtypes import INT4, DType, from_library
from tilewright.core.errors import ArgumentError
from tilewright.core.files import replacing
from tilewright.engine.data import require_memory

_USER_DEFINED = 2  # the value of `dtype.isbuiltin` for the types of ml_dtypes


def is_archive(path: Path) -> bool:
    return path.suffix == ".npz"


def _converted(source: object, stored: np.ndarray, dtype: DType | None) -> np.ndarray:
    """A copy of a stored array, in `dtype` if one is given. `source` names it in an error."""
    array = np.array(stored, stored.dtype.newbyteorder("="))
    if array.dtype.kind == "V" and array.dtype.names is None:  # how NumPy saves bf16, fp8 and int4
        if dtype is None or dtype.itemsize != array.itemsize:
            raise ArgumentError(
                f"{source} holds raw {array.itemsize}-byte values; name their type with --dtype"
            )
        return array.view(dtype.numpy)
    if array.dtype.kind not in "biufc":
        raise ArgumentError(f"{source} holds {array.dtype}, not numbers")
    if dtype is None or dtype.numpy == array.dtype:
        return array
    if array.dtype.kind == "c":
        raise ArgumentError(
            f"{source} holds complex numbers, which --dtype {dtype} cannot; leave --dtype out"
        )
    converted = dtype.cast(array)
    if not dtype.is_float and not np.array_equal(converted.astype(dtype.sum_type.numpy), array):
        raise ArgumentError(f"{source} holds values that --dtype {dtype} cannot; use a wider type or a float")
    return converted


def load_array(path: Path, dtype: DType | None) -> np.ndarray:
    """A .npy file's array, converted to `dtype` if one is given."""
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
    return _converted(path, mapped, dtype)


def load_archive(path: Path, dtypes: Mapping[str, DType]) -> dict[str, np.ndarray]:
    """A .npz file's arrays by name. Each name must be among `dtypes`, which says what to convert it to."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            stored = {name: np.asarray(archive[name]) for name in archive}
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ArgumentError(
            f"{path} is not a whole .npz file of numbers ({error}); write it with numpy.savez"
        ) from None
    for name in stored:
        as_choice(f"{path}: the array", name, dtypes)
    return {name: _converted(f"{name} in {path}", array, dtypes[name]) for name, array in stored.items()}


def _widened(array: np.ndarray) -> np.ndarray:
    """The array in a type that .npy can name. Widening is exact."""
    if array.dtype.isbuiltin != _USER_DEFINED:
        return array
    return array.astype(np.int8 if from_library(array.dtype.name, array.itemsize) is INT4 else np.float32)


def _archived(arrays: Mapping[str, np.ndarray]) -> bytes:
    """The bytes of a .npz file. `numpy.savez` would take an array named "file" for its own argument."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _widened(array))
    return content.getvalue()


def save_arrays(arrays: Mapping[Path, np.ndarray | Mapping[str, np.ndarray]]) -> None:
    """Write one array to a .npy file, or several by name to a .npz file.

    No file is replaced until all are written, or a full disk could leave new values with old indices.
    """
    with ExitStack() as files:
        for path, content in arrays.items():
            file = files.enter_context(replacing(path))
            if isinstance(content, np.ndarray):
                np.save(file, _widened(content))
            else:
                file.write(_archived(content))
