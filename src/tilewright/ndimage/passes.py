"""A function of `ndimage` as data: one or two passes of the same window."""

from __future__ import annotations

from typing import Any, NamedTuple

from tilewright.api.filter import window_filter
from tilewright.core.dtypes import FP32
from tilewright.core.operands import Operands
from tilewright.core.views import View
from tilewright.ops.filter.problem import FilterOptions, describe


class Pass(NamedTuple):
    """One filter. `flipped` turns its window about the element."""

    op: str
    flipped: bool = False


class Halo(NamedTuple):
    """How far a result reaches into the input along one axis, and whether that goes around the ends."""

    depth: int
    wraps: bool


class Passes(NamedTuple):
    """Filters that run one after the other. The other fields are those of `FilterOptions`."""

    steps: tuple[Pass, ...]
    size: Any
    footprint: Any
    origin: Any
    mode: Any
    cval: Any
    axes: Any

    def run(self, x: Any, dtype: Any = None, out: Any = None) -> Any:
        """Filter a whole array. Every pass but the last keeps its type."""
        for step in self.steps[:-1]:
            x = self._run_one(step, x, None, None)
        return self._run_one(self.steps[-1], x, dtype, out)

    def _run_one(self, step: Pass, x: Any, dtype: Any, out: Any) -> Any:
        return window_filter(
            x,
            step.op,
            self.size,
            self.footprint,
            origin=self.origin,
            mode=self.mode,
            cval=self.cval,
            axes=self.axes,
            flipped=step.flipped,
            dtype=dtype,
            out=out,
        )

    def halos(self, shape: tuple[int, ...]) -> list[Halo]:
        """A block with this much input around it gives the same result as the whole array.

        The depth is the same on both sides, since a reflected border turns one side into the other.
        """
        fields = self._asdict()
        steps = fields.pop("steps")
        problem = describe(Operands(x=View.dense(shape, FP32)), FilterOptions(op=steps[0].op, **fields))
        return [
            Halo(len(steps) * max(window.left, window.right), window.mode == "wrap")
            for window in problem.windows
        ]
