"""A call as plain data, which can cross PyTorch's operator boundary, and the rule for its gradient."""

from __future__ import annotations

import json
import numbers
import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from tilewright.backends.tensors import view_of
from tilewright.core.dtypes import as_dtype
from tilewright.core.op import Op, Problem
from tilewright.runtime.dispatch import kernel_runner


@dataclass(frozen=True, eq=False)
class Call:
    """`options` are the arguments of the op's `describe`, by name. `config` is a dict of knobs."""

    op: Op
    options: dict[str, Any]
    config: dict[str, Any] | None = None

    @cached_property
    def encoded(self) -> tuple[str, list[Any]]:
        """JSON, and the tracer's symbols that it refers to."""
        symbols: list[Any] = []

        def plain(value: Any) -> Any:
            if isinstance(value, torch.SymInt):
                symbols.append(value)
                return {"symbol": len(symbols) - 1}
            if isinstance(value, np.ndarray | np.generic | range):
                return np.asarray(value).tolist()
            if isinstance(value, numbers.Real | torch.SymFloat):
                return float(value)
            return operator.index(value) if isinstance(value, Tensor) else as_dtype("dtype", value).name

        return json.dumps({**self.options, "config": self.config}, default=plain), symbols

    @classmethod
    def decoded(cls, op: Op, text: str, symbols: Sequence[Any]) -> Self:
        options = json.loads(
            text, object_hook=lambda found: symbols[found["symbol"]] if "symbol" in found else found
        )
        config = options.pop("config")
        return cls(op, options, config)

    def problem(self, x: Tensor, indices: Tensor | None) -> Problem:
        """It checks the arguments, and needs no data."""
        options = self.options if indices is None else self.options | {"indices": view_of(indices)}
        return self.op.describe(view_of(x), **options)

    def launch(self, x: Tensor, indices: Tensor | None) -> tuple[Tensor, ...]:
        result = kernel_runner(self.op, x, self.encoded[0], indices)(x, None, indices)
        return result if type(result) is tuple else (result,)


class Gradient(ABC):
    """The gradient of a call's first output. It holds no tensors, so one object serves many calls."""

    rules: ClassVar[dict[Op, type[Gradient]]] = {}

    def __init_subclass__(cls, op: Op) -> None:
        Gradient.rules[op] = cls

    def __init__(self, call: Call, problem: Any) -> None:
        self.call, self.problem = call, problem

    @staticmethod
    def of(call: Call, x: Tensor, indices: Tensor | None) -> Gradient:
        return Gradient.rules[call.op](call, call.problem(x, indices))

    def keep(self, x: Tensor, indices: Tensor | None, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """What `backward` needs."""
        return () if indices is None else (indices,)

    @abstractmethod
    def backward(self, dy: Tensor, *kept: Tensor) -> Tensor:
        """It is made of differentiable steps, so that gradients of gradients work."""
