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
from tilewright.ops.reduce.gpu.arguments import MAX_BLOCK_TERMS, Epilogue, Rule, is_wide, vector_limit
from tilewright.ops.reduce.problem import ReduceProblem

_KERNELS = "tilewright.ops.reduce.gpu.strategies_kernel"
_MAX_THREAD_ELEMENTS = 256
_MIN_BLOCK_STEPS = 16
_MAX_LOOPLESS_TERMS = 32  # longer rows share the binary that loops, even if one step covers them
_MAX_UNSPLIT_STEPS = 4  # a second launch takes about as long as this many


class Walks(NamedTuple):
    """Digits that turn an output's number into offsets in the input and the result, and a term's into one."""

    source: Any
    target: Any
    terms: Any


class Extents(NamedTuple):
    """Outputs and terms count vectors along the axis that has them."""

    outputs: Any
    terms: Any
    groups: Any
    terms_per_split: Any
    terms_per_block: Any
    splits: Any


@dataclass(frozen=True)
class Tile:
    """With `by_columns`, a vector holds several outputs; otherwise it holds terms of one.

    With `folds`, a lane keeps one partial result and not one for each element of its vector.
    """

    outputs: int
    terms: int
    vector: int
    unroll: int
    by_columns: bool
    stores_vectors: bool
    loops: bool
    relayouts: bool
    folds: bool


def _padded_runs(problem: ReduceProblem) -> list[tuple[Run, ...]]:
    """The kept and reduced runs, as many as if no extent were 1, so a batch of 1 needs no new binary."""
    stretches = [goes for goes, _ in itertools.groupby(axis in problem.axes for axis in problem.input.order)]
    sides = ((problem.kept, stretches.count(False)), (problem.reduced, stretches.count(True)))
    return [padded(runs, min(2, count)) for runs, count in sides]


@dataclass(frozen=True)
class Strategy(Instance[ReduceProblem]):
    """A program has `outputs` x `terms` lanes, each with `unroll` loads of up to `vector` elements."""

    vector: int = knob(16, powers_of_two(16))
    outputs: int = knob(8, powers_of_two(4096))
    unroll: int = knob(4, powers_of_two(32))
    warps: int = knob(4, powers_of_two(32))

    @property
    @abstractmethod
    def term_lanes(self) -> int: ...

    def splits(self, groups: int, steps: int, device: Device) -> int:
        return 1

    def objections(self, problem: ReduceProblem, device: Device) -> Iterable[str]:
        threads, vector = self.warps * device.warp_size, min(self.vector, vector_limit(problem))
        if threads > 1024:
            yield "the block has more than 1024 threads"
        held = self.outputs * self.term_lanes * vector * self.unroll // threads
        if held > _MAX_THREAD_ELEMENTS:
            yield f"a thread would hold {held} elements, and the limit is {_MAX_THREAD_ELEMENTS}"
        if problem.by_columns:
            types = Rule.of(problem, device).part_types
            yield from exchange_objections(self.outputs * self.term_lanes, vector, types, self.warps, device)

    def extents(self, problem: ReduceProblem, vector: int, device: Device) -> Extents:
        size, count = problem.output.size, problem.count
        outputs, terms = (size // vector, count) if problem.by_columns else (size, count // vector)
        groups, step = ceil_div(outputs, self.outputs), self.term_lanes * self.unroll
        steps = max(1, ceil_div(terms, step))
        split_steps = ceil_div(steps, self.splits(groups, steps, device))
        # A sum of sums, each of about the root of the length, keeps rounding errors small.
        block_steps = min(max(_MIN_BLOCK_STEPS, math.isqrt(split_steps)), MAX_BLOCK_TERMS // self.unroll)
        splits = ceil_div(steps, split_steps)
        return Extents(outputs, terms, Divider.of(groups), split_steps * step, block_steps * step, splits)

    def tile(self, problem: ReduceProblem, vector: int, rule: Rule) -> Tile:
        by_columns, lanes = problem.by_columns, self.term_lanes
        aligned = all(view.alignment >= min(16, vector * view.dtype.itemsize) for view in problem.outputs)
        itemsize = max(dtype.itemsize for dtype in rule.part_types)
        step = lanes * self.unroll * (1 if by_columns else vector)
        return Tile(
            outputs=self.outputs,
            terms=lanes,
            vector=vector,
            unroll=self.unroll,
            by_columns=by_columns,
            stores_vectors=by_columns and aligned and problem.kept[0].target == 1,
            loops=problem.count > min(step, _MAX_LOOPLESS_TERMS),
            relayouts=by_columns and relayout_pays(self.outputs * vector, lanes, self.warps, itemsize),
            folds=not by_columns and len(rule.part_types) > 1,
        )

    def lower(self, problem: ReduceProblem, device: Device) -> Program:
        by_columns, vector = problem.by_columns, min(self.vector, vector_limit(problem))
        rule, extents = Rule.of(problem, device), self.extents(problem, vector, device)
        tile, splits, size = self.tile(problem, vector, rule), extents.splits, problem.output.size
        store_vector = vector if tile.stores_vectors else 1
        kept, reduced = _padded_runs(problem)
        workspaces = partial_results((splits, size), rule.part_types)

        def parts(vector: int) -> tuple[Pointer, ...]:
            # Without splits these point at the result and go unused, so both cases share a binary.
            pointers = (Pointer.to(workspaces, name, vector) for name in workspaces.names)
            return tuple(
                each if splits > 1 else replace(each, buffer=problem.outputs.names[0]) for each in pointers
            )

        arguments = {
            "x": Pointer.to(problem.inputs, "x", vector),
            "parts": parts(vector if by_columns else 1),
            "epilogue": Epilogue.of(problem, store_vector),
            "walks": Walks(
                digits(kept, "source", vector, along=by_columns),
                digits(kept, "target", store_vector, along=by_columns),
                digits(reduced, "source", vector, along=not by_columns),
            ),
            "extents": extents,
            "RULE": Static(rule),
            "TILE": Static(tile),
        }
        wide, programs = is_wide(problem) or needs_64bit_offsets(splits * size), extents.groups.value * splits
        registers = register_cap(self.warps, self.outputs * self.term_lanes * vector * self.unroll)
        first = GpuLaunch(f"{_KERNELS}:reduce_tile", programs, self.warps, arguments, wide, registers)
        if splits == 1:
            return Program((first,))
        # One pass then takes all the splits that so many outputs can have.
        lanes, split_lanes = (1, 2048) if size < 4 else (8, 512) if size < 4096 else (128, 16)
        merging = {
            "parts": parts(1),
            "epilogue": Epilogue.of(problem),
            "target": digits(kept, "target"),
            "outputs": size,
            "splits": splits,
            "RULE": Static(rule),
            "OUTPUTS": Static(lanes),
            "SPLITS": Static(split_lanes),
        }
        second = GpuLaunch(f"{_KERNELS}:reduce_splits", ceil_div(size, lanes), 8, merging, wide)
        return Program((first, second), workspaces)


@dataclass(frozen=True)
class Threadwise(Strategy):
    """Each lane reduces whole rows alone."""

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
    """`terms` lanes of one program share each row."""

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
    """Programs share each row, until every multiprocessor has about `per_core` of them.

    They leave partial results in a workspace, and a second launch merges those in a fixed order.
    """

    variant = "split"
    pattern = "reduce_split_v{vector}_o{outputs}_t{terms}_u{unroll}_p{per_core}_w{warps}"

    per_core: int = knob(8, range(1, 65))

    def splits(self, groups: int, steps: int, device: Device) -> int:
        return (
            1 if steps <= _MAX_UNSPLIT_STEPS else max(1, min(steps, device.cores * self.per_core // groups))
        )
