"""Run a function with its pooling on our kernels, in this thread alone. `accelerate` is made of this."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tilewright.backends.tensors import TORCH
from tilewright.backends.torch_private import has_saved_tensor_hooks, is_forward_mode_on
from tilewright.core.errors import TilewrightError
from tilewright.runtime.native.build import load, load_if_built
from tilewright.torch import functional
from tilewright.torch.aten import FAMILIES
from tilewright.torch.operators import connect

SUPPORTED = frozenset(name for name in vars(functional) if name.startswith(("max_", "avg_", "adaptive_")))
_DROP_INS = {
    **{getattr(torch, name): getattr(functional, name) for name in SUPPORTED if hasattr(torch, name)},
    **{getattr(nn.functional, name): getattr(functional, name) for name in SUPPORTED},
    torch.adaptive_max_pool1d: functional.adaptive_max_pool1d_with_indices,
}


class _DropInMode(TorchFunctionMode):
    """Stands in for the native module where there is no compiler. It costs each op a few microseconds."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (ours := _DROP_INS.get(func)) and args and _is_ordinary(args[0]):
            try:
                return ours(*args, **kwargs)
            except (TilewrightError, TypeError):
                pass
        return func(*args, **kwargs)


def _is_ordinary(x: object) -> bool:
    return type(x) is Tensor and not (TORCH.is_traced(x) or is_forward_mode_on() or has_saved_tensor_hooks())


def build_if_possible() -> None:
    if os.environ.get("TILEWRIGHT_NATIVE") != "0":
        try:
            load()
        except TilewrightError as error:
            warnings.warn(
                f"{error}. Until then, accelerate works from Python, at more cost to the host", stacklevel=3
            )
    _scope_setter.cache_clear()


@cache
def _scope_setter() -> Callable[[bool], bool] | None:
    if (native := load_if_built()) is None:
        return None
    operators = connect(native)
    for name in (*FAMILIES["pool"], "aten::mean.dim"):  # PyTorch's global average pooling is a mean
        operators.by_name[name].set_scoped(True)
    return native.set_scope


def run_in_scope(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling():  # a graph keeps PyTorch's own operators
        return function(*args, **kwargs)
    if (set_scope := _scope_setter()) is None:
        with _DropInMode():
            return function(*args, **kwargs)
    was_inside = set_scope(True)
    try:
        return function(*args, **kwargs)
    finally:
        set_scope(was_inside)
