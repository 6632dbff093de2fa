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
from tilewright.ops.transpose.gpu.arguments import needs_64bit, pointers
from tilewright.ops.transpose.problem import Moves, TransposeProblem

MAX_PLANES = 8


class Planes(NamedTuple):
    """`thin` and `long` are neighbours on the interleaved side, which is the input if `splits`."""

    thin: Run
    long: Run
    rest: list[Run]
    splits: bool
    most_vector: int


def find_planes(moves: Moves) -> Planes | None:
    if moves.keeps_last_axis or moves.read_run.source != 1 or moves.runs[0].target != 1:
        return None
    found = []
    for splits, (thin, long, *rest) in ((True, by_source(moves.runs)), (False, list(moves.runs))):
        other_fastest, step = (moves.runs[0], long.source) if splits else (moves.read_run, long.target)
        if long == other_fastest and step == thin.extent <= MAX_PLANES:
            planar = [thin.target if splits else thin.source, *(step for run in rest for step in run[1:])]
            vector = min(moves.load_limit(long.extent, *planar), moves.store_limit())
            found.append(Planes(thin, long, rest, splits, vector))
    return max(found, key=lambda planes: planes.most_vector, default=None)


@dataclass(frozen=True)
class Thin(Instance[TransposeProblem]):
    """A lane holds up to `vector` pixels, and regroups them in its registers. A thread has `lanes` lanes."""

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
        if problem.input.size and find_planes(problem.moves) is None:
            yield f"it does not swap a last axis of 2 to {MAX_PLANES} elements with its dense neighbour"

    def lower(self, problem: TransposeProblem, device: Device) -> Program:
        moves = problem.moves
        planes = find_planes(moves)
        assert planes is not None
        vector, count = min(self.vector, planes.most_vector), planes.thin.extent
        planar, interleaved = ("target", "source") if planes.splits else ("source", "target")
        groups = Run(planes.long.extent // vector, planes.long.source * vector, planes.long.target * vector)
        runs, lanes = [groups, *planes.rest], self.lanes * self.warps * device.warp_size
        arguments = {
            **pointers(moves, vector, vector),
            "planar": digits(runs, planar, vector),
            "interleaved": digits(runs, interleaved, vector),
            "plane_step": getattr(planes.thin, planar) // vector,
            "count": volume(runs),
            "LANES": Static(lanes),
            "VECTOR": Static(vector),
            "PLANES": Static(count),
            "SPLITS": Static(planes.splits),
        }
        kernel = "tilewright.ops.transpose.gpu.thin_kernel:transpose_thin"
        return Program(
            (GpuLaunch(kernel, ceil_div(volume(runs), lanes), self.warps, arguments, needs_64bit(moves)),)
        )
