# Written by scripts/stubs.py from the signatures in reduce.py, which has the docstrings.

from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from tilewright.api.array_types import (
    CupyArray,
    CupyInput,
    FloatT,
    IntegerT,
    ResultT,
    ScalarT,
    TensorT,
    TorchInput,
)
from tilewright.core.instance import Config
from tilewright.ops.reduce.problem import Axes

@overload
def reduce(
    x: NDArray[ScalarT],
    op: Literal["any", "all"],
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_dtype: Any = None,
    dtype: None = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> NDArray[np.bool_]: ...
@overload
def reduce(
    x: NDArray[FloatT],
    op: str,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_dtype: Any = None,
    dtype: None = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> NDArray[FloatT]: ...
@overload
def reduce(
    x: NDArray[ScalarT],
    op: Literal["min", "max", "avg"],
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_dtype: Any = None,
    dtype: None = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> NDArray[ScalarT]: ...
@overload
def reduce(
    x: NDArray[IntegerT],
    op: Literal["mean", "var", "std"],
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_dtype: Any = None,
    dtype: None = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> NDArray[np.float64]: ...
@overload
def reduce(
    x: NDArray[IntegerT],
    op: Literal["sum", "add", "prod", "mul", "absmax", "norm1", "sum_square"],
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_dtype: Any = None,
    dtype: None = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> NDArray[np.int64]: ...
@overload
def reduce(
    x: NDArray[ScalarT],
    op: str,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_dtype: Any = None,
    dtype: type[ResultT] | np.dtype[ResultT],
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> NDArray[ResultT]: ...
@overload
def reduce(
    x: NDArray[ScalarT],
    op: str,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_dtype: Any = None,
    dtype: Any = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> NDArray[Any]: ...
@overload
def reduce(
    x: TorchInput[TensorT],
    op: str,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_dtype: Any = None,
    dtype: Any = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> TensorT: ...
@overload
def reduce(
    x: CupyInput,
    op: str,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_dtype: Any = None,
    dtype: Any = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> CupyArray: ...
@overload
def reduce(
    x: NDArray[FloatT],
    op: str,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[True],
    index_dtype: None = None,
    dtype: None = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> tuple[NDArray[FloatT], NDArray[np.int64]]: ...
@overload
def reduce(
    x: NDArray[ScalarT],
    op: Literal["min", "max", "avg"],
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[True],
    index_dtype: None = None,
    dtype: None = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> tuple[NDArray[ScalarT], NDArray[np.int64]]: ...
@overload
def reduce(
    x: NDArray[ScalarT],
    op: str,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[True],
    index_dtype: None = None,
    dtype: Any = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> tuple[NDArray[Any], NDArray[np.int64]]: ...
@overload
def reduce(
    x: NDArray[ScalarT],
    op: str,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[True],
    index_dtype: Any = None,
    dtype: Any = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> tuple[NDArray[Any], NDArray[np.signedinteger[Any]]]: ...
@overload
def reduce(
    x: TorchInput[TensorT],
    op: str,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[True],
    index_dtype: Any = None,
    dtype: Any = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> tuple[TensorT, TensorT]: ...
@overload
def reduce(
    x: CupyInput,
    op: str,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[True],
    index_dtype: Any = None,
    dtype: Any = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> tuple[CupyArray, CupyArray]: ...
@overload
def reduce(
    x: NDArray[ScalarT],
    op: str,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: bool,
    index_dtype: Any = None,
    dtype: Any = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> NDArray[Any] | tuple[NDArray[Any], NDArray[np.signedinteger[Any]]]: ...
@overload
def reduce(
    x: TorchInput[TensorT],
    op: str,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: bool,
    index_dtype: Any = None,
    dtype: Any = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> TensorT | tuple[TensorT, TensorT]: ...
@overload
def reduce(
    x: CupyInput,
    op: str,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: bool,
    index_dtype: Any = None,
    dtype: Any = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> CupyArray | tuple[CupyArray, CupyArray]: ...
@overload
def reduce(
    x: NDArray[ScalarT],
    op: tuple[str, ...] | list[str],
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_dtype: Any = None,
    dtype: Any = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> tuple[NDArray[Any], ...]: ...
@overload
def reduce(
    x: TorchInput[TensorT],
    op: tuple[str, ...] | list[str],
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_dtype: Any = None,
    dtype: Any = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> tuple[TensorT, ...]: ...
@overload
def reduce(
    x: CupyInput,
    op: tuple[str, ...] | list[str],
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_dtype: Any = None,
    dtype: Any = None,
    alpha: float = 1,
    beta: float = 0,
    correction: float = 0,
    out: Any = None,
    config: Config = None,
) -> tuple[CupyArray, ...]: ...
@overload
def argmax(
    x: NDArray[ScalarT],
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    index_dtype: None = None,
    out: Any = None,
    config: Config = None,
) -> NDArray[np.int64]: ...
@overload
def argmax(
    x: NDArray[ScalarT],
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    index_dtype: type[ResultT] | np.dtype[ResultT],
    out: Any = None,
    config: Config = None,
) -> NDArray[ResultT]: ...
@overload
def argmax(
    x: NDArray[ScalarT],
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> NDArray[np.signedinteger[Any]]: ...
@overload
def argmax(
    x: TorchInput[TensorT],
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> TensorT: ...
@overload
def argmax(
    x: CupyInput,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> CupyArray: ...
@overload
def argmin(
    x: NDArray[ScalarT],
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    index_dtype: None = None,
    out: Any = None,
    config: Config = None,
) -> NDArray[np.int64]: ...
@overload
def argmin(
    x: NDArray[ScalarT],
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    index_dtype: type[ResultT] | np.dtype[ResultT],
    out: Any = None,
    config: Config = None,
) -> NDArray[ResultT]: ...
@overload
def argmin(
    x: NDArray[ScalarT],
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> NDArray[np.signedinteger[Any]]: ...
@overload
def argmin(
    x: TorchInput[TensorT],
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> TensorT: ...
@overload
def argmin(
    x: CupyInput,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    propagate_nan: bool = True,
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> CupyArray: ...
