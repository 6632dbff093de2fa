"""Plans: everything about a call that does not depend on the data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tilewright.backends.arrays import ArrayKind, kind_of
from tilewright.backends.launch import prepare
from tilewright.core.device import INTERPRETER, Device
from tilewright.core.errors import UnsupportedError
from tilewright.core.instance import Instance
from tilewright.core.op import Op, Problem
from tilewright.core.program import Program
from tilewright.core.views import View
from tilewright.runtime import store
from tilewright.runtime.outputs import OverlapCheck, as_arrays, check_outputs
from tilewright.runtime.registry import resolve

Runner = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Request:
    """The arguments of a public function, not yet checked."""

    op: Op
    x: Any
    arguments: tuple[Any, ...]
    out: Any = None
    config: Any = None


@dataclass(frozen=True)
class Plan:
    """What a call will do. `copies` has, for the input and each output, the reason to copy it or None."""

    op: Op
    problem: Problem
    device: Device
    instance: Instance
    source: str
    program: Program
    copies: tuple[str | None, ...]


def _adopt_outputs(kind: ArrayKind, request: Request, problem: Problem) -> tuple[Problem, list[str | None]]:
    check_outputs(kind, request.x, request.out, problem.outputs)
    views, copies = [], []
    for array, wanted in zip(as_arrays(request.out), problem.outputs, strict=True):
        given = kind.view(array)
        reason = kind.why_copy(array)
        if reason is None and not given.has_strides(wanted.strides):
            reason = "it is not dense in the result's memory order"
        copies.append(reason)
        views.append(wanted if reason else given)
    return problem.aligned_like(views), copies


def best_instance(op: Op, problem: Problem, device: Device) -> tuple[Instance, str]:
    """What a plain call runs, and where that choice comes from."""
    if tuned := store.lookup(op, problem, device):
        return tuned, "tuning store"
    return op.heuristic(problem, device), "heuristic"


def make_plan(request: Request, *, interpret: bool = False) -> Plan:
    """Check the request and choose its instance. Nothing is compiled."""
    op, x = request.op, request.x
    kind = kind_of("x", x)
    kind.check("x", x, written=False)
    view, device, input_copy = kind.view(x), kind.device(x), kind.why_copy(x)
    if interpret and device.kind == "cpu":
        device = INTERPRETER
    if input_copy:
        view = View.dense(view.shape, view.dtype, view.order)
    problem = op.describe(view, *request.arguments)
    output_copies: list[str | None] = [None] * len(problem.outputs)
    if request.out is not None:
        problem, output_copies = _adopt_outputs(kind, request, problem)
    if request.config is None:
        instance, source = best_instance(op, problem, device)
    else:
        instance, source = resolve(op, request.config), "config"
    if reason := instance.why_not(problem, device):
        raise UnsupportedError(f"config={instance.name} cannot run this problem: {reason}")
    program = instance.lower(problem, device) if problem.outputs[0].size else Program(())
    return Plan(op, problem, device, instance, source, program, (input_copy, *output_copies))


def make_runner(plan: Plan, request: Request) -> Runner:
    """Compile the plan into run(x, out). It keeps none of the request's arrays alive."""
    kind = kind_of("x", request.x)
    address, count = kind.address, len(plan.problem.outputs)
    views = (plan.problem.input, *plan.problem.outputs, *plan.program.workspaces)
    launch = prepare(plan.program, plan.device, kind.stream_getter(request.x))
    allocators = [kind.allocator(view, request.x) for view in views]

    def staged(x: Any) -> Any:
        copy = allocators[0]()
        kind.copy(copy, x)
        return copy

    copy_input, fresh, workspaces = plan.copies[0], allocators[1:], allocators[1 + count :]

    def run(x: Any, out: None) -> Any:
        if copy_input:
            x = staged(x)
        arrays = [allocate() for allocate in fresh]
        launch([address(x), *map(address, arrays)])
        return arrays[0] if count == 1 else tuple(arrays[:count])

    def run_simplest(x: Any, out: None) -> Any:
        y = allocate_result()
        launch((address(x), address(y)))
        return y

    if request.out is None:
        allocate_result = fresh[0]
        return run_simplest if len(fresh) == 1 and not copy_input else run
    check_overlap = OverlapCheck(kind, [request.x, *as_arrays(request.out)])
    copied = [buffer for buffer in range(1, 1 + count) if plan.copies[buffer]]

    def run_into(x: Any, out: Any) -> Any:
        given = [x, *as_arrays(out)]
        check_overlap([*map(address, given)])
        arrays = [staged(x) if copy_input else x, *given[1:], *[allocate() for allocate in workspaces]]
        for buffer in copied:
            arrays[buffer] = allocators[buffer]()
            if buffer == 1 and plan.problem.reads_output:
                kind.copy(arrays[buffer], given[buffer])
        launch([*map(address, arrays)])
        for buffer in copied:
            kind.copy(given[buffer], arrays[buffer])
        for array in given[1:]:
            kind.mark_written(array)
        return out if count == 1 else tuple(out)

    return run_into
