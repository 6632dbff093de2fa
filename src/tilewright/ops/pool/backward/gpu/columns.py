"""The variant for windows that share no elements, or only their edges as adaptive ones do."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, even_part, powers_of_two
from tilewright.core.program import Divider, GpuLaunch, Program, Static
from tilewright.ops.pool.axes import Axis
from tilewright.ops.pool.backward.gpu.arguments import GradientArrays
from tilewright.ops.pool.backward.problem import BackwardProblem
from tilewright.ops.pool.gpu.arguments import LaneDividers


@dataclass(frozen=True)
class ColumnsShape:
    """A lane has `vector` channels of `columns` columns. So many windows may hold one along each axis."""

    threads: int
    vector: int
    columns: int
    depth_holders: int
    width_holders: int


def max_vector(problem: BackwardProblem) -> int:
    """The most elements that one store can take."""
    if problem.forward.channels_last:
        return GradientArrays.of(problem).max_channel_vector()
    return problem.output.vector_limit(problem.forward.axes[-1].size)


@dataclass(frozen=True)
class GradientColumns(Instance[BackwardProblem]):
    """The variant in which a lane stores one vector in each row of a strip of about `rows` rows."""

    variant = "columns"
    pattern = "pool_backward_columns_v{vector}_t{rows}_w{warps}"

    vector: int = knob(1, powers_of_two(8))
    rows: int = knob(16, powers_of_two(256))
    warps: int = knob(4, powers_of_two(16))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return map(cls, powers_of_two(8))

    def objections(self, problem: BackwardProblem, device: Device) -> Iterable[str]:
        forward = problem.forward
        if forward.adaptive and not all(0 < axis.out <= axis.size for axis in forward.axes):
            yield "an axis has more windows than elements, or none"
        if not forward.adaptive and any(a.window > a.stride or a.dilation > 1 for a in forward.axes):
            yield "its windows overlap or are dilated"
        if self.vector > (limit := max_vector(problem)):
            yield f"the arrays are aligned for vectors of {limit} element(s), not {self.vector}"

    def lower(self, problem: BackwardProblem, device: Device) -> Program:
        arrays, forward = GradientArrays.of(problem), problem.forward
        depth, height, width = forward.axes3

        def holders(axis: Axis) -> int:
            return 2 if forward.adaptive and axis.size % axis.out else 1

        vector, columns = (self.vector, 1) if forward.channels_last else (1, self.vector)
        shape = ColumnsShape(self.warps * device.warp_size, vector, columns, holders(depth), holders(width))
        group, planes = (forward.channels // vector, 1) if forward.channels_last else (1, forward.channels)
        lanes = problem.output.size // (height.size * self.vector)
        strip_rows = even_part(height.size, self.rows)
        if height.stride <= self.rows:  # whole windows, so that each is loaded once
            strip_rows = ceil_div(strip_rows, height.stride) * height.stride
        strips = ceil_div(height.size, strip_rows)
        arguments = {
            **arrays.buffers(vector, self.vector),
            "params": arrays.geometry.params(fixed_window=True),
            "dividers": LaneDividers.of(1, group, width.size // columns, 1, depth.size, planes),
            "strips": Divider.of(strips),
            "strip_rows": strip_rows,
            "REDUCER": arrays.reducer(device),
            "SHAPE": Static(shape),
        }
        kernel = "tilewright.ops.pool.backward.gpu.columns_kernel:pool_backward_columns"
        programs = ceil_div(lanes, shape.threads) * strips
        return Program((GpuLaunch(kernel, programs, self.warps, arguments, arrays.has_64bit_offsets(lanes)),))
