"""The variant that holds whole cohorts in registers, and so reads its inputs once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tilewright.backends.gpu.limits import SECTOR_BYTES
from tilewright.backends.gpu.shared_memory import shared_objections
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, next_power_of_two, powers_of_two
from tilewright.core.operands import Operands
from tilewright.core.program import Divider, Program
from tilewright.ops.norm.folding import Folding, has_planes
from tilewright.ops.norm.gpu.arguments import NormLaunches, widest_vector
from tilewright.ops.norm.gpu.partials import PartialsShape, finish_launch, partials_workspace
from tilewright.ops.norm.problem import NormProblem

_MAX_THREADS = 1024
_REGISTERS = 64 << 10  # of a program
_MAX_THREAD_LOADS = 16  # each has its own address and mask, and more of them spill


class HeldBlock(NamedTuple):
    """What one program holds: `rows` runs of `run` adjacent elements, which start `pitch` apart.

    A batch has `blocks` blocks, which start `block_step` apart. `channel_axis` is the block's axis along
    which the channel changes, or -1 if it has one channel.
    """

    rows: int
    run: int
    pitch: int
    blocks: int
    block_step: int
    channel_axis: int

    @classmethod
    def of(cls, problem: NormProblem) -> HeldBlock:
        channels, pixels = problem.channels, problem.pixels
        if problem.groups is not None:
            group = channels // problem.groups
            if has_planes(problem):
                return cls(group, pixels, pixels, problem.groups, group * pixels, 0)
            return cls(pixels, group, channels, problem.groups, group, 1)
        if has_planes(problem):
            return cls(problem.batch, pixels, channels * pixels, channels, pixels, -1)
        run = min(SECTOR_BYTES // problem.x.dtype.itemsize, next_power_of_two(channels))
        return cls(problem.batch * pixels, run, channels, ceil_div(channels, run), run, 1)

    @property
    def tile(self) -> tuple[int, int]:
        return next_power_of_two(self.rows), next_power_of_two(self.run)

    @property
    def tile_size(self) -> int:
        return self.tile[0] * self.tile[1]

    def vector(self, problem: NormProblem) -> int:
        return min(widest_vector(problem, self.run), widest_vector(problem, self.pitch))


class HeldSizes(NamedTuple):
    """A `HeldBlock` as run-time arguments. Distances count vectors, and `blocks` is a divider."""

    rows: Any
    run: Any
    pitch: Any
    blocks: Any
    block_step: Any
    batch_step: Any


@dataclass(frozen=True)
class RegistersInstance(Instance[NormProblem]):
    """One launch, in which a program loads whole cohorts, sums them and writes their results.

    A group norm's dweight and dbias take a second, small launch. The tile is the cohort's shape, rounded up
    to powers of two.
    """

    variant = "registers"
    pattern = "norm_registers_w{warps}"

    warps: int = knob(8, powers_of_two(32))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return map(cls, (1, 4, 8, 16))

    def objections(self, problem: NormProblem, device: Device) -> Iterable[str]:
        if not problem.training or problem.x.size == 0:
            yield "it takes only training, on an input that is not empty"
        threads = self.warps * device.warp_size
        if threads > _MAX_THREADS:
            yield f"a program may have {_MAX_THREADS} threads at most"
        block = HeldBlock.of(problem)
        vector = block.vector(problem)
        inputs = 2 if problem.is_backward else 1
        # Half of a thread's registers hold data, and the rest addresses and intermediate values.
        data_bytes = 4 * min(64, _REGISTERS // threads // 2)
        elements = min(data_bytes // problem.work_type.itemsize, _MAX_THREAD_LOADS * vector) // inputs
        if block.tile_size > threads * elements:
            yield f"the tile has {block.tile_size} elements, and {self.warps} warps hold {threads * elements}"
        yield from shared_objections(threads * vector * problem.work_type.itemsize, device)

    def lower(self, problem: NormProblem, device: Device) -> Program:
        block = HeldBlock.of(problem)
        vector = block.vector(problem)
        batches = 1 if problem.groups is None else problem.batch
        by_sample = Folding(batches, 1, problem.channels, problem.pixels, 1, 1)
        sums_samples = problem.groups is not None and problem.is_backward and len(problem.outputs) > 1
        workspaces = partials_workspace(problem, by_sample, 1) if sums_samples else Operands()
        launches = NormLaunches(problem, device, vector, workspaces)
        main = launches.of(
            "registers_kernel:normalize_in_registers",
            batches * block.blocks,
            self.warps,
            sizes=HeldSizes(
                rows=block.rows,
                run=block.run // vector,
                pitch=block.pitch // vector,
                blocks=Divider.of(block.blocks),
                block_step=block.block_step // vector,
                batch_step=(problem.channels * problem.pixels) // vector,
            ),
            partials=PartialsShape.of(by_sample, 1),
            ROWS=block.tile[0],
            RUN=block.tile[1],
            VECTOR=vector,
            CHANNEL_AXIS=block.channel_axis,
        )
        if not sums_samples:
            return Program((main,))
        return Program((main, finish_launch(launches, by_sample, 1)), workspaces)
