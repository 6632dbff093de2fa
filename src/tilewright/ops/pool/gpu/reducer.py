"""The compile-time description of a window's arithmetic on a GPU."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tilewright.backends.gpu.codec import Codec, GpuRanking, comparison_type, default_work_type
from tilewright.core.arguments import INT32_MAX
from tilewright.core.device import Device
from tilewright.core.dtypes import DTYPES, INT32, DType
from tilewright.ops.pool.problem import PoolProblem

KEY_PLACES = 1 << 12  # as fp32, an fp16 leaves 13 bits zero, and a key's sign takes one


def _work_type(problem: PoolProblem, device: Device, fixed_window: bool) -> str:
    """The type that taps are added or compared in."""
    dtype = problem.input.dtype
    if not problem.adds:
        return default_work_type(dtype) if problem.indexed else comparison_type(dtype, device)
    if not problem.adds_integers:
        return _float_type(problem)
    is_short_sum = fixed_window and max(problem.largest_sum, abs(problem.fixed_divisor)) <= INT32_MAX
    return "int32" if is_short_sum and dtype.itemsize <= 2 else dtype.sum_type.name


def _float_type(problem: PoolProblem) -> str:
    return "fp64" if problem.needs_fp64 else "fp32"


@dataclass(frozen=True, repr=False)
class GpuWindowReducer:
    """The compile-time record that tells a kernel what a window computes, and in which types."""

    adds: bool
    index_kind: str  # "" without indices, "tap" for the tap's number, or "position"
    rank: int
    ranking: GpuRanking
    result: Codec  # an average divides in its work type
    adaptive: bool = False
    power: float = 0
    anchored: bool = False  # whether a norm's powers are relative to the largest magnitude; see `partials`
    rounds_to_nearest: bool = False
    counts_nans: bool = False
    keyed: bool = False  # whether a value and its tap are one integer; see `keys`

    def __repr__(self) -> str:
        adaptive = "_adaptive" if self.adaptive else ""
        result = f"_to_{self.result}" if self.result != self.codec else ""
        rules = "_nearest" * self.rounds_to_nearest + "_skip" * self.counts_nans + "_keyed" * self.keyed
        return f"{self.ranking}_{self.index_kind}_{self.rank}d{adaptive}{self.power or ''}{result}{rules}"

    @classmethod
    def of(cls, problem: PoolProblem, device: Device, *, fixed_window: bool) -> GpuWindowReducer:
        """The problem's reducer. Without `fixed_window`, its sums must hold windows of any size."""
        dtype = problem.input.dtype
        work = _work_type(problem, device, fixed_window)
        skips_nan = dtype.is_float and not (problem.propagate_nan or problem.adds)
        becomes_float = problem.adds and problem.output.dtype.is_float
        return cls(
            adds=problem.adds,
            index_kind={None: "", "window": "tap"}.get(problem.index_mode, "position"),
            rank=max(2, len(problem.axes)),
            ranking=GpuRanking(problem.op, "skip" if skips_nan else "last", Codec(dtype, work, device.sm)),
            result=Codec(problem.output.dtype, _float_type(problem) if becomes_float else work, device.sm),
            adaptive=problem.adaptive,
            power=problem.power,
            anchored=problem.op == "lp" and problem.needs_anchor(DTYPES[work]),
            rounds_to_nearest=problem.rounds_to_nearest,
            counts_nans=problem.counts_nans,
        )

    @property
    def codec(self) -> Codec:
        return self.ranking.codec

    @property
    def part_types(self) -> tuple[DType, ...]:
        """The types that hold a partial result in memory."""
        work = DTYPES[self.codec.work.replace("bf16", "fp32")]
        if self.anchored:
            return work, work
        return (work, INT32) if self.index_kind or self.counts_nans else (work,)

    @property
    def padding_value(self) -> float:
        """The value of a tap outside the image."""
        return 0 if self.adds else self.ranking.neutral

    @property
    def paired(self) -> bool:
        """Whether values and taps' numbers are 16 bits wide, so that a register holds two."""
        return bool(self.index_kind) and self.codec.work in ("fp16", "bf16")

    def with_keys(self, places: int) -> GpuWindowReducer:
        """The keyed form of this reducer, if it has one for so many places."""
        is_narrow_float = self.codec.work == "fp32" and self.codec.dtype.itemsize <= 2
        fits = is_narrow_float and self.ranking.nan == "last" and places < KEY_PLACES
        return replace(self, keyed=True) if self.index_kind and fits else self

    def in_pairs(self, device: Device) -> GpuWindowReducer:
        """The paired form of this reducer, if the GPU has one. A window must have fewer than 2^15 taps."""
        codec = replace(self.codec, work=comparison_type(self.codec.dtype, device))
        ranking = replace(self.ranking, codec=codec)
        return (
            replace(self, ranking=ranking, result=codec) if self.index_kind and ranking.paired_merge else self
        )
