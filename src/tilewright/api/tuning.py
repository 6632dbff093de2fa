"""Find a call's fastest instance, or measure your own function beside it. The engine loads on first use."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from tilewright.api.explain import Explanation, plan_of
from tilewright.backends.devices import find_device
from tilewright.core.arguments import as_choice, as_int
from tilewright.core.errors import ArgumentError, ArgumentTypeError, show
from tilewright.core.problem import Problem
from tilewright.ops import CATALOG

if TYPE_CHECKING:
    from tilewright.engine.profile import Profile
    from tilewright.engine.tune import Tuning


def tune(fn: Callable[..., Any], x: Any, /, *args: Any, seconds: float = 22, **kwargs: Any) -> Tuning:
    """Search about `seconds` for the fastest instance of `fn(x, *args, **kwargs)`, and store it.

    Plain calls of that problem on that device then use it, in every process. Candidates run in another
    process, on generated data of the same shape, type and strides; `x` is not read.
    """
    from tilewright.engine import tune as engine

    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
        raise ArgumentError(f"seconds={show(seconds)} is not a positive number; pass one such as 20")
    if kwargs.get("config") is not None:
        raise ArgumentError("config fixes the instance, so there is nothing to tune; leave it out")
    plan = plan_of(fn, x, *args, **kwargs)
    return engine.tune(plan.op, plan.problem, plan.device, seconds)


def profile(
    problem: Explanation | Problem | Mapping[str, Any],
    fn: Callable[..., Any],
    *,
    device: str | None = None,
    tensors: bool = False,
    repeat: int = 20,
) -> Profile:
    """Verify and time `fn(*inputs)`, beside Tilewright's best instance and a copy.

    `problem` is what `explain` returned, or an entry of a workloads file. `fn` gets torch tensors on a
    GPU; on the CPU it gets NumPy arrays, unless `tensors` is set.

    >>> rows = {"family": "reduce", "op": "sum", "dtype": "fp32", "shape": [64, 64], "dims": [1]}
    >>> profile(rows, lambda x: x.sum(1), repeat=2).verified
    True
    """
    from tilewright.engine import profile as engine
    from tilewright.engine.measure import Method
    from tilewright.engine.peers import as_tensor
    from tilewright.engine.workloads import make_workload

    if not callable(fn):
        raise ArgumentTypeError(f"fn={show(fn)} cannot be called; pass a function of the input")
    method = Method(warmup=3, repeat=as_int("repeat", repeat, 1, 10**6))
    where = (
        problem.device if isinstance(problem, Explanation) and not device else find_device(device or "auto")
    )
    op = None
    if isinstance(problem, Explanation):
        problem = problem.problem
    elif isinstance(problem, Mapping):
        op = CATALOG[as_choice("family", problem.get("family"), CATALOG)]
        problem = make_workload(op, dict(problem)).problem
    if not isinstance(problem, Problem):
        raise ArgumentTypeError(
            f"problem={show(problem)} is not one; pass what tw.explain returns, or a workload"
        )
    op = op or CATALOG.op_of(problem)
    return engine.profile(op, problem, where, fn, as_tensor if tensors else lambda x: x, method)
