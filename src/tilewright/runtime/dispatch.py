"""The path of every call: one dict lookup, then the cached runner."""

from __future__ import annotations

import marshal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tilewright.backends.arrays import KINDS, kind_of
from tilewright.core.errors import ArgumentTypeError, TilewrightError, show
from tilewright.core.instance import Instance
from tilewright.core.op import Op
from tilewright.runtime.outputs import as_arrays
from tilewright.runtime.plan import Plan, Request, Runner, make_plan, make_runner

_MOST_RUNNERS = 4096
_MARSHAL_VERSION = 2  # later versions also record which objects are shared
_runners: dict[Any, Runner] = {}
_interpret = False


class _Probe:
    """Passed as `x`, it makes a public function return its request instead of running it."""

    def __init__(self, x: Any) -> None:
        self.x = x


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(map(_is_plain, value))
    return value is None or type(value) in (int, float, bool, str)


def _with_options(key: Any, out: Any, config: Any) -> Any:
    if out is None and config is None:
        return key
    outs = () if out is None else [(type(y), KINDS[type(y)].fingerprint(y)) for y in as_arrays(out)]
    return key, type(out), *outs, config if isinstance(config, str | Instance) else (repr(config),)


def call(op: Op, x: Any, words: tuple[Any, ...], numbers: tuple[Any, ...], out: Any, config: Any) -> Any:
    """The op's arguments are `words`, which are strings and dtypes, and then `numbers`."""
    # Serialised numbers make a key that takes lists, and tells 2 from 2.0 and True from 1.
    try:
        kind = type(x)
        key = op, kind, KINDS[kind].fingerprint(x), words, marshal.dumps(numbers, _MARSHAL_VERSION)
        runner = _runners[key if out is None and config is None else _with_options(key, out, config)]
    except Exception:  # a first call, an unusual argument or a bad one
        runner = None
    if runner is None:
        if isinstance(x, _Probe):
            return Request(op, x.x, words + numbers, out, config)
        runner = _find_runner(Request(op, x, words + numbers, out, config), words, numbers)
    return runner(x, out)


def _find_runner(request: Request, words: tuple[Any, ...], numbers: tuple[Any, ...]) -> Runner:
    x = request.x
    try:
        # marshal reduces NumPy numbers to their bytes; repr is exact but slower.
        spelled = marshal.dumps(numbers, _MARSHAL_VERSION) if _is_plain(numbers) else repr(numbers)
        key = request.op, type(x), kind_of("x", x).fingerprint(x), words, spelled
        key = _with_options(key, request.out, request.config)
        hash(key)
    except Exception:  # planning names the cause
        key = None
    runner = _runners.get(key)
    if runner is None:
        runner = make_runner(plan_for(request), request)
        if len(_runners) >= _MOST_RUNNERS:
            _runners.clear()  # compiled kernels stay, so a plan is cheap to make again
        if key is not None:
            _runners[key] = runner
    return runner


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
        raise ArgumentTypeError(
            f"fn={show(function)} is not one of Tilewright's ops; pass one like tw.max_pool"
        )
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
