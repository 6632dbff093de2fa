"""The threadwise, blockwise and split variants. One kernel serves all three, on any strides."""

from __future__ import annotations

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from tilewright.backends.gpu.limits import needs_64bit_offsets, register_cap, relayout_pays
from tilewright.backends.gpu.shared_memory import exchange_objections
from tilewright.core.axes import Run, digits, padded
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.operands import partial_results
from tilewright.core.program import Divider, GpuLaunch, Pointer, Program, Static
from tilewright.ops.reduce.gpu.arguments import (
    MAX_BLOCK_TERMS,
    Epilogue,
    GpuReduction,
    has_64bit_offsets,
    peeled_vector_limit,
    vector_limit,
)
from tilewright.ops.reduce.problem import ReduceProblem

_KERNELS = "tilewright.ops.reduce.gpu.strategies_kernel"
_MAX_THREAD_ELEMENTS = 256
_MIN_BLOCK_STEPS = 16
_MAX_LOOPLESS_TERMS = 32  # longer rows use the binary with a loop, even if one step would cover them
_MAX_UNSPLIT_STEPS = 4  # a second launch takes about as long as this many steps
_MIN_LONG_ROW = 4800  # peeling costs it nothing, so aligned and odd ones share a binary


class IndexMaps(NamedTuple):
    """Arguments for `offset_of`, which maps flat indices to offsets.

    `source` and `target` map an output's number into the input and the result. `terms` maps a term's number
    to its offset from the output's first term.
    """

    source: Any
    target: Any
    terms: Any


class Extents(NamedTuple):
    """The run-time sizes of a launch. Of `outputs` and `terms`, the one that is vectorized counts vectors.

    A group is the outputs of one program. Each group has `splits` programs, which share its terms.
    """

    outputs: Any
    terms: Any
    groups: Any
    terms_per_split: Any
    terms_per_block: Any
    splits: Any


@dataclass(frozen=True)
class ReduceTile:
    """The compile-time shape of a program's work: `outputs` x `terms` lanes of `vector` elements each."""

    outputs: int
    terms: int
    vector: int
    unroll: int  # loads of a lane in one step
    by_columns: bool  # a vector holds several outputs, and not several terms of one
    stores_vectors: bool
    loops: bool  # there may be more than one step
    relayouts: bool  # partial results pass through shared memory before lanes are merged
    reduces_vectors: bool  # a lane keeps one partial result, and not one for each element of its vector
    peels: bool = False  # rows start and end within vectors, so their first and last terms load singly
    ranks_vectors: bool = False  # the loop finds the winner's vector, which a lane then reads again

    @property
    def one_vector(self) -> ReduceTile:
        """The tile of a step in which each lane loads one vector."""
        return replace(self, unroll=1, loops=False, ranks_vectors=False)

    @property
    def one_term(self) -> ReduceTile:
        return replace(self.one_vector, vector=1, reduces_vectors=False)


def _padded_runs(problem: ReduceProblem) -> list[tuple[Run, ...]]:
    """The kept and the reduced runs, each padded with unit axes to the count it would have with no extent 1.

    A batch of 1 then needs no binary of its own.
    """
    is_reduced = (axis in problem.axes for axis in problem.input.order)
    groups = [reduced for reduced, _ in itertools.groupby(is_reduced)]
    return [
        padded(problem.kept, min(2, groups.count(False))),
        padded(problem.reduced, min(2, groups.count(True))),
    ]


def _merge_tile(outputs: int, fields: int) -> tuple[int, int]:
    """The (outputs, splits) that a program of the second launch takes in one step.

    Fewer outputs have more splits, so one step usually covers them all. Partial results of many `fields`
    take smaller tiles, which still fit in registers.
    """
    if outputs < 4:
        return (1, 2048) if fields <= 2 else (1, 512)
    if outputs < 4096:
        return (8, 512) if fields <= 2 else (2, 256)
    return (128, 16) if fields <= 2 else (64, 8)


@dataclass(frozen=True)
class Strategy(Instance[ReduceProblem]):
    """The base of the three variants.

    A program has `outputs` x `term_lanes` lanes. In each step, a lane does `unroll` loads of up to `vector`
    elements.
    """

    vector: int = knob(16, powers_of_two(16))
    outputs: int = knob(8, powers_of_two(4096))
    unroll: int = knob(4, powers_of_two(32))
    warps: int = knob(4, powers_of_two(32))

    @property
    @abstractmethod
    def term_lanes(self) -> int:
        """The number of lanes that share one output's terms."""

    def splits(self, groups: int, steps: int, device: Device) -> int:
        """The number of programs that share one group's steps."""
        return 1

    def vector_for(self, problem: ReduceProblem) -> int:
        """The elements in a load. Peeling takes a lane for each element of a vector."""
        vector = min(self.vector, vector_limit(problem))
        peeled = min(self.vector, peeled_vector_limit(problem))
        return peeled if vector < peeled <= self.term_lanes else vector

    def objections(self, problem: ReduceProblem, device: Device) -> Iterable[str]:
        threads = self.warps * device.warp_size
        vector = self.vector_for(problem)
        if threads > 1024:
            yield "the block has more than 1024 threads"
        held = self.outputs * self.term_lanes * vector * self.unroll // threads
        if held > _MAX_THREAD_ELEMENTS:
            yield f"a thread would hold {held} elements, and the limit is {_MAX_THREAD_ELEMENTS}"
        if problem.by_columns:
            types = GpuReduction.of(problem, device).part_types
            yield from exchange_objections(self.outputs * self.term_lanes, vector, types, self.warps, device)

    def extents(self, problem: ReduceProblem, vector: int, device: Device) -> Extents:
        size, count = problem.output.size, problem.count
        outputs, terms = (size // vector, count) if problem.by_columns else (size, count // vector)
        groups = ceil_div(outputs, self.outputs)
        step = self.term_lanes * self.unroll
        steps = max(1, ceil_div(terms, step))
        split_steps = ceil_div(steps, self.splits(groups, steps, device))
        # Adding in blocks of about the square root of the length keeps rounding errors small.
        max_steps = MAX_BLOCK_TERMS // (self.unroll * vector)
        block_steps = min(max(_MIN_BLOCK_STEPS, math.isqrt(split_steps)), max_steps)
        splits = ceil_div(steps, split_steps)
        return Extents(outputs, terms, Divider.of(groups), split_steps * step, block_steps * step, splits)

    def tile(self, problem: ReduceProblem, vector: int, reduction: GpuReduction) -> ReduceTile:
        by_columns = problem.by_columns
        lanes = self.term_lanes
        aligned = all(view.alignment >= min(16, vector * view.dtype.itemsize) for view in problem.outputs)
        if problem.strided_outputs:
            aligned = aligned and all(run.target % vector == 0 for run in problem.kept[1:])
        itemsize = max(dtype.itemsize for dtype in reduction.part_types)
        step = lanes * self.unroll * (1 if by_columns else vector)
        may_peel = 1 < vector <= min(lanes, peeled_vector_limit(problem))
        return ReduceTile(
            outputs=self.outputs,
            terms=lanes,
            vector=vector,
            unroll=self.unroll,
            by_columns=by_columns,
            stores_vectors=by_columns and aligned and problem.kept[0].target == 1,
            loops=problem.count > min(step, _MAX_LOOPLESS_TERMS),
            relayouts=by_columns and relayout_pays(self.outputs * vector, lanes, self.warps, itemsize),
            reduces_vectors=not by_columns and any(each.fields > 1 for each in reduction.reducers),
            peels=vector > vector_limit(problem) or (may_peel and problem.count >= _MIN_LONG_ROW),
            ranks_vectors=problem.indexed and not by_columns and vector > 2 and problem.count > step,
        )

    def lower(self, problem: ReduceProblem, device: Device) -> Program:
        by_columns = problem.by_columns
        size = problem.output.size
        vector = self.vector_for(problem)
        reduction = GpuReduction.of(problem, device)
        tile = self.tile(problem, vector, reduction)
        extents = self.extents(problem, vector, device)
        splits = extents.splits
        store_vector = vector if tile.stores_vectors else 1
        kept, reduced = _padded_runs(problem)
        unit = 1 if tile.peels else vector  # of the input's offsets
        workspaces = partial_results((splits, size), reduction.part_types)

        def parts(vector: int) -> tuple[Pointer, ...]:
            pointers = tuple(Pointer.to(workspaces, name, vector) for name in workspaces.names)
            if splits > 1:
                return pointers
            # There is no workspace. Unused pointers to the result let both cases share a binary.
            return tuple(replace(each, buffer=problem.outputs.names[0]) for each in pointers)

        arguments = {
            "x": Pointer.to(problem.inputs, "x", vector),
            "parts": parts(vector if by_columns else 1),
            "epilogue": Epilogue.of(problem, store_vector),
            "maps": IndexMaps(
                digits(kept, "source", unit, along=by_columns),
                digits(kept, "target", store_vector, along=by_columns),
                digits(problem.reduced if tile.peels else reduced, "source", unit, along=not by_columns),
            ),
            "extents": extents,
            "REDUCTION": Static(reduction),
            "TILE": Static(tile),
        }
        wide = has_64bit_offsets(problem) or needs_64bit_offsets(splits * size)
        programs = extents.groups.value * splits
        registers = register_cap(self.warps, self.outputs * self.term_lanes * vector * self.unroll)
        first = GpuLaunch(f"{_KERNELS}:reduce_tile", programs, self.warps, arguments, wide, registers)
        if splits == 1:
            return Program((first,))
        lanes, split_lanes = _merge_tile(size, len(reduction.part_types))
        merging = {
            "parts": parts(1),
            "epilogue": Epilogue.of(problem),
            "target": digits(kept, "target"),
            "outputs": size,
            "splits": splits,
            "REDUCTION": Static(reduction),
            "OUTPUTS": Static(lanes),
            "SPLITS": Static(split_lanes),
        }
        second = GpuLaunch(f"{_KERNELS}:reduce_splits", ceil_div(size, lanes), 8, merging, wide)
        return Program((first, second), workspaces)


@dataclass(frozen=True)
class Threadwise(Strategy):
    """The variant in which each lane reduces all the terms of its outputs."""

    variant = "threadwise"
    pattern = "reduce_threadwise_v{vector}_o{outputs}_u{unroll}_w{warps}"

    outputs: int = knob(128, powers_of_two(4096))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(16, 512, 1), cls(4, 128, 8), cls(1, 128, 32))

    @property
    def term_lanes(self) -> int:
        return 1


@dataclass(frozen=True)
class Blockwise(Strategy):
    """The variant in which `terms` lanes of one program share each output's terms."""

    variant = "blockwise"
    pattern = "reduce_blockwise_v{vector}_o{outputs}_t{terms}_u{unroll}_w{warps}"

    terms: int = knob(16, powers_of_two(4096))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(outputs=outputs, terms=128 // outputs) for outputs in (1, 4, 8, 32))

    @property
    def term_lanes(self) -> int:
        return self.terms


@dataclass(frozen=True)
class Split(Blockwise):
    """The variant in which several programs share each output's terms, as in a split-K matrix product.

    It splits until every multiprocessor has about `per_core` programs. They leave partial results in a
    workspace, and a second launch merges those in a fixed order.
    """

    variant = "split"
    pattern = "reduce_split_v{vector}_o{outputs}_t{terms}_u{unroll}_p{per_core}_w{warps}"

    per_core: int = knob(8, range(1, 65))

    def splits(self, groups: int, steps: int, device: Device) -> int:
        if steps <= _MAX_UNSPLIT_STEPS:
            return 1
        return max(1, min(steps, device.cores * self.per_core // groups))
