"""The variant for any indices. Values bid for places with an integer maximum, so the last always wins."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from tilewright.backends.gpu.limits import needs_64bit_offsets
from tilewright.core.axes import digits
from tilewright.core.device import Device
from tilewright.core.dtypes import INT32, INT64
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.operands import Operands
from tilewright.core.program import Divider, GpuLaunch, Pointer, Program, Static
from tilewright.core.views import View
from tilewright.ops.pool.unpool.problem import UnpoolProblem

_WAITING_PROGRAMS_PER_CORE = 8  # a launch that mostly has no work should have few programs


def has_64bit_offsets(problem: UnpoolProblem) -> bool:
    return needs_64bit_offsets(*(2 * max(view.size, view.reach) for view in problem.views))


class GroupDigits(NamedTuple):
    """The digits that turn a group's number, and a member's within it, into an offset in one array."""

    group: Any
    member: Any


@dataclass(frozen=True)
class Owners(Instance[UnpoolProblem]):
    """The variant with three launches: clear the owners, bid, and fetch each place's value.

    A program takes `block` places or values.
    """

    variant = "owners"
    pattern = "unpool_owners_b{block}_w{warps}"

    block: int = knob(1024, powers_of_two(8192))
    warps: int = knob(4, powers_of_two(16))

    def lower(self, problem: UnpoolProblem, device: Device) -> Program:
        return self.lower_if(Static(None), problem, device)

    def lower_if(self, flag: Pointer | Static, problem: UnpoolProblem, device: Device) -> Program:
        """The program, which does nothing if `flag` points to a 0."""
        values, result = problem.input, problem.output
        operands = problem.operands
        wide = has_64bit_offsets(problem)
        workspaces = Operands(owners=View(result.shape, result.strides, INT64 if wide else INT32))
        channels = problem.groups(result)[0]
        # Lanes follow the result's memory order, in which channels may be the fastest axis.
        fastest = channels.extent if channels.source == 1 else 1
        all_digits = [
            GroupDigits(*(digits(runs(view), "source") for runs in (problem.groups, problem.members)))
            for view in problem.views
        ]
        vector = result.vector_limit(result.size)
        arguments = {
            "flag": flag,
            "values": Pointer.to(operands, "values"),
            "result": Pointer.to(operands, "y", vector),
            "indices": Pointer.to(operands, "indices"),
            "owners": Pointer.to(workspaces, "owners", 4),
            **dict(zip(("value_digits", "result_digits", "index_digits"), all_digits, strict=True)),
            "fastest": Divider.of(max(1, fastest)),
            "group_values": Divider.of(max(1, problem.group_values)),
            "places": Divider.of(problem.group_places),
        }

        def launch(stage: str, count: int, vector: int) -> GpuLaunch:
            own = {
                "vectors": count // vector,
                "STAGE": Static(stage),
                "VECTOR": Static(vector),
                "BLOCK": Static(self.block),
            }
            kernel = "tilewright.ops.pool.unpool.gpu.owners_kernel:unpool"
            programs = ceil_div(count, self.block)
            if isinstance(flag, Pointer):
                programs = min(programs, _WAITING_PROGRAMS_PER_CORE * device.cores)
            return GpuLaunch(kernel, programs, self.warps, arguments | own, wide)

        bids = [launch("bid", values.size, 1)] if values.size else []
        return Program(
            (launch("clear", result.size, vector), *bids, launch("fetch", result.size, vector)), workspaces
        )
