"""The arguments that every norm kernel takes, and how a problem becomes them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from tilewright.backends.gpu.codec import Codec
from tilewright.backends.gpu.limits import needs_64bit_offsets
from tilewright.core.device import Device
from tilewright.core.dtypes import BF16
from tilewright.core.operands import Operands
from tilewright.core.program import Divider, GpuLaunch, Pointer, Scalar, Static
from tilewright.core.views import VECTOR_BYTES
from tilewright.ops.norm.folding import Folding
from tilewright.ops.norm.problem import NormProblem


class NormPointers(NamedTuple):
    """A kernel's pointers. One whose buffer is absent points to x, and `GpuNorm` tells not to use it.

    `result` is y or dx. `partials` has the sums of each program. In the backward pass, `averages` has each
    cohort's mean of weight * dz, and then its mean of weight * dz * (x - mean) * rstd.
    """

    x: Any
    dy: Any
    result: Any
    weight: Any
    bias: Any
    running_mean: Any
    running_var: Any
    mean: Any
    rstd: Any
    dweight: Any
    dbias: Any
    partials: Any
    averages: Any


class NormNumbers(NamedTuple):
    """The run-time numbers of a problem. `unbias` turns a cohort's variance into the unbiased one."""

    channels: Any
    cohorts: Any
    cohort_size: Any
    eps: Any
    momentum: Any
    unbias: Any


class ColumnMap(NamedTuple):
    """The dividers that turn a column of a `Folding` into its cohort and its channel."""

    cohort: Any
    channel: Any

    @classmethod
    def of(cls, folding: Folding) -> ColumnMap:
        return cls(Divider.of(folding.cohort_columns), Divider.of(folding.channel_columns))


@dataclass(frozen=True)
class GpuNorm:
    """The compile-time record that tells a kernel what to compute, and which operands there are.

    `activation` is "" for none. `bf16` converts the parameters of that type.
    """

    data: Codec
    bf16: Codec
    is_backward: bool
    is_batch_norm: bool
    training: bool
    activation: str
    has_weight: bool
    has_bias: bool
    reads_running: bool
    updates_running: bool
    writes_statistics: bool
    has_dweight: bool
    has_dbias: bool


def widest_vector(problem: NormProblem, run: int) -> int:
    """The longest vector that divides a run of elements, and that every large operand is aligned for."""
    large = [problem.input, problem.x, problem.output]
    return min(view.vector_limit(run) for view in large)


def full_vector(problem: NormProblem) -> int:
    return VECTOR_BYTES // problem.x.dtype.itemsize


@dataclass(frozen=True)
class NormLaunches:
    """Makes the launches of one program, which share their first arguments."""

    problem: NormProblem
    device: Device
    vector: int
    workspaces: Operands

    def _pointers(self) -> NormPointers:
        buffers = self.problem.operands | self.workspaces
        result = self.problem.outputs.names[0]
        names = [result if field == "result" else field for field in NormPointers._fields]
        return NormPointers(
            *(Pointer.to(buffers, name if name in buffers.names else "x", self.vector) for name in names)
        )

    def _numbers(self) -> NormNumbers:
        problem = self.problem
        size = max(1, problem.cohort_size)
        floats = (size, problem.eps, problem.momentum, size / max(1, size - 1))
        return NormNumbers(
            problem.channels,
            problem.cohorts,
            *(Scalar(float(each), problem.work_type.name) for each in floats),
        )

    def _norm(self) -> GpuNorm:
        problem, work, sm = self.problem, self.problem.work_type.name, self.device.sm
        return GpuNorm(
            data=Codec(problem.x.dtype, work, sm),
            bf16=Codec(BF16, work, sm),
            is_backward=problem.is_backward,
            is_batch_norm=problem.groups is None,
            training=problem.training,
            activation=problem.activation or "",
            has_weight="weight" in problem.inputs.names,
            has_bias="bias" in problem.inputs.names,
            reads_running=problem.reads_running,
            updates_running=bool(problem.inputs_written),
            writes_statistics="mean" in (problem.outputs | self.workspaces).names,
            has_dweight="dweight" in problem.outputs.names,
            has_dbias="dbias" in problem.outputs.names,
        )

    def of(
        self, kernel: str, programs: int, warps: int, registers: int | None = None, **own: Any
    ) -> GpuLaunch:
        """A launch of "module:function" in this package. Capitals mark compile-time arguments."""
        arguments: dict[str, Any] = {"at": self._pointers(), "numbers": self._numbers()}
        arguments |= {name: Static(value) if name.isupper() else value for name, value in own.items()}
        sizes = [view.size for view in (self.problem.x, *self.workspaces)]
        return GpuLaunch(
            f"tilewright.ops.norm.gpu.{kernel}",
            programs,
            warps,
            {**arguments, "NORM": Static(self._norm())},
            wide=needs_64bit_offsets(*sizes),
            max_registers=registers,
        )
