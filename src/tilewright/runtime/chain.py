"""Chains: several problems that run in a row, each on the buffers of the ones before."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tilewright.backends.arrays import kind_of
from tilewright.backends.launch import prepare
from tilewright.core.device import Device
from tilewright.core.errors import UnsupportedError
from tilewright.core.op import Op, Options
from tilewright.core.operands import Operands
from tilewright.core.views import View
from tilewright.runtime.cache import Runner
from tilewright.runtime.plan import Plan, plan_problem, restrided_inputs


class Buffer(NamedTuple):
    """One of a chain's buffers, by its number, and a view of its memory that starts at its first byte."""

    slot: int
    view: View

    def permuted(self, axes: Sequence[int]) -> Buffer:
        shape, strides = (tuple(each[axis] for axis in axes) for each in (self.view.shape, self.view.strides))
        return self.viewed(shape, strides)

    def viewed(self, shape: Sequence[int], strides: Sequence[int]) -> Buffer:
        return Buffer(self.slot, replace(self.view, shape=tuple(shape), strides=tuple(strides)))


class Step(NamedTuple):
    """A plan, and the chain's buffer for each of its operands and workspaces, by name."""

    plan: Plan
    slots: Mapping[str, int]


@dataclass
class Chain:
    """Steps on numbered buffers. The caller passes the first `inputs` of them. The rest are allocated."""

    device: Device
    inputs: int
    allocated: list[View] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)

    def allocate(self, view: View) -> Buffer:
        self.allocated.append(view)
        return Buffer(self.inputs + len(self.allocated) - 1, view)

    def describe(self, op: Op, inputs: Mapping[str, Buffer], options: Options) -> Any:
        return op.describe(Operands({name: each.view for name, each in inputs.items()}), options)

    def add(
        self, op: Op, inputs: Mapping[str, Buffer], options: Options, into: Buffer | None = None
    ) -> dict[str, Buffer]:
        """Add a call, and give its outputs by name. `into` is a buffer for its only output."""
        problem = self.describe(op, inputs, options)
        if restrided := restrided_inputs(
            problem, Operands({name: each.view for name, each in inputs.items()})
        ):
            raise UnsupportedError(f"{op.name} needs a dense copy of {restrided[0]}")
        if into is not None:
            problem = problem.writing_into([into.view])
        outputs = {name: into or self.allocate(view) for name, view in problem.outputs.items()}
        self.add_plan(plan_problem(op, problem, self.device), {**inputs, **outputs})
        return outputs

    def add_plan(self, plan: Plan, operands: Mapping[str, Buffer]) -> None:
        workspaces = {name: self.allocate(view) for name, view in plan.program.workspaces.items()}
        self.steps.append(Step(plan, {name: each.slot for name, each in {**operands, **workspaces}.items()}))

    def runner(self, results: Sequence[Buffer | None], like: Any) -> Runner:
        """Compile the chain for arrays of this kind. The runner returns a tuple of the `results`."""
        kind = kind_of("x", like)
        allocators, address = [kind.allocator(view, like) for view in self.allocated], kind.address
        steps = []
        for plan, slots in self.steps:
            names = plan.problem.operands.names
            launch = prepare(plan.program, names, self.device, kind.stream_getter(like))
            steps.append(
                (
                    launch,
                    operator.itemgetter(*(slots[name] for name in (*names, *plan.program.workspaces.names))),
                )
            )
        returned = [-1 if each is None else each.slot for each in results]
        if len(steps) == len(allocators) == 1 and returned == [self.inputs]:  # the usual form, spelled out
            (allocate,), ((only_launch, only_pick),) = allocators, steps

            def run_one(inputs: tuple[Any, ...], out: None) -> tuple[Any, ...]:
                y = allocate()
                only_launch(only_pick((*map(address, inputs), address(y))))
                return (y,)

            return run_one

        def run(inputs: tuple[Any, ...], out: None) -> tuple[Any, ...]:
            arrays = [*inputs, *map(operator.call, allocators)]
            addresses = [*map(address, arrays)]
            for launch, pick in steps:
                launch(pick(addresses))
            arrays.append(None)
            return (*map(arrays.__getitem__, returned),)

        return run
