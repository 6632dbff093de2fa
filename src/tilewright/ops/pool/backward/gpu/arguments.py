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
from tilewright.ops.pool.gpu.arguments import Geometry
from tilewright.ops.pool.gpu.reducer import GpuWindowReducer
from tilewright.ops.pool.strides import Strides


@dataclass(frozen=True)
class GradientArrays:
    """The gradient's arrays on five axes.

    `geometry` is the pooling's, with dx as its x. `inputs` has dy and the indices, each with its strides.
    Without indices, dy stands in for them.
    """

    problem: BackwardProblem
    geometry: Geometry
    inputs: tuple[tuple[View, Strides], ...]

    @classmethod
    def of(cls, problem: BackwardProblem, *, for_rows: bool = False) -> GradientArrays:
        dy, indices = problem.input, problem.indices or problem.input
        outputs = Operands(y=dy, indices=indices)
        geometry = Geometry.of(replace(problem.forward, inputs=Operands(x=problem.output), outputs=outputs))
        geometry = geometry.for_rows() if for_rows else geometry
        return cls(problem, geometry, tuple(zip((dy, indices), geometry.outputs, strict=True)))

    def max_channel_vector(self) -> int:
        """The most neighbouring channels that one aligned load or store can move."""
        arrays = (*self.inputs, (self.problem.output, self.geometry.x))
        if any(strides.c != 1 for _, strides in arrays) or not self.problem.forward.channels_last:
            return 1
        return min(view.vector_limit(self.geometry.channels, s.n, *s[2:]) for view, s in arrays)

    def channel_vector_objections(self, vector: int) -> Iterable[str]:
        if vector > (limit := self.max_channel_vector()):
            yield f"the layouts, channel count and alignment allow loads of {limit} channel(s), not {vector}"

    def has_64bit_offsets(self, lanes: int) -> bool:
        reaches = [view.reach for view in self.problem.operands]
        return self.geometry.has_64bit_offsets(lanes) or needs_64bit_offsets(
            *(2 * reach for reach in reaches)
        )

    def buffers(self, load_vector: int, store_vector: int) -> dict[str, Any]:
        """The first arguments of a kernel: its pointers, and their strides in vectors."""
        (_, dy_strides), (_, index_strides) = self.inputs
        operands = self.problem.operands
        return {
            "dy": Pointer.to(operands, "dy", load_vector),
            "indices": Pointer.to(operands, "indices" if self.problem.indices else "dy", load_vector),
            "dx": Pointer.to(operands, "dx", store_vector),
            "dy_strides": dy_strides.in_vectors(load_vector),
            "index_strides": index_strides.in_vectors(load_vector),
            "dx_strides": self.geometry.x.in_vectors(store_vector),
        }

    def reducer(self, device: Device) -> Static:
        """The pooling's reducer, in the type that gradients are added in."""
        dtype = self.problem.input.dtype
        reducer = GpuWindowReducer.of(self.problem.forward, device, fixed_window=False)
        # An average's gradient repeats values. Where one E4M3 conversion fills both halves of a word,
        # NVIDIA's assembler leaves garbage in the upper one, so this type takes the portable path.
        codec = Codec(dtype, default_work_type(dtype), 0 if dtype is FP8_E4M3 else device.sm)
        ranking = replace(reducer.ranking, op="max", nan="last", codec=codec)
        return Static(replace(reducer, ranking=ranking))
