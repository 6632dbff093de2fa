"""Plans: everything about a call that does not depend on the data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tilewright.backends.arrays import ArrayKind, kind_of
from tilewright.backends.launch import prepare
from tilewright.core.arguments import check_input_shape
from tilewright.core.device import INTERPRETER, Device
from tilewright.core.errors import UnsupportedError
from tilewright.core.instance import Instance
from tilewright.core.op import Op, Problem
from tilewright.core.program import Program
from tilewright.core.views import View
from tilewright.runtime import store
from tilewright.runtime.outputs import OverlapCheck, as_arrays, check_outputs, require_companion
from tilewright.runtime.registry import resolve

Runner = Callable[[Any, Any, Any], Any]  # of x, out and the indices


@dataclass(frozen=True)
class Request:
    """The arguments of a public function, not yet checked."""

    op: Op
    x: Any
    arguments: tuple[Any, ...]
    out: Any = None
    config: Any = None
    indices: Any = None


@dataclass(frozen=True)
class Plan:
    """What a call will do. `copies` has, for each of the problem's buffers, the reason to copy it or None."""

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


def _read(kind: ArrayKind, name: str, array: Any) -> tuple[View, str | None]:
    """The view that a kernel gets of an input, and the reason if it is a copy's."""
    kind.check(name, array, written=False)
    view, reason = kind.view(array), kind.why_copy(array)
    check_input_shape(view.shape)
    return (View.dense(view.shape, view.dtype, view.order) if reason else view), reason


def make_plan(request: Request, *, interpret: bool = False) -> Plan:
    """Check the request and choose its instance. Nothing is compiled."""
    op, x = request.op, request.x
    kind = kind_of("x", x)
    (view, input_copy), device = _read(kind, "x", x), kind.device(x)
    arguments, index_copies = request.arguments, []
    if request.indices is not None:
        require_companion(kind, x, "indices", request.indices)
        index_view, index_copy = _read(kind, "indices", request.indices)
        arguments, index_copies = (index_view, *arguments[1:]), [index_copy]
    if interpret and device.kind == "cpu":
        device = INTERPRETER
    problem = op.describe(view, *arguments)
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
    return Plan(op, problem, device, instance, source, program, (input_copy, *output_copies, *index_copies))


def make_runner(plan: Plan, request: Request) -> Runner:
    """Compile the plan into run(x, out, indices). It keeps none of the request's arrays alive."""
    kind = kind_of("x", request.x)
    address, count, buffers = kind.address, len(plan.problem.outputs), plan.problem.buffers
    launch = prepare(plan.program, plan.device, kind.stream_getter(request.x))
    allocators = [kind.allocator(view, request.x) for view in (*buffers, *plan.program.workspaces)]
    results, workspaces = allocators[1 : 1 + count], allocators[len(buffers) :]
    allocate_result, allocate_last = results[0], results[-1]
    copied = [buffer for buffer, reason in enumerate(plan.copies) if reason]
    written = range(1, 1 + count)

    def run_simplest(x: Any, out: None, indices: None) -> Any:
        y = allocate_result()
        launch((address(x), address(y)))
        return y

    def run_pair(x: Any, out: None, indices: None) -> Any:
        y, positions = allocate_result(), allocate_last()
        launch((address(x), address(y), address(positions)))
        return y, positions

    def run_indexed(x: Any, out: None, indices: Any) -> Any:
        y = allocate_result()
        launch((address(x), address(y), address(indices)))
        return y

    if request.out is None and not (copied or workspaces):
        return run_indexed if request.indices is not None else run_simplest if count == 1 else run_pair

    def run_on(given: list[Any]) -> None:
        arrays = given + [allocate() for allocate in workspaces]
        for buffer in copied:
            arrays[buffer] = allocators[buffer]()
            if buffer not in written or (buffer == 1 and plan.problem.reads_output):
                kind.copy(arrays[buffer], given[buffer])
        launch([*map(address, arrays)])
        for buffer in copied:
            if buffer in written:
                kind.copy(given[buffer], arrays[buffer])

    def run(x: Any, out: None, indices: Any) -> Any:
        outputs = [allocate() for allocate in results]
        run_on([x, *outputs] if indices is None else [x, *outputs, indices])
        return outputs[0] if count == 1 else tuple(outputs)

    if request.out is None:
        return run
    check_overlap = OverlapCheck(kind, request.x, as_arrays(request.out), request.indices)

    def run_into(x: Any, out: Any, indices: Any) -> Any:
        given = [x, *as_arrays(out), indices][: len(buffers)]
        check_overlap([*map(address, given)])
        run_on(given)
        for buffer in written:
            kind.mark_written(given[buffer])
        return out if count == 1 else tuple(out)

    return run_into
