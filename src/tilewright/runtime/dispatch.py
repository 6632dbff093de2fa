"""The path of every call: one dict lookup, then the cached runner."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from tilewright.backends.arrays import KINDS
from tilewright.core.errors import ArgumentTypeError, TilewrightError, show
from tilewright.core.instance import Instance
from tilewright.core.op import Op
from tilewright.runtime.outputs import as_arrays
from tilewright.runtime.plan import Plan, Request, make_plan, make_runner

_MOST_RUNNERS = 4096
_runners: dict[Hashable, Callable[[Any, Any], Any]] = {}
_interpret = False


class _Probe:
    """Passed as `x`, it makes a public function return its request instead of running it."""

    def __init__(self, x: Any) -> None:
        self.x = x


def call(op: Op, x: Any, arguments: tuple[Any, ...], out: Any, config: Any) -> Any:
    try:
        kind = type(x)
        # repr takes lists too, and tells 2 from 2.0 and True from 1, which hashing does not.
        key: Hashable = (op, kind, KINDS[kind].fingerprint(x), repr(arguments))
        if out is not None or config is not None:
            outs = () if out is None else [(type(y), KINDS[type(y)].fingerprint(y)) for y in as_arrays(out)]
            key = (key, type(out), *outs, config if isinstance(config, str | Instance) else (repr(config),))
    except Exception:  # an unseen type or a bad argument: planning will name the cause
        key = None
    runner = _runners.get(key)
    if runner is None:
        if isinstance(x, _Probe):
            return Request(op, x.x, arguments, out, config)
        request = Request(op, x, arguments, out, config)
        runner = make_runner(plan_for(request), request)
        if key is not None:
            if len(_runners) >= _MOST_RUNNERS:
                _runners.clear()  # compiled kernels stay, so a plan is cheap to make again
            _runners[key] = runner
    return runner(x, out)


def request_of(function: Callable[..., Any], x: Any, /, *args: Any, **kwargs: Any) -> Request:
    """The request that a public function would make."""
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    try:
        request = function(_Probe(x), *args, **kwargs) if module.startswith("tilewright.api.") else None
    except TilewrightError:
        raise
    except TypeError as error:
        raise ArgumentTypeError(str(error)) from None
    if not isinstance(request, Request):
        raise ArgumentTypeError(f"fn={show(function)} is not one of Tilewright's ops; pass one like tw.max_pool")
    return request


def plan_for(request: Request) -> Plan:
    return make_plan(request, interpret=_interpret)


def forget_plans() -> None:
    _runners.clear()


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
