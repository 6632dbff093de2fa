"""Connect the planners to the native module's operators, and count what became of their calls."""

from __future__ import annotations

import atexit
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

from torch import Tensor

from tilewright.runtime.chain import Buffer, Chain
from tilewright.runtime.native.plans import (
    Declined,
    NativePlan,
    TensorFacts,
    device_of,
    native_plan,
    view_from,
)
from tilewright.torch.aten import FAMILIES
from tilewright.torch.aten.pool import PoolNode
from tilewright.torch.aten.site import Planner, Site
from tilewright.torch.inductor import setting as inductor
from tilewright.torch.inductor.operators import add_native_kernels

# On smaller tensors the kernels' time is mostly their launch, and compiling would never be repaid.
MIN_CPU_BYTES, MIN_GPU_BYTES = 256 << 10, 1 << 20

# The reasons for which the native module leaves a call without asking Python, by their counters' names.
_NATIVE_REASONS = {
    "small": "its tensors are small",
    "unusual": "it is traced, transformed or checkpointed, or a tensor is not plain memory of its own",
    "plain_copies": "it is a plain copy, or changes the type or the device",
    "rare": "its shapes keep changing, and these have not come back",
    "changing_floats": "its momentum or eps keeps changing",
}


@dataclass(frozen=True)
class Calls:
    """What became of the calls so far, by operator. `left` has a count for each reason."""

    taken: dict[str, int]
    left: dict[str, dict[str, int]]

    def __str__(self) -> str:
        lines = [f"taken {count:>10,}  {name}" for name, count in self.taken.items()]
        for name, reasons in self.left.items():
            lines += [f"left  {count:>10,}  {name}, because {reason}" for reason, count in reasons.items()]
        return "\n".join(lines) or "no call has reached Tilewright"


class Operators:
    """The native module's operators. With `force`, they also take the calls that PyTorch runs faster."""

    def __init__(self, native: ModuleType) -> None:
        self._native, self._force = native, False
        self._counters: dict[tuple[str, str | None], Any] = defaultdict(native.Counter)
        self._lock = threading.Lock()
        self.by_name = native.operators()
        for planners in FAMILIES.values():
            for name, planner in planners.items():
                self.by_name[name].set_planner(partial(self._plan_call, name, planner))
                self.by_name[name].set_min_bytes(MIN_CPU_BYTES, MIN_GPU_BYTES)

    def set_force(self, force: bool) -> None:
        if force != self._force:
            self._force = force
            for operator in self.by_name.values():
                operator.set_min_bytes(*((0, 0) if force else (MIN_CPU_BYTES, MIN_GPU_BYTES)))
            self._native.forget_plans()

    def _plan_call(
        self,
        name: str,
        planner: Planner,
        arguments: Sequence[Any],
        results: Sequence[TensorFacts | None],
        records: bool,
    ) -> NativePlan:
        wanted = [None if each is None else view_from(each) for each in results]
        return self.plan(name, planner, arguments, wanted, records)

    def plan(
        self, name: str, planner: Planner, arguments: Sequence[Any], wanted: Any, records: bool
    ) -> NativePlan:
        """The plan of a call. One that cannot be made leaves the call to PyTorch."""
        try:
            plan, reason = self._compile(name, planner, arguments, wanted, records), None
        except Declined as error:
            plan, reason = self._native.Plan(), str(error)
        except Exception as error:  # such as a kernel that does not compile; the program must go on
            plan, reason = self._native.Plan(), self._failure(name, error)
        with self._lock:
            plan.calls = self._counters[name, reason]
        return plan

    def _failure(self, name: str, error: Exception) -> str:
        """Messages name sizes, so each kind of failure keeps its first one."""
        kind = f"planning raised {type(error).__name__}"
        with self._lock:
            earlier = (
                reason for each, reason in self._counters if each == name and str(reason).startswith(kind)
            )
            return next(earlier, None) or f"{kind}: {str(error).partition(chr(10))[0][:200]}"

    def _compile(
        self, name: str, planner: Planner, arguments: Sequence[Any], wanted: Any, records: bool
    ) -> NativePlan:
        tensors = [each for each in arguments if isinstance(each, tuple)]
        buffers = (Buffer(slot, view_from(each)) for slot, each in enumerate(tensors))
        # A later tensor may be an empty placeholder, as the statistics are that inference does not save.
        device = device_of([tensors[0], *(each for each in tensors[1:] if 0 not in each[0])])
        site = Site(Chain(device, len(tensors)), wanted, records, self._force)
        if all(view is None or view.size == 0 for view in wanted):
            raise Declined("its result is empty")
        results = planner(site, *(next(buffers) if isinstance(each, tuple) else each for each in arguments))
        plan = native_plan(self._native, name.removeprefix("aten::"), site.chain, results)
        plan.written = [each.slot for each in site.written]
        if site.gradient:
            plan.set_gradient(_NodeCallbacks(self, f"{name} backward", site.gradient))
            plan.saved = [each.slot for each in site.saved]
        return plan

    def counts(self) -> dict[tuple[str, str | None], int]:
        """By operator, and by the reason for leaving a call. A taken call's is None."""
        with self._lock:
            counts = {key: counter.value for key, counter in self._counters.items()}
        for name, operator in self.by_name.items():
            for field, reason in _NATIVE_REASONS.items():
                counts[name, reason] = getattr(operator, field).value
        return counts


@dataclass(frozen=True)
class _NodeCallbacks:
    """What the native autograd node asks of Python."""

    operators: Operators
    name: str
    gradient: PoolNode

    def plan(self, tensors: Sequence[TensorFacts]) -> NativePlan:
        return self.operators.plan(self.name, self.gradient.plan, tensors, [self.gradient.wanted], False)

    def backward(
        self,
        gradients: Sequence[Tensor | None],
        saved: Sequence[Tensor],
        connect: Callable[[Tensor, int], None],
    ) -> list[Tensor | None]:
        (dy,) = gradients
        return [None if dy is None else self.gradient.in_pytorch(connect, dy, *saved)]


_connected: list[Operators] = []
_connecting = threading.Lock()


def connect(native: ModuleType) -> Operators:
    """The operators. The first call puts their kernels into PyTorch's dispatcher, switched off."""
    with _connecting:
        if not _connected:
            _connected.append(Operators(native))
            add_native_kernels(native)
            atexit.register(_switch_off)
        return _connected[0]


def _switch_off() -> None:
    """Python cannot plan while it shuts down."""
    for operator in _connected[0].by_name.values() if _connected else ():
        operator.set_enabled(False)
        operator.set_scoped(False)


def calls() -> Calls:
    counts = _connected[0].counts() if _connected else {}
    counts |= {
        (f"{name} in compiled graphs", reason): count for (name, reason), count in inductor.counts.items()
    }
    found = Calls({}, {})
    for (name, reason), count in sorted(counts.items(), key=lambda item: (item[0][0], -item[1])):
        if count and reason:
            found.left.setdefault(name, {})[reason] = count
        elif count:
            found.taken[name] = count
    return found
