"""The GPU variant. Values bid for their places with an integer maximum, so the last wins on every run."""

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


class Walk(NamedTuple):
    """The digits that lead to a group, and to a member within it."""

    group: Any
    member: Any


@dataclass(frozen=True)
class Owners(Instance[UnpoolProblem]):
    """Three launches: clear the owners, bid, and fetch each place's value. A program takes `block` places."""

    variant = "owners"
    pattern = "unpool_owners_b{block}_w{warps}"

    block: int = knob(1024, powers_of_two(8192))
    warps: int = knob(4, powers_of_two(16))

    def lower(self, problem: UnpoolProblem, device: Device) -> Program:
        values, result, operands = problem.input, problem.output, problem.operands
        wide = needs_64bit_offsets(*(max(view.size, view.reach) for view in problem.views))
        workspaces = Operands(owners=View(result.shape, result.strides, INT64 if wide else INT32))
        channels = problem.groups(result)[0]
        # Lanes follow the result's memory order, in which channels may be the fastest axis.
        fastest = channels.extent if channels.source == 1 else 1
        walks = [
            Walk(*(digits(runs(view), "source") for runs in (problem.groups, problem.members)))
            for view in problem.views
        ]
        vector = result.vector_limit(result.size)
        arguments = {
            "values": Pointer.to(operands, "values"),
            "result": Pointer.to(operands, "y", vector),
            "indices": Pointer.to(operands, "indices"),
            "owners": Pointer.to(workspaces, "owners", 4),
            **dict(zip(("value_walk", "result_walk", "index_walk"), walks, strict=True)),
            "fastest": Divider.of(max(1, fastest)),
            "sources": Divider.of(max(1, problem.sources)),
            "places": Divider.of(problem.places),
        }

        def launch(stage: str, count: int, unit: int) -> GpuLaunch:
            own = {
                "units": count // unit,
                "STAGE": Static(stage),
                "UNIT": Static(unit),
                "BLOCK": Static(self.block),
            }
            kernel = "tilewright.ops.pool.unpool.gpu.owners_kernel:unpool"
            return GpuLaunch(kernel, ceil_div(count, self.block), self.warps, arguments | own, wide)

        bids = [launch("bid", values.size, 1)] if values.size else []
        return Program(
            (launch("clear", result.size, vector), *bids, launch("fetch", result.size, vector)), workspaces
        )


VARIANTS = (Owners,)


def choose(problem: UnpoolProblem, device: Device) -> Instance:
    return Owners()
