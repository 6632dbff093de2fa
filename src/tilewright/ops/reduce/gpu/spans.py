"""The variant for short rows that vectors do not divide, such as the 49 pixels of a 7x7 image."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from tilewright.backends.gpu.limits import GATHERING_WARPS
from tilewright.core.axes import Run, digits, merge_runs
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import GpuLaunch, Pointer, Program, Static
from tilewright.ops.reduce.gpu.arguments import Epilogue, GpuReduction, has_64bit_offsets
from tilewright.ops.reduce.problem import ReduceProblem

_MAX_BYTES = 32 << 10
_MAX_THREAD_ELEMENTS = 128


def has_dense_rows(problem: ReduceProblem) -> bool:
    """Whether each row is dense, and starts where the one before ends."""
    runs = merge_runs(Run(run.extent, run.source) for run in (*problem.reduced, *problem.kept))
    return problem.count > 0 and [run.source for run in runs] in ([], [1])


@dataclass(frozen=True)
class Spans(Instance[ReduceProblem]):
    """The variant in which a program loads `rows` rows as one span, and transposes it in shared memory.

    A row has at most `length` elements.
    """

    variant = "spans"
    pattern = "reduce_spans_r{rows}_n{length}_w{warps}"

    rows: int = knob(64, powers_of_two(4096))
    length: int = knob(64, powers_of_two(1024))
    warps: int = knob(4, GATHERING_WARPS)

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(4096 // length, length) for length in (4, 16, 64, 256))

    def objections(self, problem: ReduceProblem, device: Device) -> Iterable[str]:
        elements = self.rows * self.length
        threads = self.warps * device.warp_size
        if not has_dense_rows(problem):
            yield "the rows are not dense, one after the other"
        if problem.count > self.length:
            yield f"a row has {problem.count} elements, and length is {self.length}"
        if (nbytes := elements * problem.input.dtype.itemsize) > _MAX_BYTES:
            yield f"a span has {nbytes} bytes, and the limit is {_MAX_BYTES}"
        if not threads <= elements <= threads * _MAX_THREAD_ELEMENTS:
            yield f"{threads} threads share {elements} elements; each must have 1 to {_MAX_THREAD_ELEMENTS}"

    def lower(self, problem: ReduceProblem, device: Device) -> Program:
        x = problem.input
        outputs = problem.output.size
        vector = x.vector_limit(self.rows, x.size)
        arguments = {
            "x": Pointer.to(problem.inputs, "x", vector),
            "epilogue": Epilogue.of(problem),
            "target": digits(problem.kept, "target"),
            "outputs": outputs,
            "length": problem.count,
            "REDUCTION": Static(GpuReduction.of(problem, device)),
            "ROWS": Static(self.rows),
            "LENGTH": Static(self.length),
            "VECTOR": Static(vector),
        }
        kernel = "tilewright.ops.reduce.gpu.spans_kernel:reduce_spans"
        programs = ceil_div(outputs, self.rows)
        return Program((GpuLaunch(kernel, programs, self.warps, arguments, has_64bit_offsets(problem)),))
