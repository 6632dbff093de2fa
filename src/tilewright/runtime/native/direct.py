"""Native runners for direct calls on tensors, such as `tw.max_pool(tensor, 2)`."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from contextlib import suppress
from types import ModuleType

from torch import Tensor

from tilewright.backends.cpu.threads import thread_limit
from tilewright.core.device import Device
from tilewright.core.errors import UnsupportedError
from tilewright.core.program import CpuLaunch
from tilewright.runtime.autograd.gradient import Gradient
from tilewright.runtime.cache import Runner, forget_plans
from tilewright.runtime.chain import Buffer, Chain
from tilewright.runtime.native.build import load_if_built
from tilewright.runtime.native.plans import NativePlan, TensorFacts, device_of, native_plan, view_from
from tilewright.runtime.plan import Plan

_is_forked = False


def _after_fork() -> None:
    """PyTorch's threads hang in a forked child, and ours do not."""
    global _is_forked
    _is_forked = True
    forget_plans()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _compiled(native: ModuleType, name: str, chain: Chain, results: Sequence[Buffer | None]) -> NativePlan:
    plan = native_plan(native, name, chain, results)
    plan.set_max_threads(ctypes.addressof(thread_limit))
    return plan


class _GradientCallbacks:
    """What the native autograd node asks of Python."""

    def __init__(self, native: ModuleType, rule: Gradient) -> None:
        self._native, self._rule = native, rule

    def plan(self, tensors: Sequence[TensorFacts]) -> NativePlan:
        try:
            planned = self._rule.chain_for(list(map(view_from, tensors)), device_of(tensors))
            if planned:
                return _compiled(self._native, f"{self._rule.op.name}_gradient", *planned)
        except UnsupportedError:
            pass
        return self._native.Plan()

    def backward(
        self, gradients: Sequence[Tensor | None], saved: Sequence[Tensor], connect: object
    ) -> object:
        named = dict(zip(self._rule.differentiable, gradients, strict=True))
        return self._rule.of_inputs([named.get(name) for name in self._rule.problem.outputs.names], saved)


def _module_for(device: Device) -> ModuleType | None:
    if _is_forked or device.kind == "interpret" or os.environ.get("TILEWRIGHT_LAUNCHER") == "triton":
        return None
    return load_if_built()


def chain_runner(name: str, chain: Chain, results: Sequence[Buffer], like: Tensor) -> Runner:
    """A chain's runner, which is native if it can be. It returns one tensor, or a tuple of several."""
    if native := _module_for(chain.device):
        with suppress(UnsupportedError):
            return _compiled(native, name, chain, results).run
    run = chain.runner(results, like)
    return run if len(results) > 1 else lambda inputs, out: run(inputs, out)[0]


def native_runner(plan: Plan, rule: Gradient | None = None, returned: int | None = None) -> Runner | None:
    """The native runner of a plan with no `out`, or None if the Python one must serve.

    With a `rule` it records the gradient, and gives only the first `returned` outputs.
    """
    may_refuse = any(isinstance(each, CpuLaunch) and each.refusal for each in plan.program.launches)
    if plan.copies or may_refuse or (rule and rule.saved_places is None):
        return None
    if (native := _module_for(plan.device)) is None:
        return None
    problem, chain = plan.problem, Chain(plan.device, len(plan.op.inputs))
    buffers = {name: Buffer(plan.op.inputs.index(name), view) for name, view in problem.inputs.items()}
    buffers |= {name: chain.allocate(view) for name, view in problem.outputs.items()}
    chain.add_plan(plan, buffers)
    try:
        compiled = _compiled(
            native, plan.op.name, chain, [buffers[name] for name in problem.outputs.names[:returned]]
        )
    except UnsupportedError:
        return None
    compiled.written = [buffers[name].slot for name in problem.inputs_written]
    if rule:
        compiled.set_gradient(_GradientCallbacks(native, rule))
        compiled.saved = list(rule.saved_places or ())
    return compiled.run
