"""A filter as a list of steps, each of which merges a few shifted results of earlier steps.

Step 0 is the input. Every element goes through the same steps, so a sum of floats does not depend on where
its window lies in the array, or on how the array is split. Only sums of integers, which are exact, subtract.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright.core.dtypes import DType
from tilewright.ops.filter.boxes import Box, boxes_of
from tilewright.ops.filter.growth import MAX_READS, Growth, overlapping, plan_growth
from tilewright.ops.filter.problem import FilterProblem
from tilewright.ops.filter.stages import Stage

Shape = tuple[int, ...]


class Read(NamedTuple):
    """The result of an earlier step, `delay` lines earlier and `shift` elements to the right."""

    step: Any
    delay: Any
    shift: Any


class Step(NamedTuple):
    """The `kind` of a step is the number of `reads` that it merges, or SCAN or SLIDE."""

    kind: int
    reads: tuple[Read, ...]


SCAN = 0  # the running sum along one line
SLIDE = 1  # the first two reads, less the third


def _with(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


class _Planner:
    """The maker of the steps. A step's result is a box of taps, known by its last line and first element.

    `pitches` has the lines and the elements that a move by one tap passes, for each axis.
    """

    def __init__(self, problem: FilterProblem, work: DType, pitches: Sequence[tuple[int, int]]) -> None:
        self.may_overlap = problem.op != "mean"
        self.may_subtract = problem.op == "mean" and not work.is_float
        self.pitches = pitches
        self.steps = [Step(0, ())]
        self.known: dict[Shape, int] = {(1,) * len(pitches): 0}

    def add(self, reads: Sequence[Read], kind: int | None = None) -> int:
        self.steps.append(Step(len(reads) if kind is None else kind, tuple(reads)))
        return len(self.steps) - 1

    def read(self, part: Box, whole: Shape) -> Read:
        """The read of a box that is part of a larger one."""
        delay = shift = 0
        for (lines, elements), start, length, size in zip(self.pitches, *part, whole, strict=True):
            delay += (size - start - length) * lines
            shift += start * elements
        return Read(self.step_of(part.shape), delay, shift)

    def _last_growth(self, shape: Shape, axis: int) -> Growth:
        length = shape[axis]
        if self.may_overlap:  # a footprint's boxes grow from each other
            alike = [known[axis] for known in self.known if _with(known, axis, length) == shape]
            shorter = max((each for each in alike if each < length), default=1)
            if 3 * shorter >= length:
                return overlapping(length, shorter)
        return plan_growth(length, self.may_overlap)[-1]

    def _grow(self, shape: Shape, axis: int) -> int:
        """Add the steps that give a box its length along one axis."""
        length, (lines, elements) = shape[axis], self.pitches[axis]
        if self.may_subtract and lines and length > 3:
            taps = self.step_of(_with(shape, axis, 1))
            previous = Read(len(self.steps), lines, 0)
            return self.add([previous, Read(taps, 0, 0), Read(taps, length * lines, 0)], SLIDE)
        if self.may_subtract and elements == 1 and len(plan_growth(length, False)) > 2:
            taps = self.step_of(_with(shape, axis, 1))
            sums = self.add([Read(taps, 0, 0)], SCAN)
            return self.add([Read(sums, 0, length - 1), Read(taps, 0, 0), Read(sums, 0, 0)], SLIDE)
        growth, origin = self._last_growth(shape, axis), (0,) * len(shape)
        parts = [(at, growth.shorter) for at in growth.shifts] + [(at, 1) for at in growth.taps]
        boxes = [Box(_with(origin, axis, at), _with(shape, axis, length)) for at, length in parts]
        return self.add([self.read(box, shape) for box in boxes])

    def step_of(self, shape: Shape) -> int:
        """The step that gives a box of this shape. A box grows along its last axis first."""
        if shape not in self.known:
            self.known[shape] = self._grow(shape, next(at for at, length in enumerate(shape) if length > 1))
        return self.known[shape]

    def merge(self, reads: list[Read]) -> None:
        """Add steps that merge any number of reads. The oldest go first, so that few lines are kept."""
        reads = sorted(reads, key=lambda read: -read.delay)
        while len(reads) > MAX_READS:
            group, rest = reads[:MAX_READS], reads[MAX_READS:]
            delay = group[-1].delay
            step = self.add([read._replace(delay=read.delay - delay) for read in group])
            reads = [Read(step, delay, 0), *rest]
        self.add(reads * 2 if len(reads) == 1 else reads)


def plan_steps(problem: FilterProblem, stage: Stage, pitches: Sequence[tuple[int, int]]) -> list[Step]:
    """The steps of a stage. The last one's result is the whole window."""
    planner = _Planner(problem, stage.work, pitches)
    if problem.mask is None:
        planner.step_of(tuple(window.size for window in stage.windows))
    else:
        boxes = sorted(boxes_of(problem.footprint), key=lambda box: box.shape)
        planner.merge([planner.read(box, problem.sizes) for box in boxes])
    return planner.steps
