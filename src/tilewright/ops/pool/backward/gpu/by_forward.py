"""The variant that runs an average's gradient as an average.

At stride 1 with one divisor, the gradient is the same average of dy, with mirrored padding.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.operands import Operands
from tilewright.core.program import GpuLaunch, Program
from tilewright.ops.pool.backward.problem import BackwardProblem
from tilewright.ops.pool.gpu import heuristic


@dataclass(frozen=True)
class ByForward(Instance[BackwardProblem]):
    """The variant that runs whichever instance pooling's heuristic picks for that average."""

    variant = "forward"
    pattern = "pool_backward_by_forward"

    def objections(self, problem: BackwardProblem, device: Device) -> Iterable[str]:
        forward = problem.forward
        if forward.op != "avg" or not forward.fixed_divisor or forward.adaptive:
            yield "it is no average whose windows all have the same divisor"
        if any(axis.stride > 1 or max(axis.left, axis.right) >= axis.span for axis in forward.axes):
            yield "a stride is not 1, or the padding is as wide as a window"

    def lower(self, problem: BackwardProblem, device: Device) -> Program:
        forward = problem.forward
        axes = tuple(
            replace(a, size=a.out, out=a.size, left=a.span - 1 - a.left, right=a.span - 1 - a.right)
            for a in forward.axes
        )
        inputs = Operands(x=problem.input)
        outputs = Operands(y=problem.output)
        mirrored = replace(forward, inputs=inputs, outputs=outputs, axes=axes, divisor=forward.fixed_divisor)
        program = heuristic.choose(mirrored, device).lower(mirrored, device)
        launches = (
            each.renamed({"x": "dy", "y": "dx"}) for each in program.launches if isinstance(each, GpuLaunch)
        )
        return replace(program, launches=tuple(launches))
