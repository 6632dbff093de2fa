# Written by scripts/stubs.py from the signatures in pool.py, which has the docstrings.

from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from tilewright.api.array_types import CupyArray, CupyInput, ResultT, ScalarT, TensorT, TorchInput
from tilewright.core.instance import Config
from tilewright.ops.pool.axes import OutputSize, Padding, PerAxis

@overload
def max_pool(
    x: NDArray[ScalarT],
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> NDArray[ScalarT]: ...
@overload
def max_pool(
    x: TorchInput[TensorT],
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> TensorT: ...
@overload
def max_pool(
    x: CupyInput,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> CupyArray: ...
@overload
def max_pool(
    x: NDArray[ScalarT],
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[True],
    index_mode: str = "plane",
    index_dtype: None = None,
    out: Any = None,
    config: Config = None,
) -> tuple[NDArray[ScalarT], NDArray[np.int64]]: ...
@overload
def max_pool(
    x: NDArray[ScalarT],
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[True],
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> tuple[NDArray[ScalarT], NDArray[np.signedinteger[Any]]]: ...
@overload
def max_pool(
    x: TorchInput[TensorT],
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[True],
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> tuple[TensorT, TensorT]: ...
@overload
def max_pool(
    x: CupyInput,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[True],
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> tuple[CupyArray, CupyArray]: ...
@overload
def max_pool(
    x: NDArray[ScalarT],
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: bool,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> NDArray[ScalarT] | tuple[NDArray[ScalarT], NDArray[np.signedinteger[Any]]]: ...
@overload
def max_pool(
    x: TorchInput[TensorT],
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: bool,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> TensorT | tuple[TensorT, TensorT]: ...
@overload
def max_pool(
    x: CupyInput,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: bool,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> CupyArray | tuple[CupyArray, CupyArray]: ...
@overload
def min_pool(
    x: NDArray[ScalarT],
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> NDArray[ScalarT]: ...
@overload
def min_pool(
    x: TorchInput[TensorT],
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> TensorT: ...
@overload
def min_pool(
    x: CupyInput,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> CupyArray: ...
@overload
def min_pool(
    x: NDArray[ScalarT],
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[True],
    index_mode: str = "plane",
    index_dtype: None = None,
    out: Any = None,
    config: Config = None,
) -> tuple[NDArray[ScalarT], NDArray[np.int64]]: ...
@overload
def min_pool(
    x: NDArray[ScalarT],
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[True],
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> tuple[NDArray[ScalarT], NDArray[np.signedinteger[Any]]]: ...
@overload
def min_pool(
    x: TorchInput[TensorT],
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[True],
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> tuple[TensorT, TensorT]: ...
@overload
def min_pool(
    x: CupyInput,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: Literal[True],
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> tuple[CupyArray, CupyArray]: ...
@overload
def min_pool(
    x: NDArray[ScalarT],
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: bool,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> NDArray[ScalarT] | tuple[NDArray[ScalarT], NDArray[np.signedinteger[Any]]]: ...
@overload
def min_pool(
    x: TorchInput[TensorT],
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: bool,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> TensorT | tuple[TensorT, TensorT]: ...
@overload
def min_pool(
    x: CupyInput,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    propagate_nan: bool = True,
    return_indices: bool,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> CupyArray | tuple[CupyArray, CupyArray]: ...
@overload
def avg_pool(
    x: NDArray[ScalarT],
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
    dtype: None = None,
    rounding: str = "toward_zero",
    propagate_nan: bool = True,
    out: Any = None,
    config: Config = None,
) -> NDArray[ScalarT]: ...
@overload
def avg_pool(
    x: NDArray[ScalarT],
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
    dtype: type[ResultT] | np.dtype[ResultT],
    rounding: str = "toward_zero",
    propagate_nan: bool = True,
    out: Any = None,
    config: Config = None,
) -> NDArray[ResultT]: ...
@overload
def avg_pool(
    x: NDArray[ScalarT],
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
    dtype: Any = None,
    rounding: str = "toward_zero",
    propagate_nan: bool = True,
    out: Any = None,
    config: Config = None,
) -> NDArray[Any]: ...
@overload
def avg_pool(
    x: TorchInput[TensorT],
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
    dtype: Any = None,
    rounding: str = "toward_zero",
    propagate_nan: bool = True,
    out: Any = None,
    config: Config = None,
) -> TensorT: ...
@overload
def avg_pool(
    x: CupyInput,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
    dtype: Any = None,
    rounding: str = "toward_zero",
    propagate_nan: bool = True,
    out: Any = None,
    config: Config = None,
) -> CupyArray: ...
@overload
def lp_pool(
    x: NDArray[ScalarT],
    p: float,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    out: Any = None,
    config: Config = None,
) -> NDArray[ScalarT]: ...
@overload
def lp_pool(
    x: TorchInput[TensorT],
    p: float,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    out: Any = None,
    config: Config = None,
) -> TensorT: ...
@overload
def lp_pool(
    x: CupyInput,
    p: float,
    window: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    out: Any = None,
    config: Config = None,
) -> CupyArray: ...
@overload
def adaptive_avg_pool(
    x: NDArray[ScalarT],
    output_size: OutputSize,
    *,
    layout: str = "channels_first",
    out: Any = None,
    config: Config = None,
) -> NDArray[ScalarT]: ...
@overload
def adaptive_avg_pool(
    x: TorchInput[TensorT],
    output_size: OutputSize,
    *,
    layout: str = "channels_first",
    out: Any = None,
    config: Config = None,
) -> TensorT: ...
@overload
def adaptive_avg_pool(
    x: CupyInput,
    output_size: OutputSize,
    *,
    layout: str = "channels_first",
    out: Any = None,
    config: Config = None,
) -> CupyArray: ...
@overload
def adaptive_max_pool(
    x: NDArray[ScalarT],
    output_size: OutputSize,
    *,
    layout: str = "channels_first",
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> NDArray[ScalarT]: ...
@overload
def adaptive_max_pool(
    x: TorchInput[TensorT],
    output_size: OutputSize,
    *,
    layout: str = "channels_first",
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> TensorT: ...
@overload
def adaptive_max_pool(
    x: CupyInput,
    output_size: OutputSize,
    *,
    layout: str = "channels_first",
    propagate_nan: bool = True,
    return_indices: Literal[False] = False,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> CupyArray: ...
@overload
def adaptive_max_pool(
    x: NDArray[ScalarT],
    output_size: OutputSize,
    *,
    layout: str = "channels_first",
    propagate_nan: bool = True,
    return_indices: Literal[True],
    index_mode: str = "plane",
    index_dtype: None = None,
    out: Any = None,
    config: Config = None,
) -> tuple[NDArray[ScalarT], NDArray[np.int64]]: ...
@overload
def adaptive_max_pool(
    x: NDArray[ScalarT],
    output_size: OutputSize,
    *,
    layout: str = "channels_first",
    propagate_nan: bool = True,
    return_indices: Literal[True],
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> tuple[NDArray[ScalarT], NDArray[np.signedinteger[Any]]]: ...
@overload
def adaptive_max_pool(
    x: TorchInput[TensorT],
    output_size: OutputSize,
    *,
    layout: str = "channels_first",
    propagate_nan: bool = True,
    return_indices: Literal[True],
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> tuple[TensorT, TensorT]: ...
@overload
def adaptive_max_pool(
    x: CupyInput,
    output_size: OutputSize,
    *,
    layout: str = "channels_first",
    propagate_nan: bool = True,
    return_indices: Literal[True],
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> tuple[CupyArray, CupyArray]: ...
@overload
def adaptive_max_pool(
    x: NDArray[ScalarT],
    output_size: OutputSize,
    *,
    layout: str = "channels_first",
    propagate_nan: bool = True,
    return_indices: bool,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> NDArray[ScalarT] | tuple[NDArray[ScalarT], NDArray[np.signedinteger[Any]]]: ...
@overload
def adaptive_max_pool(
    x: TorchInput[TensorT],
    output_size: OutputSize,
    *,
    layout: str = "channels_first",
    propagate_nan: bool = True,
    return_indices: bool,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> TensorT | tuple[TensorT, TensorT]: ...
@overload
def adaptive_max_pool(
    x: CupyInput,
    output_size: OutputSize,
    *,
    layout: str = "channels_first",
    propagate_nan: bool = True,
    return_indices: bool,
    index_mode: str = "plane",
    index_dtype: Any = None,
    out: Any = None,
    config: Config = None,
) -> CupyArray | tuple[CupyArray, CupyArray]: ...
@overload
def max_unpool(
    values: NDArray[ScalarT],
    indices: Any,
    output_size: PerAxis,
    *,
    layout: str = "channels_first",
    index_mode: str = "plane",
    out: Any = None,
    config: Config = None,
) -> NDArray[ScalarT]: ...
@overload
def max_unpool(
    values: TorchInput[TensorT],
    indices: Any,
    output_size: PerAxis,
    *,
    layout: str = "channels_first",
    index_mode: str = "plane",
    out: Any = None,
    config: Config = None,
) -> TensorT: ...
@overload
def max_unpool(
    values: CupyInput,
    indices: Any,
    output_size: PerAxis,
    *,
    layout: str = "channels_first",
    index_mode: str = "plane",
    out: Any = None,
    config: Config = None,
) -> CupyArray: ...
@overload
def pool_backward(
    dy: NDArray[ScalarT],
    op: str,
    input_size: PerAxis,
    window: PerAxis | None = None,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    indices: Any = None,
    index_mode: str = "plane",
    layout: str = "channels_first",
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
    out: Any = None,
    config: Config = None,
) -> NDArray[ScalarT]: ...
@overload
def pool_backward(
    dy: TorchInput[TensorT],
    op: str,
    input_size: PerAxis,
    window: PerAxis | None = None,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    indices: Any = None,
    index_mode: str = "plane",
    layout: str = "channels_first",
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
    out: Any = None,
    config: Config = None,
) -> TensorT: ...
@overload
def pool_backward(
    dy: CupyInput,
    op: str,
    input_size: PerAxis,
    window: PerAxis | None = None,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    indices: Any = None,
    index_mode: str = "plane",
    layout: str = "channels_first",
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
    out: Any = None,
    config: Config = None,
) -> CupyArray: ...
