"""The variant for a thin axis, such as the colours of an image: it moves between planes and pixels."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from tilewright.core.axes import Run, by_source, digits, volume
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import GpuLaunch, Program, Static
from tilewright.ops.transpose.gpu.arguments import has_64bit_offsets, pointers
from tilewright.ops.transpose.problem import TransposeProblem, WordTranspose

MAX_PLANES = 8


class ThinAxes(NamedTuple):
    """The axes of a transpose between pixels and planes.

    In the array of pixels, `thin` is the fastest axis and `long` the next. With `splits` that array is the
    input, and otherwise the result.
    """

    thin: Run
    long: Run
    rest: list[Run]
    splits: bool
    max_vector: int


def find_planes(transpose: WordTranspose) -> ThinAxes | None:
    """The transpose as one between pixels and planes, if it is one. Of two ways, that with larger vectors."""
    if transpose.keeps_last_axis or transpose.read_run.source != 1 or transpose.write_run.target != 1:
        return None
    found = []
    for splits in (True, False):
        if splits:
            thin, long, *rest = by_source(transpose.runs)
            fits = long == transpose.write_run and long.source == thin.extent
            plane_stride = thin.target
        else:
            thin, long, *rest = transpose.runs
            fits = long == transpose.read_run and long.target == thin.extent
            plane_stride = thin.source
        if fits and thin.extent <= MAX_PLANES:
            strides = [stride for run in rest for stride in (run.source, run.target)]
            vector = min(transpose.load_limit(long.extent, plane_stride, *strides), transpose.store_limit())
            found.append(ThinAxes(thin, long, rest, splits, vector))
    return max(found, key=lambda planes: planes.max_vector, default=None)


@dataclass(frozen=True)
class Thin(Instance[TransposeProblem]):
    """The variant in which a lane regroups up to `vector` pixels in registers. A thread has `lanes` lanes."""

    variant = "thin"
    pattern = "transpose_thin_v{vector}_l{lanes}_w{warps}"
    writes_strided = True

    vector: int = knob(16, powers_of_two(16))
    lanes: int = knob(1, powers_of_two(8))
    warps: int = knob(4, powers_of_two(16))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(8, 2), cls(4, 4))

    def objections(self, problem: TransposeProblem, device: Device) -> Iterable[str]:
        if problem.input.size and find_planes(problem.in_words) is None:
            yield f"it does not swap a last axis of 2 to {MAX_PLANES} elements with its dense neighbour"

    def lower(self, problem: TransposeProblem, device: Device) -> Program:
        transpose = problem.in_words
        planes = find_planes(transpose)
        assert planes is not None
        vector = min(self.vector, planes.max_vector)
        planar, interleaved = ("target", "source") if planes.splits else ("source", "target")
        groups = Run(planes.long.extent // vector, planes.long.source * vector, planes.long.target * vector)
        runs = [groups, *planes.rest]
        lanes = self.lanes * self.warps * device.warp_size
        arguments = {
            **pointers(transpose, vector, vector),
            "planar": digits(runs, planar, vector),
            "interleaved": digits(runs, interleaved, vector),
            "plane_step": getattr(planes.thin, planar) // vector,
            "count": volume(runs),
            "LANES": Static(lanes),
            "VECTOR": Static(vector),
            "PLANES": Static(planes.thin.extent),
            "SPLITS": Static(planes.splits),
        }
        kernel = "tilewright.ops.transpose.gpu.thin_kernel:transpose_thin"
        return Program(
            (
                GpuLaunch(
                    kernel, ceil_div(volume(runs), lanes), self.warps, arguments, has_64bit_offsets(transpose)
                ),
            )
        )
