"""The variant for the gradient of wide maxima and minima at stride 1. See `separable_kernel`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import Divider, Program
from tilewright.ops.pool.backward.gpu.patch import GradientPatchInstance, GradientPixels, GradientRows
from tilewright.ops.pool.backward.problem import BackwardProblem

_MAX_WINDOW = 31
_MAX_COMPARISONS = 512  # unrolled in one step of a lane


@dataclass(frozen=True)
class GradientSeparable(Instance[BackwardProblem]):
    """The variant in which a lane takes `columns` columns down a strip of at most `rows` rows.

    Its vectors hold channels in channels-last, and columns in channels-first.
    """

    variant = "separable"
    pattern = "pool_backward_separable_v{vector}_t{rows}x{columns}_w{warps}"

    vector: int = knob(1, powers_of_two(8))
    rows: int = knob(32, powers_of_two(256))
    columns: int = knob(4, powers_of_two(8))
    warps: int = knob(4, powers_of_two(16))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(vector, 32, columns) for vector in (1, 2, 4) for columns in (2, 4))

    def _top_row(self, problem: BackwardProblem) -> GradientPatchInstance:
        """The patch of one row, whose loads and stores a lane repeats."""
        if problem.forward.has_pixels:
            return GradientPixels(self.vector, 1, 1, self.columns, self.warps, group=64)
        return GradientRows(self.vector, 1, 1, self.columns, self.warps)

    def objections(self, problem: BackwardProblem, device: Device) -> Iterable[str]:
        forward = problem.forward
        if not problem.has_winners or forward.index_mode == "flat":
            yield "it needs a pooling's own indices, as autograd has them, and no flat ones"
        if len(forward.axes) != 2 or forward.adaptive or any(a.stride * a.dilation > 1 for a in forward.axes):
            yield "it needs 2-D windows with a stride and a dilation of 1"
        if not all(max(a.left, a.right) < a.window <= _MAX_WINDOW for a in forward.axes):
            yield f"a window must be longer than its padding, and at most {_MAX_WINDOW}"
        count = forward.axes[-1].window * self.columns * (self.vector if forward.has_pixels else 1)
        if count > _MAX_COMPARISONS:
            yield f"a step would unroll {count} comparisons, and the limit is {_MAX_COMPARISONS}"
        yield from self._top_row(problem).vector_objections(problem)

    def lower(self, problem: BackwardProblem, device: Device) -> Program:
        height, width = problem.forward.axes
        strips = ceil_div(height.size, self.rows)
        strip_rows = ceil_div(height.size, strips)
        steps = min(strip_rows + height.window - 1, height.out)
        launch = self._top_row(problem).launch(problem, device, strips)
        own = {"width": Divider.of(width.size), "strip_rows": strip_rows, "steps": steps}
        kernel = "tilewright.ops.pool.backward.gpu.separable_kernel:pool_backward_separable"
        return Program((replace(launch, kernel=kernel, arguments={**launch.arguments, **own}),))
