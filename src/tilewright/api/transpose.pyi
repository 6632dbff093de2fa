# Written by scripts/stubs.py from the signatures in transpose.py, which has the docstrings.

from collections.abc import Sequence
from typing import Any, overload

from numpy.typing import NDArray

from tilewright.api.array_types import (
    CupyArray,
    CupyInput,
    ScalarT,
    TensorT,
    TorchInput,
)
from tilewright.core.instance import Config

@overload
def transpose(
    x: NDArray[ScalarT], perm: Sequence[int] | None = None, *, out: Any = None, config: Config = None
) -> NDArray[ScalarT]: ...
@overload
def transpose(
    x: TorchInput[TensorT], perm: Sequence[int] | None = None, *, out: Any = None, config: Config = None
) -> TensorT: ...
@overload
def transpose(
    x: CupyInput, perm: Sequence[int] | None = None, *, out: Any = None, config: Config = None
) -> CupyArray: ...
@overload
def convert_layout(
    x: NDArray[ScalarT], src: str, dst: str, *, out: Any = None, config: Config = None
) -> NDArray[ScalarT]: ...
@overload
def convert_layout(
    x: TorchInput[TensorT], src: str, dst: str, *, out: Any = None, config: Config = None
) -> TensorT: ...
@overload
def convert_layout(
    x: CupyInput, src: str, dst: str, *, out: Any = None, config: Config = None
) -> CupyArray: ...
