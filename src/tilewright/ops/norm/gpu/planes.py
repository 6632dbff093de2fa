"""The two variants whose vectors lie along the pixels of a channel, as `fold_planes` has them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tilewright.backends.gpu.limits import register_cap
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.operands import Operands
from tilewright.core.program import Divider, Program
from tilewright.ops.norm.folding import Folding, fold_planes, has_planes
from tilewright.ops.norm.gpu.arguments import NormLaunches, widest_vector
from tilewright.ops.norm.gpu.partials import PartialsShape, count_splits, finish_launch, split_workspaces
from tilewright.ops.norm.problem import NormProblem

_NO_PLANES = "it needs channels-first memory with more than one pixel"
_APPLY_WARPS = 4


class PlaneSizes(NamedTuple):
    """The sizes of a `Folding`, in vectors. `plane`, `channels` and `group` are dividers."""

    plane: Any
    channels: Any
    group: Any
    column_vectors: Any
    all_vectors: Any

    @classmethod
    def of(cls, folding: Folding, vector: int) -> PlaneSizes:
        plane = folding.inner // vector
        dividers = map(Divider.of, (plane, folding.columns, folding.cohort_columns))
        column_vectors = folding.rows * plane
        return cls._make((*dividers, column_vectors, folding.batches * folding.columns * column_vectors))


@dataclass(frozen=True)
class PlanesInstance(Instance[NormProblem]):
    """Three launches: sums over planes, their merge, and the elementwise pass. Inference needs only one.

    A thread of the sums has `unroll` loads of each input in flight. They are split into about `resident`
    programs for each multiprocessor. A thread of the elementwise pass takes `repeat` vectors.
    """

    variant = "planes"
    pattern = "norm_planes_u{unroll}_r{resident}_n{repeat}_w{warps}"

    unroll: int = knob(4, powers_of_two(8))
    resident: int = knob(8, (1, 2, 3, 4, 6, 8, 16, 32))
    repeat: int = knob(2, powers_of_two(8))
    warps: int = knob(4, powers_of_two(16))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(4, 4, 4, 8), cls(2, 16, 1, 4), cls(4, 32, 2, 1))

    def objections(self, problem: NormProblem, device: Device) -> Iterable[str]:
        if not has_planes(problem):
            yield _NO_PLANES

    def lower(self, problem: NormProblem, device: Device) -> Program:
        folding = fold_planes(problem)
        vector = widest_vector(problem, folding.inner)
        sizes = PlaneSizes.of(folding, vector)
        threads = self.warps * device.warp_size
        tasks = folding.batches * folding.columns
        splits = count_splits(
            tasks, ceil_div(sizes.column_vectors, threads * self.unroll), self.resident, device
        )
        launches = NormLaunches(problem, device, vector, split_workspaces(problem, folding, splits))
        lanes = _APPLY_WARPS * device.warp_size * self.repeat
        programs = ceil_div(sizes.all_vectors, lanes)
        apply = launches.of(
            "planes_kernel:apply_planes", programs, _APPLY_WARPS, sizes=sizes, LANES=lanes, VECTOR=vector
        )
        if not problem.needs_sums:
            return Program((apply,))
        sums = launches.of(
            "planes_kernel:sum_planes",
            tasks * splits,
            self.warps,
            register_cap(self.warps, threads * vector * self.unroll),
            sizes=sizes,
            partials=PartialsShape.of(folding, splits),
            LANES=threads,
            VECTOR=vector,
            UNROLL=self.unroll,
        )
        return Program((sums, finish_launch(launches, folding, splits), apply), launches.workspaces)


@dataclass(frozen=True)
class ChannelsInstance(Instance[NormProblem]):
    """A batch norm in one launch. A program sums one channel, and at once reads it again from the cache.

    A thread has `unroll` loads of each input in flight.
    """

    variant = "channels"
    pattern = "norm_channels_u{unroll}_w{warps}"

    unroll: int = knob(4, powers_of_two(8))
    warps: int = knob(16, powers_of_two(32))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(8, 16), cls(4, 8), cls(2, 16))

    def objections(self, problem: NormProblem, device: Device) -> Iterable[str]:
        if problem.groups is not None or not problem.training:
            yield "it takes only a batch norm in training"
        if not has_planes(problem):
            yield _NO_PLANES
        if self.warps * device.warp_size > 1024:
            yield "a program may have 1024 threads at most"

    def lower(self, problem: NormProblem, device: Device) -> Program:
        vector = widest_vector(problem, problem.pixels)
        threads = self.warps * device.warp_size
        launch = NormLaunches(problem, device, vector, Operands()).of(
            "planes_kernel:normalize_channels",
            problem.channels,
            self.warps,
            register_cap(self.warps, threads * vector * self.unroll),
            sizes=PlaneSizes.of(fold_planes(problem), vector),
            LANES=threads,
            VECTOR=vector,
            UNROLL=self.unroll,
        )
        return Program((launch,))
