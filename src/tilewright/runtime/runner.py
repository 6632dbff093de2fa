"""Compile a plan into a function that allocates the results and launches the kernels."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from tilewright.backends.arrays import kind_of
from tilewright.backends.launch import prepare
from tilewright.core.op import Call
from tilewright.core.program import Launcher
from tilewright.runtime.cache import Runner
from tilewright.runtime.outputs import OverlapCheck, as_arrays
from tilewright.runtime.plan import Plan


def _plain_runner(
    launch: Launcher, address: Callable[[Any], int], results: Sequence[Callable[[], Any]], inputs: int
) -> Runner:
    """The runner of a call with no `out`, copy or workspace. The usual forms are spelled out, for speed."""
    first, last = results[0], results[-1]

    def one_result(arrays: tuple[Any, ...], out: None) -> Any:
        y = first()
        launch((address(arrays[0]), address(y)))
        return y

    def two_results(arrays: tuple[Any, ...], out: None) -> Any:
        y, z = first(), last()
        launch((address(arrays[0]), address(y), address(z)))
        return y, z

    def any_number(arrays: tuple[Any, ...], out: None) -> Any:
        addresses, outputs = [], []
        for x in arrays:
            if x is not None:
                addresses.append(address(x))
        for allocate in results:
            outputs.append(y := allocate())
            addresses.append(address(y))
        launch(addresses)
        return y if first is last else tuple(outputs)

    if inputs > 1 or len(results) > 2:
        return any_number
    return one_result if len(results) == 1 else two_results


def make_runner(plan: Plan, call: Call) -> Runner:
    """The runner returns one array, or a tuple of several. It keeps none of the call's arrays alive."""
    problem, like = plan.problem, call.arrays[0]
    if call.out is None and isinstance(like, getattr(sys.modules.get("torch"), "Tensor", ())):
        from tilewright.runtime.native.direct import native_runner

        if runner := native_runner(plan):
            return runner
    kind, names = kind_of("x", like), problem.operands.names
    address, launch = kind.address, prepare(plan.program, names, plan.device, kind.stream_getter(like))
    results = [kind.allocator(view, like) for view in problem.outputs]
    workspaces = [kind.allocator(view, like) for view in plan.program.workspaces]
    passed, single = [name in problem.inputs.names for name in plan.op.inputs], len(results) == 1

    if call.out is None and not (plan.copies or workspaces):
        return _plain_runner(launch, address, results, len(problem.inputs))

    # For each operand that is copied: its place, its allocator, and whether it is read and written.
    stand_ins = [
        (
            at,
            kind.allocator(view, like),
            name in (*problem.inputs.names, *problem.outputs_read),
            name in (*problem.outputs.names, *problem.inputs_written),
        )
        for at, (name, view) in enumerate(problem.operands.items())
        if name in plan.copies
    ]

    def launch_with_copies(operands: list[Any]) -> None:
        arrays = [*operands, *map(operator.call, workspaces)]
        for at, allocate, is_read, _ in stand_ins:
            arrays[at] = allocate()
            if is_read:
                kind.copy(arrays[at], operands[at])
        launch([*map(address, arrays)])
        for at, _, _, is_written in stand_ins:
            if is_written:
                kind.copy(operands[at], arrays[at])

    def run(inputs: tuple[Any, ...], out: None) -> Any:
        outputs = (*map(operator.call, results),)
        launch_with_copies([*compress(inputs, passed), *outputs])
        return outputs[0] if single else outputs

    if call.out is None:
        return run
    check_overlap = OverlapCheck(kind, call.given, as_arrays(call.out))

    def run_into(inputs: tuple[Any, ...], out: Any) -> Any:
        outputs = as_arrays(out)
        operands = [*compress(inputs, passed), *outputs]
        check_overlap([*map(address, operands)])
        launch_with_copies(operands)
        for array in outputs:
            kind.mark_written(array)
        return out if single else tuple(out)

    return run_into
