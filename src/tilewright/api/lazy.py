"""Dask arrays, for which a function returns a lazy result. Nothing here imports Dask."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from tilewright.core.errors import ArgumentError

Function = TypeVar("Function", bound=Callable[..., Any])


def is_dask_array(x: object) -> bool:
    dask_array = sys.modules.get("dask.array")  # whoever holds such an array has imported its library
    return isinstance(x, getattr(dask_array, "Array", ()))


def require_known_chunks(name: str, x: Any) -> None:
    if any(size != size for sizes in x.chunks for size in sizes):
        raise ArgumentError(f"{name} has chunks of unknown size; call {name}.compute_chunk_sizes() first")


def lazy_for_dask(lazy: Callable[..., Any]) -> Callable[[Function], Function]:
    """A decorator that sends a call to `lazy` if its first argument, x, is a Dask array."""

    def decorate(eager: Function) -> Function:
        @functools.wraps(eager)
        def function(x: Any, *args: Any, **kwargs: Any) -> Any:
            return (lazy if is_dask_array(x) else eager)(x, *args, **kwargs)

        return cast(Function, function)

    return decorate
