"""A checked call of `block_reduce`, and the pooling that it equals."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from tilewright.core.arguments import INT32_MAX, INT64_MAX, as_choice, as_flag, as_int, is_sequence
from tilewright.core.dtypes import BOOL, DType, require_computable
from tilewright.core.errors import ArgumentError, show
from tilewright.ops.pool.problem import ROUNDINGS, PoolOptions
from tilewright.ops.reduce.problem import result_type

_OPS = ("mean", "sum", "max", "min")
_SPATIAL_LETTERS = {1: "W", 2: "HW", 3: "DHW"}


@dataclass(frozen=True)
class Blocking:
    """Blocks over an array. `shape` is the part of it that they cover, which leaves out a trimmed edge."""

    shape: tuple[int, ...]
    block: tuple[int, ...]
    op: str
    source: DType
    result: DType
    propagate_nan: bool
    rounding: str

    @classmethod
    def read(
        cls,
        shape: Sequence[int],
        source: DType,
        block: Any,
        op: Any,
        *,
        edge: Any,
        propagate_nan: Any,
        dtype: Any,
        rounding: Any,
    ) -> Self:
        require_computable(source)
        if is_sequence(block) and len(block) != len(shape):
            raise ArgumentError(
                f"block={show(block)} has {len(block)} entries, and x has shape {tuple(shape)}; "
                "pass an int or one per axis, with 1 for an axis that stays"
            )
        entries = block if is_sequence(block) else [block] * max(len(shape), 1)
        sizes = [as_int("block", entry, 1, INT64_MAX) for entry in entries][: len(shape)]
        result = result_type(source, as_choice("op", op, _OPS), dtype)
        if as_choice("rounding", rounding, ROUNDINGS) == "nearest" and op != "mean":
            raise ArgumentError(f"rounding='nearest' applies only to a mean, and op={op!r}; leave it out")
        if as_choice("edge", edge, ("partial", "trim")) == "trim":
            shape = [extent - extent % size for extent, size in zip(shape, sizes, strict=True)]
        sizes = [max(1, min(size, extent)) for extent, size in zip(shape, sizes, strict=True)]
        flag = as_flag("propagate_nan", propagate_nan)
        return cls(tuple(shape), tuple(sizes), op, source, result, flag, rounding)

    @property
    def result_shape(self) -> tuple[int, ...]:
        return tuple((extent + size - 1) // size for extent, size in zip(self.shape, self.block, strict=True))

    @property
    def adds(self) -> bool:
        return self.op in ("mean", "sum")

    def permuted(self, order: Sequence[int]) -> Self:
        shape, block = (tuple(values[axis] for axis in order) for values in (self.shape, self.block))
        return replace(self, shape=shape, block=block)

    def over(self, shape: Sequence[int]) -> Self:
        """The same blocks over a part of the array that starts at a block's corner."""
        return replace(self, shape=tuple(shape))

    @property
    def pooling(self) -> PoolOptions | None:
        """The options of a pooling with the same result, if there is one.

        Axes that stay, at either end, become its batch and its channels. At most three may be left.
        """
        block = self.block
        has_result_type = self.result is not BOOL if self.adds else self.result is self.source
        if not has_result_type or 0 in self.shape or math.prod(block) > INT32_MAX:
            return None
        after = "C" if len(block) > 1 and block[-1] == 1 else ""
        block = block[: len(block) - len(after)]
        before = ""
        for letters in ("N",) if after else ("C", "NC"):
            if len(block) > len(letters) and math.prod(block[: len(letters)]) == 1:
                before = letters
        window = block[len(before) :]
        if len(window) not in _SPATIAL_LETTERS:
            return None
        options = PoolOptions(
            op="avg" if self.adds else self.op,
            layout=before + _SPATIAL_LETTERS[len(window)] + after,
            window=window,
            ceil_mode=any(extent % size for extent, size in zip(self.shape, self.block, strict=True)),
        )
        if not self.adds:
            return replace(options, propagate_nan=self.propagate_nan)
        return replace(
            options,
            divisor=1 if self.op == "sum" else None,
            dtype=self.result.name,
            rounding=self.rounding,
            skip_nan=not self.propagate_nan,
        )


# Checks a call's other arguments against the shape and the type of its input.
ReadBlocking = Callable[[tuple[int, ...], DType], Blocking]
