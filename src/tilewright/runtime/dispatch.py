"""The path of every call: one dict lookup, then the cached runner."""

from __future__ import annotations

import json
import marshal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from tilewright.backends.arrays import KINDS, kind_of
from tilewright.backends.forks import delays_forks
from tilewright.core.arguments import is_plain, snapshot
from tilewright.core.errors import ArgumentTypeError, TilewrightError, show
from tilewright.core.instance import Instance
from tilewright.core.op import Op, arguments_for
from tilewright.runtime.outputs import as_arrays
from tilewright.runtime.plan import Plan, Request, Runner, make_plan, make_runner

_MOST_RUNNERS = 4096
_MARSHAL_VERSION = 2  # later versions also record which objects are shared
_runners: dict[Any, Runner] = {}
_interpret = False
# Where calls go that autograd or a tracer must see. The api package fills in `runner` and `trace`.
torch_layer = SimpleNamespace()


class Probe:
    """Passed as `x`, it makes a public function return its request instead of running it."""

    def __init__(self, x: Any) -> None:
        self.x = x


def _config_key(config: Any) -> Any:
    if config is None or isinstance(config, str | Instance):
        return config
    return marshal.dumps(config, _MARSHAL_VERSION)


def _with_options(key: Any, out: Any, config: Any, indices: Any) -> Any:
    if out is None and config is None and indices is None:
        return key
    arrays = [*(() if out is None else as_arrays(out)), *(() if indices is None else (indices,))]
    prints = [(type(array), KINDS[type(array)].fingerprint(array)) for array in arrays]
    return key, type(out), *prints, _config_key(config)


def call(
    op: Op,
    x: Any,
    words: tuple[Any, ...],
    numbers: tuple[Any, ...],
    out: Any,
    config: Any,
    indices: Any = None,
) -> Any:
    """The op's arguments are `words`, which are strings and dtypes, and then `numbers`."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.compiler.is_dynamo_compiling() and isinstance(x, torch.Tensor):
        return torch_layer.trace(op.name, x, words + numbers, out, config, indices)
    # Serialised numbers make a key that takes lists, and tells 2 from 2.0 and True from 1.
    try:
        kind = type(x)
        key = op, kind, KINDS[kind].fingerprint(x), words, marshal.dumps(numbers, _MARSHAL_VERSION)
        plain = out is None and config is None and indices is None
        runner = _runners[key if plain else _with_options(key, out, config, indices)]
    except Exception:  # a first call, an unusual argument or a bad one
        runner = None
    if runner is None:
        if isinstance(x, Probe):
            return Request(op, x.x, words + numbers, out, config, indices)
        runner = _find_runner(Request(op, x, words + numbers, out, config, indices), words, numbers)
    return runner(x, out, indices)


def remember(key: Any, runner: Runner) -> Runner:
    if len(_runners) >= _MOST_RUNNERS:
        _runners.clear()  # compiled kernels stay, so a plan is cheap to make again
    if key is not None:
        _runners[key] = runner
    return runner


@delays_forks
def _find_runner(request: Request, words: tuple[Any, ...], numbers: tuple[Any, ...]) -> Runner:
    x, kind = request.x, kind_of("x", request.x)
    if kind.is_traced(x) or (request.indices is not None and kind.is_traced(request.indices)):
        return torch_layer.runner(request)
    numbers, config = snapshot(numbers), snapshot(request.config)
    request = replace(request, arguments=words + numbers, config=config)
    try:
        key: Any = request.op, type(x), kind.fingerprint(x), words, marshal.dumps(numbers, _MARSHAL_VERSION)
        key = _with_options(key, request.out, config, request.indices)
        hash(key)
        if not is_plain(numbers):  # marshal keeps only the bytes of a buffer
            key = None
    except Exception:  # planning names the cause
        key = None
    return _runners.get(key) or remember(
        key,
        torch_layer.runner(request) if kind.needs_gradient(x) else make_runner(plan_for(request), request),
    )


# A wrapper can skip its own work on warm calls: it keeps a runner under a key of its own, and looks it up.
shortcut = _runners.get


def add_shortcut(key: Any, request: Request) -> None:
    remember(key, _find_runner(request, (), request.arguments))


def kernel_runner(op: Op, x: Any, options: str, indices: Any) -> Runner:
    """It runs the kernels on real tensors, past autograd and tracers. `options` is a JSON object."""
    fingerprint = kind_of("x", x).fingerprint
    key = op, options, fingerprint(x), None if indices is None else fingerprint(indices)
    if (runner := _runners.get(key)) is None:
        named = json.loads(options)
        config = named.pop("config")
        request = Request(op, x, arguments_for(op.describe, **named), None, config, indices)
        runner = remember(key, make_runner(plan_for(request), request))
    return runner


def request_of(function: Callable[..., Any], x: Any, /, *args: Any, **kwargs: Any) -> Request:
    """The request that a public function would make."""
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    try:
        request = function(Probe(x), *args, **kwargs) if module.startswith("tilewright.api.") else None
    except TilewrightError:
        raise
    except TypeError as error:
        raise ArgumentTypeError(str(error)) from None
    if not isinstance(request, Request):
        raise ArgumentTypeError(
            f"fn={show(function)} is not one of Tilewright's ops; pass one like tw.max_pool"
        )
    return request


@delays_forks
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
