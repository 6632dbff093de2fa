"""The arguments that every kernel of the gradient takes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from tilewright.backends.gpu.codec import Codec, default_work_type
from tilewright.backends.gpu.limits import needs_64bit_offsets
from tilewright.core.device import Device
from tilewright.core.dtypes import FP8_E4M3
from tilewright.core.operands import Operands
from tilewright.core.program import Pointer, Static
from tilewright.core.views import View
from tilewright.ops.pool.backward.problem import BackwardProblem
from tilewright.ops.pool.gpu.arguments import Geometry, Rule, Strides


@dataclass(frozen=True)
class Sides:
    """The pooling's geometry, whose x is dx, and the strides of dy and the indices on the same five axes."""

    problem: BackwardProblem
    geometry: Geometry
    read: tuple[tuple[View, Strides], ...]

    @classmethod
    def of(cls, problem: BackwardProblem, *, signals_as_rows: bool = False) -> Sides:
        def geometry(y: View) -> Geometry:
            pooling = replace(problem.forward, inputs=Operands(x=problem.output), outputs=Operands(y=y))
            return Geometry.of(pooling, signals_as_rows=signals_as_rows)

        views = (problem.input, problem.indices or problem.input)
        return cls(problem, geometry(problem.input), tuple((view, geometry(view).y) for view in views))

    def channel_vector(self) -> int:
        """The most neighbouring channels that one aligned load or store can move."""
        arrays = (*self.read, (self.problem.output, self.geometry.x))
        if any(steps.c != 1 for _, steps in arrays) or not self.problem.forward.channels_last:
            return 1
        return min(view.vector_limit(self.geometry.channels, s.n, *s[2:]) for view, s in arrays)

    def channel_vector_objections(self, vector: int) -> Iterable[str]:
        if vector > (most := self.channel_vector()):
            yield f"the layouts, channel count and alignment allow loads of {most} channel(s), not {vector}"

    def is_wide(self, lanes: int) -> bool:
        reaches = [view.reach for view in self.problem.operands]
        return self.geometry.is_wide(lanes) or needs_64bit_offsets(*(2 * reach for reach in reaches))

    def buffers(self, load_vector: int, store_vector: int) -> dict[str, Any]:
        """The first parameters of a kernel. Strides count vectors."""
        (_, dy_steps), (_, index_steps) = self.read
        operands = self.problem.operands
        return {
            "dy": Pointer.to(operands, "dy", load_vector),
            "indices": Pointer.to(operands, "indices" if self.problem.indices else "dy", load_vector),
            "dx": Pointer.to(operands, "dx", store_vector),
            "dy_strides": dy_steps.in_vectors(load_vector),
            "index_strides": index_steps.in_vectors(load_vector),
            "dx_strides": self.geometry.x.in_vectors(store_vector),
        }

    def rule(self, device: Device) -> Static:
        """The pooling's rule, in the type that gradients are added in."""
        dtype, rule = self.problem.input.dtype, Rule.of(self.problem.forward, device, fixed_window=False)
        # An average's gradient repeats values. Where one E4M3 conversion fills both halves of a word,
        # NVIDIA's assembler leaves garbage in the upper one, so this type takes the portable path.
        codec = Codec(dtype, default_work_type(dtype), 0 if dtype is FP8_E4M3 else device.sm)
        ranking = replace(rule.ranking, op="max", nan="last", codec=codec)
        return Static(replace(rule, ranking=ranking))
