"""Plans: everything about a call that does not depend on the data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic

from tilewright.backends.arrays import ArrayKind, kind_of
from tilewright.backends.forks import delays_forks
from tilewright.core.arguments import check_input_shape
from tilewright.core.device import INTERPRETER, Device
from tilewright.core.errors import UnsupportedError
from tilewright.core.instance import Config, Instance
from tilewright.core.op import Call, Op
from tilewright.core.operands import Operands
from tilewright.core.problem import P, Problem
from tilewright.core.program import Program
from tilewright.core.views import View, dense_strides
from tilewright.runtime import store
from tilewright.runtime.cache import forget_plans
from tilewright.runtime.outputs import as_arrays, check_outputs, check_writable, require_companion
from tilewright.runtime.registry import resolve

_interpret = False


@dataclass(frozen=True)
class Plan(Generic[P]):
    """What a call will do. `copies` has the name of each operand that goes through a copy, and the reason."""

    op: Op[P]
    problem: P
    device: Device
    instance: Instance[P]
    source: str
    program: Program
    copies: Mapping[str, str]


def best_instance(op: Op[P], problem: P, device: Device) -> tuple[Instance[P], str]:
    """What a plain call runs, and where that choice comes from."""
    if tuned := store.lookup(op, problem, device):
        return tuned, "tuning store"
    return op.heuristic(problem, device), "heuristic"


def plan_problem(
    op: Op[P], problem: P, device: Device, config: Config = None, copies: Mapping[str, str] | None = None
) -> Plan[P]:
    """Choose the instance and lower the problem. Nothing is compiled."""
    instance, source = (
        best_instance(op, problem, device) if config is None else (resolve(op, config), "config")
    )
    if reason := instance.why_not(problem, device):
        chosen = instance.name if config is None else f"config={instance.name}"
        raise UnsupportedError(f"{chosen} cannot run this problem: {reason}")
    program = instance.lower(problem, device) if any(view.size for view in problem.outputs) else Program(())
    return Plan(op, problem, device, instance, source, program, copies or {})


def _read_inputs(op: Op, kind: ArrayKind, arrays: Mapping[str, Any], copies: dict[str, str]) -> Operands:
    """The views that kernels get of the inputs. One that they cannot read in place is added to `copies`."""
    views, first = {}, next(iter(arrays.values()))
    for name, array in arrays.items():
        require_companion(kind, first, name, array)
        views[name] = view = kind.view(array)
        check_input_shape(view.shape)
        reason = kind.why_copy(array)
        if op.contiguous_inputs and not view.has_strides(dense_strides(view.shape)):
            reason = reason or "the op takes only C-contiguous inputs"
        if reason:
            copies[name] = reason
            views[name] = View.dense(view.shape, view.dtype, None if op.contiguous_inputs else view.order)
    return Operands(views)


def restrided_inputs(problem: Problem, given: Operands) -> list[str]:
    """The names of the inputs that the problem needs with other strides than they have."""
    return [name for name, view in problem.inputs.items() if not given[name].has_strides(view.strides)]


def _adopt_outputs(kind: ArrayKind, out: Any, problem: P, copies: dict[str, str]) -> P:
    """The problem on the caller's arrays. One that kernels cannot write in place is added to `copies`."""
    views = []
    for array, (name, dense) in zip(as_arrays(out), problem.outputs.items(), strict=True):
        given = kind.view(array)
        if reason := kind.why_copy(array):
            copies[name] = reason
        elif not (problem.accepts_strided_outputs or given.has_strides(dense.strides)):
            copies[name] = "it is not dense in the result's memory order"
        views.append(dense if name in copies else given)
    return problem.writing_into(views)


def _plan_strided(call: Call, problem: P, described: P, device: Device, copies: dict[str, str]) -> Plan[P]:
    """The plan for a problem with strided outputs. `described` is the same problem with dense ones."""
    op, strided = call.op, problem.strided_outputs
    dense = described.writing_into(
        [described.outputs[name] if name in strided else view for name, view in problem.outputs.items()]
    )
    if call.config is not None:
        instance = resolve(op, call.config)
        if reason := instance.why_not(problem, device):
            copies |= dict.fromkeys(strided, f"config={instance.name} cannot write it in place: {reason}")
            problem = dense
        return plan_problem(op, problem, device, instance, copies)
    # What was tuned for a dense result also serves its slices, unless they were tuned themselves.
    tuned = store.lookup(op, problem, device) or store.lookup(op, dense, device)
    if tuned and tuned.supports(problem, device):
        return replace(plan_problem(op, problem, device, tuned, copies), source="tuning store")
    return replace(
        plan_problem(op, problem, device, op.heuristic(problem, device), copies), source="heuristic"
    )


@delays_forks
def make_plan(call: Call) -> Plan:
    """Check a call and choose its instance. Nothing is compiled."""
    arrays, copies = call.given, dict[str, str]()
    name, first = next(iter(arrays.items()))
    kind = kind_of(name, first)
    views = _read_inputs(call.op, kind, arrays, copies)
    problem = described = call.op.describe(views, call.options)
    for each in restrided_inputs(problem, views):
        copies.setdefault(each, "it is not dense in the memory order that the kernels read")
    for each in problem.inputs_written:
        check_writable(kind, each, arrays[each])
    if call.out is not None:
        check_outputs(kind, first, call.out, problem.outputs)
        problem = _adopt_outputs(kind, call.out, problem, copies)
    device = kind.device(first)
    if _interpret and device.kind == "cpu":
        device = INTERPRETER
    if problem.strided_outputs:
        return _plan_strided(call, problem, described, device, copies)
    return plan_problem(call.op, problem, device, call.config, copies)


@contextmanager
def interpreting() -> Iterator[None]:
    """Run host arrays through the GPU kernels in Triton's interpreter, in every thread."""
    global _interpret
    before, _interpret = _interpret, True
    forget_plans()
    try:
        yield
    finally:
        _interpret = before
        forget_plans()
