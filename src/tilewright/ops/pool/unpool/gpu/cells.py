"""The variant for the indices of windows that tile the result, as an encoder's usually do.

The result is cut into one cell for each value. One pass writes all cells, and notes any stray index, which
names a place outside its cell. Only then do the launches of `owners` that follow have any work.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tilewright.core.device import Device
from tilewright.core.dtypes import INT32
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.operands import Operands
from tilewright.core.program import GpuLaunch, Pointer, Program, Static
from tilewright.core.views import View
from tilewright.ops.pool.gpu.arguments import LaneDividers
from tilewright.ops.pool.strides import Strides
from tilewright.ops.pool.unpool.gpu.owners import Owners, has_64bit_offsets
from tilewright.ops.pool.unpool.problem import UnpoolProblem

_KERNELS = "tilewright.ops.pool.unpool.gpu.cells_kernel"
_MAX_CELL = 64  # places, which a lane unrolls


@dataclass(frozen=True)
class CellShape:
    """A cell's extents. A lane's vector holds channels, or if it `interleaves`, the values of one row."""

    depth: int
    height: int
    width: int
    vector: int
    interleaves: bool
    threads: int


def _on_five_axes(problem: UnpoolProblem, numbers: Iterable[int], missing: int) -> list[int]:
    batch, channels, spatial = problem.layout.split(list(numbers), missing)
    return [batch, channels, *[missing] * (3 - len(spatial)), *spatial]


def _cell(problem: UnpoolProblem) -> list[int]:
    outs, sizes = (_on_five_axes(problem, view.shape, 1)[2:] for view in (problem.input, problem.output))
    return [size // out for size, out in zip(sizes, outs, strict=True)]


@dataclass(frozen=True)
class Cells(Instance[UnpoolProblem]):
    """A lane stores up to `vector` neighbouring elements at a time."""

    variant = "cells"
    pattern = "unpool_cells_v{vector}_w{warps}"

    vector: int = knob(8, powers_of_two(16))
    warps: int = knob(4, powers_of_two(16))

    def objections(self, problem: UnpoolProblem, device: Device) -> Iterable[str]:
        outs, sizes = (problem.layout.spatial(view.shape) for view in (problem.input, problem.output))
        if problem.flat or problem.input.size == 0 or not len(outs) == len(sizes) <= 3:
            yield "it needs plane indices, and values with the result's 1 to 3 spatial axes"
        elif not 0 < math.prod(_cell(problem)) <= _MAX_CELL:
            yield f"the result must have 1 to {_MAX_CELL} places for each value"

    def _shape(self, problem: UnpoolProblem, strides: list[Strides], device: Device) -> CellShape:
        """The shape with the longest vector that all three arrays allow."""
        values, result, indices = problem.views
        _, channels, *outs = _on_five_axes(problem, values.shape, 1)
        depth, height, width = _cell(problem)
        vector, interleaves = result.vector_limit(self.vector), False
        if all(each.c == 1 for each in strides):
            counts = [vector, channels, *(step for each in strides for step in (each.n, *each[2:]))]
        elif (
            all(each.w == 1 for each in strides) and result.vector_limit(vector, *strides[1][:4]) % width == 0
        ):
            columns = problem.layout.spatial(result.shape)[-1]
            interleaves = columns % width == 0
            stored = math.gcd(vector, columns, *strides[1][:4])
            counts = [stored // width if interleaves else 1, outs[2], *strides[0][:4], *strides[2][:4]]
        else:
            counts = [1]
        vector = values.vector_limit(*counts) if indices.alignment >= values.alignment else 1
        return CellShape(depth, height, width, vector, interleaves, self.warps * device.warp_size)

    def lower(self, problem: UnpoolProblem, device: Device) -> Program:
        strides = [Strides(*_on_five_axes(problem, view.strides, 0)) for view in problem.views]
        cell = self._shape(problem, strides, device)
        batch, channels, *outs = _on_five_axes(problem, problem.input.shape, 1)
        sizes = _on_five_axes(problem, problem.output.shape, 1)[2:]
        counts = list(map(ceil_div, sizes, _cell(problem)))
        stored = cell.vector * cell.width if cell.interleaves else cell.vector
        if cell.interleaves:
            outs[2], counts[2], sizes[2] = (
                outs[2] // cell.vector,
                counts[2] // cell.vector,
                sizes[2] // stored,
            )
        else:
            channels //= cell.vector
        group, planes = (channels, 1) if strides[1].c == 1 else (1, channels)
        flag = Operands(strays=View.dense((1,), INT32))
        arguments = {
            "values": Pointer.to(problem.operands, "values", cell.vector),
            "indices": Pointer.to(problem.operands, "indices", cell.vector),
            "result": Pointer.to(problem.operands, "y", stored),
            "strays": Pointer.to(flag, "strays"),
            "value_strides": strides[0].in_vectors(cell.vector),
            "index_strides": strides[2].in_vectors(cell.vector),
            "result_strides": strides[1].in_vectors(stored),
            "batch": batch,
            "outs": tuple(outs),
            "sizes": tuple(sizes),
            "dividers": LaneDividers.of(1, group, *reversed(counts), planes),
            "CELL": Static(cell),
        }
        programs = ceil_div(batch * channels * math.prod(counts), cell.threads)
        launches = (
            GpuLaunch(f"{_KERNELS}:clear_flag", 1, 1, {"strays": arguments["strays"]}),
            GpuLaunch(
                f"{_KERNELS}:unpool_cells", programs, self.warps, arguments, has_64bit_offsets(problem)
            ),
        )
        repair = Owners(block=2048, warps=8).lower_if(Pointer.to(flag, "strays"), problem, device)
        return Program((*launches, *repair.launches), flag | repair.workspaces)
