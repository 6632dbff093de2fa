"""Ask what a call would do, and which instances there are."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tilewright.core.arguments import as_choice
from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.core.op import Op
from tilewright.core.problem import Problem
from tilewright.ops import CATALOG
from tilewright.runtime import registry
from tilewright.runtime.dispatch import call_of, needs_gradient
from tilewright.runtime.plan import Plan, make_plan


@dataclass(frozen=True)
class Explanation:
    """`source` is "config", "tuning store" or "heuristic". `copies` has a sentence for each copied array."""

    instance: Instance
    source: str
    problem: Problem
    device: Device
    bytes_moved: int
    launches: int
    workspace_bytes: int
    copies: tuple[str, ...]

    def __str__(self) -> str:
        arrays = [f"{view.dtype}{list(view.shape)}" for view in (self.problem.input, *self.problem.outputs)]
        return "\n".join(
            [
                f"instance:  {self.instance.name} (from the {self.source})",
                f"device:    {self.device} ({self.device.name})",
                f"arrays:    {arrays[0]} -> {', '.join(arrays[1:])}",
                f"moves:     {self.bytes_moved:,} bytes in {self.launches} launch(es)",
                f"workspace: {self.workspace_bytes:,} bytes",
                f"copies:    {'; '.join(self.copies) or 'none'}",
            ]
        )


def plan_of(fn: Callable[..., Any], x: Any, /, *args: Any, **kwargs: Any) -> Plan:
    call = call_of(fn, x, *args, **kwargs)
    if needs_gradient(call):
        from tilewright.runtime.autograd.routing import training_call

        call = training_call(call)
    return make_plan(call)


def _copy_of(name: str, problem: Problem) -> str:
    if name in problem.outputs.names:
        return "out is written through a copy"
    return "the indices are copied first" if name == "indices" else f"{name} is copied first"


def explain(fn: Callable[..., Any], x: Any, /, *args: Any, **kwargs: Any) -> Explanation:
    """What `fn(x, *args, **kwargs)` would run, and why. Nothing is compiled or launched.

    >>> import numpy as np, tilewright as tw
    >>> explain(tw.max_pool, np.zeros((1, 8, 4, 4), np.float32), 2).bytes_moved
    640
    """
    plan = plan_of(fn, x, *args, **kwargs)
    copies = tuple(f"{_copy_of(name, plan.problem)}, because {why}" for name, why in plan.copies.items())
    return Explanation(
        instance=plan.instance,
        source=plan.source,
        problem=plan.problem,
        device=plan.device,
        bytes_moved=plan.problem.bytes_moved,
        launches=len(plan.program.launches),
        workspace_bytes=sum(view.nbytes for view in plan.program.workspaces),
        copies=copies,
    )


def _op(name: str) -> Op:
    return CATALOG[as_choice("op", name, CATALOG)]


def instances(op: str) -> list[Instance]:
    """The registry's instances of an op. Ask one `why_not(problem, device)` or pass it as `config`."""
    return registry.stock(_op(op))


def instance(op: str, config: Any) -> Instance:
    """The instance that a name or a dict of knobs stands for.

    >>> instance("pool", "pool3d_fp16_max_True_False_128x1_1x1_2x1").block_m
    128
    """
    return registry.resolve(_op(op), config)
