# The kinds of array, for the stubs beside this file. Inputs are matched by their methods and not by their
# classes, because the class of a library that is not installed would be Any, and would match everything.

from typing import Any, Protocol, TypeAlias, TypeVar

import cupy  # type: ignore[import-not-found, import-untyped, unused-ignore]
import numpy as np

ScalarT = TypeVar("ScalarT", bound=np.generic)
ResultT = TypeVar("ResultT", bound=np.generic)
FloatT = TypeVar("FloatT", bound=np.floating[Any])
IntegerT = TypeVar("IntegerT", bound=np.integer[Any] | np.bool)
TensorT = TypeVar("TensorT")
TensorT_co = TypeVar("TensorT_co", covariant=True)

class TorchInput(Protocol[TensorT_co]):
    """A torch tensor. A result has the type that `new_empty` gives: `Tensor`, also for a `Parameter`."""

    def new_empty(self, size: tuple[int, ...], /) -> TensorT_co: ...

class CupyInput(Protocol):
    """A CuPy array."""

    @property
    def __cuda_array_interface__(self) -> Any: ...
    def get(self) -> Any: ...

class DaskInput(Protocol):
    """A Dask array."""

    def rechunk(self, chunks: Any, /) -> Any: ...

CupyArray: TypeAlias = cupy.ndarray
