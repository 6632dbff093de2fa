# Written by scripts/stubs.py from the signatures in norm.py, which has the docstrings.

from typing import Any, overload

from numpy.typing import NDArray

from tilewright.api.array_types import CupyArray, CupyInput, ScalarT, TensorT, TorchInput
from tilewright.core.instance import Config

@overload
def batch_norm(
    x: NDArray[ScalarT],
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    *,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-05,
    activation: str | None = None,
    layout: str = "channels_first",
    out: Any = None,
    config: Config = None,
) -> NDArray[ScalarT]: ...
@overload
def batch_norm(
    x: TorchInput[TensorT],
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    *,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-05,
    activation: str | None = None,
    layout: str = "channels_first",
    out: Any = None,
    config: Config = None,
) -> TensorT: ...
@overload
def batch_norm(
    x: CupyInput,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    *,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-05,
    activation: str | None = None,
    layout: str = "channels_first",
    out: Any = None,
    config: Config = None,
) -> CupyArray: ...
@overload
def group_norm(
    x: NDArray[ScalarT],
    groups: int,
    weight: Any = None,
    bias: Any = None,
    *,
    eps: float = 1e-05,
    activation: str | None = None,
    layout: str = "channels_first",
    out: Any = None,
    config: Config = None,
) -> NDArray[ScalarT]: ...
@overload
def group_norm(
    x: TorchInput[TensorT],
    groups: int,
    weight: Any = None,
    bias: Any = None,
    *,
    eps: float = 1e-05,
    activation: str | None = None,
    layout: str = "channels_first",
    out: Any = None,
    config: Config = None,
) -> TensorT: ...
@overload
def group_norm(
    x: CupyInput,
    groups: int,
    weight: Any = None,
    bias: Any = None,
    *,
    eps: float = 1e-05,
    activation: str | None = None,
    layout: str = "channels_first",
    out: Any = None,
    config: Config = None,
) -> CupyArray: ...
