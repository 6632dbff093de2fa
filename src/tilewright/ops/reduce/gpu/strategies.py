"""The threadwise, blockwise and split variants. One kernel serves all three, on any strides."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tilewright.core.axes import digits
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import Divider, GpuLaunch, Pointer, Program, Static
from tilewright.core.views import View
from tilewright.ops.reduce.gpu.arguments import MOST_BLOCK_TERMS, Ending, Rule, is_wide, vector_limit
from tilewright.ops.reduce.problem import ReduceProblem

_KERNELS = "tilewright.ops.reduce.gpu.strategies_kernel"
_MOST_THREAD_ELEMENTS = 256
_LEAST_BLOCK_STEPS = 16
_MERGE_LANES = 1024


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
    """With `by_columns`, a vector holds several outputs; otherwise it holds terms of one."""

    outputs: int
    terms: int
    vector: int
    unroll: int
    by_columns: bool
    stores_vectors: bool
    loops: bool


@dataclass(frozen=True)
class Strategy(Instance):
    """A program has `outputs` x `terms` lanes. Each has `unroll` loads in flight, of up to `vector` elements."""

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
        if held > _MOST_THREAD_ELEMENTS:
            yield f"a thread would hold {held} elements, and the limit is {_MOST_THREAD_ELEMENTS}"

    def lower(self, problem: ReduceProblem, device: Device) -> Program:
        by_columns, vector = problem.by_columns, min(self.vector, vector_limit(problem))
        rule, size = Rule.of(problem, device), problem.outputs[0].size
        outputs, terms = (size // vector, problem.count) if by_columns else (size, problem.count // vector)
        groups, step = ceil_div(outputs, self.outputs), self.term_lanes * self.unroll
        steps = max(1, ceil_div(terms, step))
        steps_per_split = ceil_div(steps, self.splits(groups, steps, device))
        splits = ceil_div(steps, steps_per_split)
        # A sum of sums, each of about the root of the length, keeps rounding errors small.
        block_steps = min(max(_LEAST_BLOCK_STEPS, math.isqrt(steps_per_split)), MOST_BLOCK_TERMS // self.unroll)

        aligned = all(view.alignment >= min(16, vector * view.dtype.itemsize) for view in problem.outputs)
        stores_vectors = by_columns and aligned and problem.kept[0].target == 1
        store_vector = vector if stores_vectors else 1
        workspaces = [View.dense((splits, size), dtype) for dtype in rule.part_types]
        # Without splits these point at the result and go unused, so that both cases share a binary.
        parts = tuple(
            Pointer.to(1 + len(problem.outputs) + at if splits > 1 else 1, view, vector if by_columns else 1)
            for at, view in enumerate(workspaces)
        )
        arguments = {
            "x": Pointer.to(0, problem.input, vector),
            "parts": parts,
            "ending": Ending.of(problem, store_vector),
            "walks": Walks(
                digits(problem.kept, "source", vector, along=by_columns),
                digits(problem.kept, "target", store_vector, along=by_columns),
                digits(problem.reduced, "source", vector, along=not by_columns),
            ),
            "extents": Extents(outputs, terms, Divider.of(groups), steps_per_split * step, block_steps * step, splits),
            "RULE": Static(rule),
            "TILE": Static(Tile(self.outputs, self.term_lanes, vector, self.unroll, by_columns, stores_vectors, steps_per_split > 1)),
        }
        wide = is_wide(problem) or splits * size >= 2**30
        first = GpuLaunch(f"{_KERNELS}:reduce_tile", groups * splits, self.warps, arguments, wide)
        if splits == 1:
            return Program((first,))
        lanes = 1 if size < 4 else 8 if splits > 16 else 128
        merging = {
            "parts": tuple(Pointer(part.buffer, part.element, view.dtype.itemsize) for part, view in zip(parts, workspaces, strict=True)),
            "ending": Ending.of(problem),
            "target": digits(problem.kept, "target"),
            "outputs": size,
            "splits": splits,
            "RULE": Static(rule),
            "OUTPUTS": Static(lanes),
            "SPLITS": Static(_MERGE_LANES // lanes),
        }
        second = GpuLaunch(f"{_KERNELS}:reduce_splits", ceil_div(size, lanes), 4, merging, wide)
        return Program((first, second), tuple(workspaces))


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
        return max(1, min(steps, device.cores * self.per_core // groups))
