# Written by scripts/stubs.py from the signatures in blocks.py, which has the docstrings.

from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from tilewright.api.array_types import (
    CupyArray,
    CupyInput,
    DaskInput,
    FloatT,
    IntegerT,
    ResultT,
    ScalarT,
    TensorT,
    TorchInput,
)
from tilewright.ops.pool.axes import PerAxis

@overload
def block_reduce(
    x: NDArray[FloatT],
    block: PerAxis,
    op: str = "mean",
    *,
    edge: str = "partial",
    propagate_nan: bool = True,
    dtype: None = None,
    rounding: str = "toward_zero",
    out: Any = None,
) -> NDArray[FloatT]: ...
@overload
def block_reduce(
    x: NDArray[ScalarT],
    block: PerAxis,
    op: Literal["min", "max"],
    *,
    edge: str = "partial",
    propagate_nan: bool = True,
    dtype: None = None,
    rounding: str = "toward_zero",
    out: Any = None,
) -> NDArray[ScalarT]: ...
@overload
def block_reduce(
    x: NDArray[IntegerT],
    block: PerAxis,
    op: Literal["mean"] = "mean",
    *,
    edge: str = "partial",
    propagate_nan: bool = True,
    dtype: None = None,
    rounding: str = "toward_zero",
    out: Any = None,
) -> NDArray[np.float64]: ...
@overload
def block_reduce(
    x: NDArray[ScalarT],
    block: PerAxis,
    op: str = "mean",
    *,
    edge: str = "partial",
    propagate_nan: bool = True,
    dtype: type[ResultT] | np.dtype[ResultT],
    rounding: str = "toward_zero",
    out: Any = None,
) -> NDArray[ResultT]: ...
@overload
def block_reduce(
    x: NDArray[ScalarT],
    block: PerAxis,
    op: str = "mean",
    *,
    edge: str = "partial",
    propagate_nan: bool = True,
    dtype: Any = None,
    rounding: str = "toward_zero",
    out: Any = None,
) -> NDArray[Any]: ...
@overload
def block_reduce(
    x: DaskInput,
    block: PerAxis,
    op: str = "mean",
    *,
    edge: str = "partial",
    propagate_nan: bool = True,
    dtype: Any = None,
    rounding: str = "toward_zero",
    out: Any = None,
) -> Any: ...
@overload
def block_reduce(
    x: TorchInput[TensorT],
    block: PerAxis,
    op: str = "mean",
    *,
    edge: str = "partial",
    propagate_nan: bool = True,
    dtype: Any = None,
    rounding: str = "toward_zero",
    out: Any = None,
) -> TensorT: ...
@overload
def block_reduce(
    x: CupyInput,
    block: PerAxis,
    op: str = "mean",
    *,
    edge: str = "partial",
    propagate_nan: bool = True,
    dtype: Any = None,
    rounding: str = "toward_zero",
    out: Any = None,
) -> CupyArray: ...
