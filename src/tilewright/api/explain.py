"""Ask what a call would do, and which instances there are."""

from __future__ import annotations

from collections.abc import Callable, Mapping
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
    """What a call would run, as `explain` returns it. Printing it gives a summary.

    Attributes:
        instance: The kernel instance that would run.
        source: Where that choice came from: "config", "tuning store" or "heuristic".
        problem: The checked call, with the shapes, strides and types of its arrays.
        device: The device that would run it.
        bytes_moved: The bytes that the op must read and write, each counted once.
        launches: The number of kernel launches.
        workspace_bytes: The size of the temporary buffers that the launches need.
        copies: A sentence for each array that goes through a copy, with the reason.

    Examples:
        >>> import numpy as np, tilewright as tw
        >>> images = np.zeros((8, 3, 32, 32), np.float32)
        >>> explanation = tw.explain(tw.convert_layout, images, "NCHW", "NHWC")
        >>> explanation.problem.output.shape, explanation.launches, explanation.copies
        ((8, 32, 32, 3), 1, ())
    """

    instance: Instance
    source: str
    problem: Problem
    device: Device
    bytes_moved: int
    launches: int
    workspace_bytes: int
    copies: tuple[str, ...]

    def __str__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{view.dtype}{list(view.shape)}" for view in views)
            for views in (self.problem.inputs, self.problem.outputs)
        )
        return "\n".join(
            [
                f"instance:  {self.instance.name} (from the {self.source})",
                f"device:    {self.device} ({self.device.name})",
                f"arrays:    {inputs} -> {outputs}",
                f"moves:     {self.bytes_moved:,} bytes in {self.launches} launch(es)",
                f"workspace: {self.workspace_bytes:,} bytes",
                f"copies:    {'; '.join(self.copies) or 'none'}",
            ]
        )


def plan_of(fn: Callable[..., Any], x: Any, /, *args: Any, **kwargs: Any) -> Plan:
    """The plan of `fn(x, *args, **kwargs)`, with the extra outputs that a gradient would need."""
    call = call_of(fn, x, *args, **kwargs)
    if needs_gradient(call):
        from tilewright.runtime.autograd.routing import training_call

        call = training_call(call)
    return make_plan(call)


def _describe_copy(name: str, problem: Problem) -> str:
    if name in problem.outputs.names:
        return "out is written through a copy"
    return "the indices are copied first" if name == "indices" else f"{name} is copied first"


def explain(fn: Callable[..., Any], x: Any, /, *args: Any, **kwargs: Any) -> Explanation:
    """Tell what a call would run, and why. Nothing is compiled or launched.

    Args:
        fn: One of Tilewright's array functions, such as `tw.max_pool`.
        x: Its first argument.
        *args, **kwargs: Its other arguments.

    Returns:
        An `Explanation` of `fn(x, *args, **kwargs)`.

    Examples:
        Halving a batch of images reads it once, and writes a quarter as much:

        >>> import numpy as np, tilewright as tw
        >>> images = np.zeros((8, 3, 32, 32), np.float32)
        >>> explanation = tw.explain(tw.max_pool, images, 2)
        >>> explanation.instance.variant, explanation.source
        ('lines', 'heuristic')
        >>> explanation.bytes_moved / images.nbytes
        1.25
    """
    plan = plan_of(fn, x, *args, **kwargs)
    copies = tuple(
        f"{_describe_copy(name, plan.problem)}, because {why}" for name, why in plan.copies.items()
    )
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
    """List some instances of each of an op's variants. Any other valid knobs work too.

    Args:
        op: "pool", "pool_backward", "unpool", "transpose", "reduce", "norm", "norm_backward", "filter", or
            the name of a plug-in's op.

    Returns:
        A list of `Instance`, for every back end. Each can be passed as a call's `config`.

    Examples:
        Find the instances that can average a batch of images on its device:

        >>> import numpy as np, tilewright as tw
        >>> images = np.zeros((8, 3, 32, 32), np.float32)
        >>> call = tw.explain(tw.reduce, images, "avg", (0, 2, 3))
        >>> [each.name for each in tw.instances("reduce") if each.supports(call.problem, call.device)]
        ['reduce_slots_n1024', 'reduce_slots_n256', 'reduce_slots_n4096']
    """
    return registry.stock(_op(op))


def instance(op: str, config: str | Mapping[str, Any] | Instance) -> Instance:
    """Make the instance that a name or a dict of knobs stands for.

    Args:
        op: The op's name, as in `instances`.
        config: An instance's name, or a dict of knobs. The dict needs a "variant" key if its knobs fit more
            than one variant. Knobs that it leaves out keep their defaults.

    Returns:
        An `Instance`, which can be passed as a call's `config`.

    Examples:
        Convert images with a tile size of your choice:

        >>> import numpy as np, tilewright as tw
        >>> images = np.zeros((8, 3, 32, 32), np.float32)
        >>> small_tiles = tw.instance("transpose", {"variant": "blocks", "side": 16})
        >>> small_tiles.name
        'transpose_blocks_s16'
        >>> tw.convert_layout(images, "NCHW", "NHWC", config=small_tiles).shape
        (8, 32, 32, 3)

        Read a knob from one of Composable Kernel's names:

        >>> tw.instance("pool", "pool3d_fp16_max_True_False_128x1_1x1_2x1").block_m
        128
    """
    return registry.resolve(_op(op), config)
