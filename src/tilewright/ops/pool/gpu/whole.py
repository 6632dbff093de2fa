"""The variant for global pooling, where the window is the whole image."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tilewright.backends.gpu.limits import register_cap
from tilewright.backends.gpu.shared_memory import exchange_objections
from tilewright.core.axes import Run, merge_runs
from tilewright.core.device import Device
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.operands import partial_results
from tilewright.core.program import Divider, GpuLaunch, Pointer, Program, Static
from tilewright.ops.pool.gpu.arguments import Geometry
from tilewright.ops.pool.gpu.reducer import GpuWindowReducer
from tilewright.ops.pool.problem import PoolProblem

_PROGRAMS_PER_CORE = 12  # with fewer programs than this, images are split among several
_MIN_STEPS = 8  # tiles that a split must have to pay for the second launch
_MAX_TILE = 1 << 15


class ImageCounts(NamedTuple):
    """The run-time sizes of a launch. Whichever of the channels and the taps has the vectors counts those."""

    outputs: Any
    channels: Any
    taps: Any
    tap_stride: Any
    splits: Any
    taps_per_split: Any


@dataclass(frozen=True)
class ImageTile:
    """The compile-time shape of a program's work."""

    outputs: int
    taps: int
    vector: int
    by_channels: bool  # whether a vector holds channels, rather than taps
    partial: bool = False  # whether it stores partial results, for a second launch
    strided: bool = False  # whether an output is not dense


_MERGE_TILE = ImageTile(outputs=8, taps=128, vector=1, by_channels=True)


def tap_stride(geometry: Geometry) -> int | None:
    """The one stride that steps through an image's pixels in order, if there is one."""
    axes = [Run(axis.size, stride) for axis, stride in zip(geometry.axes, geometry.x[2:], strict=True)]
    runs = merge_runs(reversed(axes))
    if len(runs) > 1:
        return None
    return runs[0].source if runs else 1


def max_vector(geometry: Geometry) -> int:
    """The most elements that one aligned load can take."""
    problem = geometry.problem
    if problem.channels_last:
        return geometry.max_channel_vector()
    return problem.input.vector_limit(problem.taps, *geometry.x[:2]) if tap_stride(geometry) == 1 else 1


@dataclass(frozen=True)
class WholeImage(Instance[PoolProblem]):
    """The variant in which `outputs` x `taps` lanes, of `vector` elements each, loop over whole images.

    Few large images are split among programs. That takes a workspace and a second launch.
    """

    variant = "global"
    pattern = "pool_global_v{vector}_o{outputs}_t{taps}_w{warps}"
    writes_strided = True

    vector: int = knob(1, powers_of_two(16))
    outputs: int = knob(16, powers_of_two(1024))
    taps: int = knob(32, powers_of_two(4096))
    warps: int = knob(4, powers_of_two(16))

    @classmethod
    def stock(cls) -> Iterable[Self]:
        return (cls(), cls(1, 1, 1024), cls(4, 16, 8), cls(8, 1, 256), cls(8, 16, 8))

    def objections(self, problem: PoolProblem, device: Device) -> Iterable[str]:
        geometry = Geometry.of(problem)
        if not problem.is_global:
            yield "the window is not the whole image"
        if tap_stride(geometry) is None:
            yield "the pixels of an image are not evenly spaced in memory"
        if self.vector > (limit := max_vector(geometry)):
            yield f"the input is aligned for loads of {limit} element(s), not {self.vector}"
        if (tile := self.vector * self.outputs * self.taps) > _MAX_TILE:
            yield f"the tile has {tile} elements, and the limit is {_MAX_TILE}"
        if problem.channels_last:
            types = GpuWindowReducer.of(problem, device, fixed_window=False).part_types
            yield from exchange_objections(self.outputs * self.taps, self.vector, types, self.warps, device)

    def _counts(self, geometry: Geometry, device: Device) -> ImageCounts:
        problem = geometry.problem
        channels, taps, stride = problem.channels, problem.taps, tap_stride(geometry) or 0
        if problem.channels_last:
            channels //= self.vector
            stride //= self.vector
        else:  # with vectors, the stride is 1 and stays so
            taps //= self.vector
        blocks = ceil_div(problem.batch * channels, self.outputs)
        steps = ceil_div(taps, self.taps)
        max_splits = max(1, min(device.cores * _PROGRAMS_PER_CORE // blocks, steps // _MIN_STEPS))
        taps_per_split = ceil_div(steps, max_splits) * self.taps
        splits = Divider.of(ceil_div(taps, taps_per_split))
        return ImageCounts(
            problem.batch * channels, Divider.of(channels), taps, stride, splits, taps_per_split
        )

    def lower(self, problem: PoolProblem, device: Device) -> Program:
        geometry = Geometry.of(problem)
        counts = self._counts(geometry, device)
        splits = counts.splits.value
        programs = ceil_div(counts.outputs, self.outputs) * splits
        reducer = GpuWindowReducer.of(problem, device, fixed_window=False)
        strided = bool(problem.strided_outputs)
        tile = ImageTile(self.outputs, self.taps, self.vector, problem.channels_last, splits > 1, strided)
        params = geometry.params(fixed_window=False)
        arguments = {
            **geometry.buffers(self.vector, self.vector if problem.channels_last else 1),
            "params": params,
            "counts": counts,
            "REDUCER": Static(reducer),
            "TILE": Static(tile),
        }
        wide = geometry.has_64bit_offsets(problem.input.size)
        kernel = "tilewright.ops.pool.gpu.whole_kernel:pool_global"
        registers = register_cap(self.warps, self.outputs * self.taps * self.vector)
        if splits == 1:
            return Program((GpuLaunch(kernel, programs, self.warps, arguments, wide, registers),))

        outputs = problem.output.size
        workspaces = partial_results((splits, outputs), reducer.part_types)
        first_field, last_field = workspaces.names[0], workspaces.names[-1]
        arguments["y"] = Pointer.to(workspaces, first_field, self.vector)
        arguments["indices"] = Pointer.to(workspaces, last_field, self.vector)
        results = geometry.buffers(1, 1)
        merging = {
            "values": Pointer.to(workspaces, first_field),
            "taps": Pointer.to(workspaces, last_field),
            "y": results["y"],
            "indices": results["indices"],
            "out_strides": results["out_strides"] if strided else Static(None),
            "params": params,
            "counts": counts._replace(outputs=outputs, channels=Divider.of(problem.channels)),
            "REDUCER": Static(reducer),
            "TILE": Static(_MERGE_TILE),
        }
        launches = (
            GpuLaunch(kernel, programs, self.warps, arguments, wide, registers),
            GpuLaunch(f"{kernel}_merge", ceil_div(outputs, _MERGE_TILE.outputs), 4, merging, wide),
        )
        return Program(launches, workspaces)
