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
from tilewright.runtime.store import DEFAULT_TUNING_SECONDS

if TYPE_CHECKING:
    from tilewright.engine.profile import Profile
    from tilewright.engine.tune import Tuning


def tune(
    fn: Callable[..., Any], x: Any, /, *args: Any, seconds: float = DEFAULT_TUNING_SECONDS, **kwargs: Any
) -> Tuning:
    """Search for the fastest instance of a call, and store it.

    Plain calls of the same problem on the same kind of device then run that instance, in new processes too.
    Candidates run in a child process, on generated data.

    Args:
        fn: One of Tilewright's array functions, such as `tw.max_pool`.
        x: Its first argument. Only the shape, type, strides, alignment and device are used.
        *args, **kwargs: Its other arguments, without `config`.
        seconds: About how long to search.

    Returns:
        A record with the winning `instance` and its `time_us`, the heuristic's `default` and its
        `default_us`, the number of candidates `tried`, their `failures` by kind, the `seconds` spent, and the
        `path` of the stored file.

    Examples:
        >>> import numpy as np, tilewright as tw
        >>> images = np.zeros((4, 3, 96, 80), np.float32)
        >>> tuning = tw.tune(tw.convert_layout, images, "NCHW", "NHWC", seconds=1)
        >>> explanation = tw.explain(tw.convert_layout, images, "NCHW", "NHWC")
        >>> explanation.source, explanation.instance == tuning.instance
        ('tuning store', True)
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
    """Verify and time your own function, beside Tilewright's best instance and a copy.

    Args:
        problem: What `fn` should compute: the result of `explain`, or an entry of a workloads file.
        fn: Your function. It takes the problem's inputs, and returns its output or a tuple of them.
        device: "auto", "cpu", "cuda" or "cuda:N". The default is the explanation's device, else "auto".
        tensors: On the CPU, pass `fn` torch tensors and not NumPy arrays. On a GPU it always gets tensors.
        repeat: The number of timed calls.

    Returns:
        A record with your function's `timing`, the timings `ours` and `copy`, and our `instance`. If the
        result is wrong, `verified` is False, `mismatch` says where, and `timing` is None. Printing the
        record gives a table.

    Examples:
        Check two ways to halve a batch of images:

        >>> import numpy as np, tilewright as tw
        >>> images = np.zeros((8, 3, 32, 32), np.float32)
        >>> halving = tw.explain(tw.max_pool, images, 2)
        >>> tw.profile(halving, lambda x: x.reshape(8, 3, 16, 2, 16, 2).max((3, 5)), repeat=2).verified
        True
        >>> tw.profile(halving, lambda x: x[:, :, ::2, ::2], repeat=2).verified
        False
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
