"""The arguments that the filters' GPU kernels share."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilewright.backends.gpu.codec import Codec, GpuRanking, default_work_type
from tilewright.backends.gpu.limits import needs_64bit_offsets
from tilewright.backends.gpu.prefetch import plan_prefetch
from tilewright.core.arguments import INT32_MAX
from tilewright.core.axes import Digit, Run, digits, merge_runs
from tilewright.core.device import Device
from tilewright.core.dtypes import DTYPES
from tilewright.core.integers import ceil_div
from tilewright.core.operands import Operands
from tilewright.core.program import Divider, GpuLaunch, Pointer, Scalar, Static
from tilewright.ops.filter.arithmetic import float_quotient_type
from tilewright.ops.filter.axes import FilterAxis, filter_axes
from tilewright.ops.filter.problem import FilterProblem
from tilewright.ops.filter.stages import Stage


class GpuAxis(NamedTuple):
    """A `FilterAxis` at run time. One formula serves every mode, so modes share a binary.

    A position is clamped to `lowest` and `highest`, moved on by `bias`, and taken modulo `period`.
    """

    extent: Any
    size: Any
    left: Any
    source: Any
    target: Any
    lowest: Any
    highest: Any
    bias: Any
    period: Any
    fold: Any
    is_constant: Any

    @classmethod
    def of(cls, axis: FilterAxis, vector: int = 1) -> GpuAxis:
        """Its strides count vectors of this many elements."""
        size, left, mode = axis.window
        period = axis.period or axis.extent
        lowest, highest = (-left, axis.extent + size) if axis.period else (0, axis.extent - 1)
        strides = axis.source // vector, axis.target // vector
        cycle = ceil_div(left, period) * period, Divider.of(period), axis.fold
        return cls(axis.extent, size, left, *strides, lowest, highest, *cycle, int(mode == "constant"))


class FilterNumbers(NamedTuple):
    """`cval` is `Stage.cval_bits`, and `taps` is a divider."""

    cval: Any
    taps: Any


@dataclass(frozen=True, repr=False)
class GpuFilterReducer:
    """The compile-time record of a `Stage`'s arithmetic. A mean divides in the type `quotient`.

    Adding `bias` to each tap would make it positive. It is even, so it does not change how a tie rounds.
    """

    op: str
    epilogue: str
    takes_high_half: bool
    reads_cval: bool
    source: Codec
    target: Codec
    quotient: str
    bias: int

    def __repr__(self) -> str:
        return "_".join(map(str, vars(self).values()))

    @property
    def work(self) -> str:
        return self.source.work

    @property
    def ranking(self) -> GpuRanking:
        return GpuRanking(self.op, "first", Codec(DTYPES[self.work], self.work, self.source.sm))

    @property
    def identity(self) -> float:
        return 0 if self.op == "mean" else self.ranking.identity


@dataclass(frozen=True)
class StageLaunch:
    """The maker of one stage's launch."""

    problem: FilterProblem
    stage: Stage
    buffers: Operands
    device: Device

    @property
    def axes(self) -> list[FilterAxis]:
        return filter_axes(
            self.buffers[self.stage.source], self.buffers[self.stage.target], self.stage.windows
        )

    @property
    def reducer(self) -> GpuFilterReducer:
        problem, stage, source = self.problem, self.stage, self.problem.input.dtype
        work = quotient = default_work_type(stage.work)
        bias = 0
        if problem.op == "mean" and not stage.work.is_float:
            is_short = (source.highest - source.lowest + 1) * problem.taps <= INT32_MAX
            work, bias = ("int32", -int(source.lowest)) if is_short else ("int64", 0)
            quotient = float_quotient_type(problem).name if problem.output.dtype.is_float else work
        codecs = (
            Codec(self.buffers[name].dtype, work, self.device.sm) for name in (stage.source, stage.target)
        )
        reads_cval = any(window.mode == "constant" for window in stage.windows)
        source_codec, target_codec = codecs
        return GpuFilterReducer(
            problem.op,
            stage.epilogue,
            stage.takes_high_half,
            reads_cval,
            source_codec,
            target_codec,
            quotient,
            bias,
        )

    def prefetch(self, axes: Iterable[FilterAxis], programs: int) -> Any:
        """The prefetch for programs that read the source along these axes, fastest first."""
        x = self.buffers[self.stage.source]
        order = [Run(axis.extent, axis.source * x.dtype.itemsize) for axis in axes]
        return plan_prefetch(x, [Run(x.dtype.itemsize, 1), *order], programs, self.device)

    def of(self, kernel: str, programs: int, warps: int, vector: int, /, **arguments: Any) -> GpuLaunch:
        """A launch whose kernel takes x, y and numbers, then these arguments, and then REDUCER."""
        names = self.stage.source, self.stage.target
        shared = {
            "x": Pointer.to(self.buffers, names[0], vector),
            "y": Pointer.to(self.buffers, names[1], vector),
            "numbers": FilterNumbers(Scalar(self.stage.cval_bits, "int64"), Divider.of(self.problem.taps)),
        }
        own = {name: Static(value) if name.isupper() else value for name, value in arguments.items()}
        wide = needs_64bit_offsets(
            *(self.buffers[name].reach for name in names),
            self.problem.output.size,
            *(3 * axis.extent + 2 * axis.halo for axis in self.axes),  # the largest biased position
        )
        kernel = f"tilewright.ops.filter.gpu.{kernel}"
        return GpuLaunch(kernel, programs, warps, shared | own | {"REDUCER": Static(self.reducer)}, wide)


class Batch(NamedTuple):
    """The axes without a window, as the digits of one flat index in each array."""

    source: tuple[Digit, ...]
    target: tuple[Digit, ...]

    @classmethod
    def of(cls, axes: Iterable[FilterAxis], vector: int = 1) -> Batch:
        runs = merge_runs(Run(axis.extent, axis.source, axis.target) for axis in axes)
        return cls(digits(runs, "source", vector), digits(runs, "target", vector))
