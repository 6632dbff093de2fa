"""The way from a public function to its cached runner."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, ParamSpec

from tilewright.backends.arrays import kind_of
from tilewright.backends.forks import delays_forks
from tilewright.core.arguments import snapshot
from tilewright.core.errors import ArgumentTypeError, TilewrightError, show
from tilewright.core.op import Call, Op
from tilewright.runtime.cache import Runner, find, find_or_make, key_of
from tilewright.runtime.outputs import as_arrays
from tilewright.runtime.plan import make_plan
from tilewright.runtime.runner import make_runner

Parameters = ParamSpec("Parameters")

# The functions that `operation` has made. A compiled graph can hold a name, but not a function.
FUNCTIONS: dict[str, Callable[..., Any]] = {}


class Probe:
    """A stand-in for a function's first input. The function then returns its `Call` and runs nothing."""

    def __init__(self, array: Any) -> None:
        self.array = array


def operation(op: Op) -> Callable[[Callable[Parameters, Call]], Callable[Parameters, Any]]:
    """A decorator that turns a function which returns a `Call` of `op` into one that runs the call.

    The function has a parameter for each of the op's inputs, of the same name. These come first, or are
    keyword-only, as `out` and `config` are. Its body runs only for arguments that no earlier call had.
    """
    return lambda build: _with_cache(op, build)


def _with_cache(op: Op, build: Callable[..., Call]) -> Callable[..., Any]:
    signature, name = inspect.signature(build), f"{build.__module__}.{build.__qualname__}"
    leading = _leading_inputs(op, signature, name)
    absent = (None,) * (len(op.inputs) - leading)
    hashed = [each for each in signature.parameters if each == "config" or each.endswith("dtype")]
    special = frozenset((*op.inputs, "out", *hashed))

    def split(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The inputs, `out`, all of those arrays, the arguments to marshal, and the ones to hash."""
        rest, inputs = kwargs.copy(), args[:leading]
        for each in op.inputs[len(inputs) :]:
            inputs += (rest.pop(each, None),)
        out = rest.pop("out", None)
        objects: tuple[Any, ...] = (type(out),)
        for each in hashed:
            if each in rest and type(rest[each]).__hash__ is not None and type(rest[each]) is not tuple:
                objects += (each, rest.pop(each))
        return (
            inputs,
            out,
            inputs if out is None else (*inputs, *as_arrays(out)),
            (args[leading:], rest),
            objects,
        )

    @functools.wraps(build)
    def function(*args: Any, **kwargs: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():  # noqa: SIM102
            if isinstance(args[0] if args else kwargs.get(op.inputs[0]), torch.Tensor):
                from tilewright.runtime.autograd.compiling import trace

                return trace(name, args, kwargs)
        if len(args) >= leading and special.isdisjoint(kwargs):
            inputs = arrays = args[:leading] + absent
            out, arguments, objects = None, (args[leading:], kwargs), None
        else:
            inputs, out, arrays, arguments, objects = split(args, kwargs)
        runner = find(key_of(build, arrays, arguments, objects))
        if runner is None:
            call = build(*args, **kwargs)
            if isinstance(inputs[0], Probe):
                return replace(call, inputs={**call.inputs, op.inputs[0]: inputs[0].array})
            runner = _find_runner(call, build, arrays, arguments, objects)
        return runner(inputs, out)

    # Tracebacks show the function's own name, and torch.compile counts recompiles for each code object.
    own: Any = function
    own.__code__ = own.__code__.replace(co_name=build.__name__, co_qualname=build.__qualname__)
    own.__signature__, own.op = signature.replace(return_annotation="Any"), op
    FUNCTIONS[name] = function
    return function


def _leading_inputs(op: Op, signature: inspect.Signature, name: str) -> int:
    """How many of the op's inputs a function takes by position."""
    positional = [each.name for each in signature.parameters.values() if each.kind < each.KEYWORD_ONLY]
    leading = sum(each in op.inputs for each in positional)
    if not leading or tuple(positional[:leading]) != op.inputs[:leading] or "out" in positional:
        raise ArgumentTypeError(
            f"{name} must take the inputs {op.inputs} first and in that order, or by keyword only, like out"
        )
    return leading


@delays_forks
def _find_runner(call: Call, caller: Hashable, arrays: Any, arguments: Any, objects: Hashable) -> Runner:
    if any(kind_of(name, array).is_traced(array) for name, array in call.given.items()):
        from tilewright.runtime.autograd.routing import traced_runner

        return traced_runner(call)  # its arguments may be a tracer's symbols, so nothing is kept
    return find_or_make(caller, arrays, arguments, objects, lambda: runner_for(call))


def needs_gradient(call: Call) -> bool:
    return any(kind_of(name, array).needs_gradient(array) for name, array in call.given.items())


@delays_forks
def runner_for(call: Call) -> Runner:
    """A new runner for an eager call. It records a gradient if an input needs one."""
    options = replace(call.options, **snapshot(vars(call.options)))
    call = replace(call, options=options, config=snapshot(call.config))
    if needs_gradient(call):
        from tilewright.runtime.autograd.routing import recording_runner

        return recording_runner(call)
    return make_runner(make_plan(call), call)


def call_of(function: Callable[..., Any], x: Any, /, *args: Any, **kwargs: Any) -> Call:
    """The call that a public function would run."""
    is_ours = isinstance(getattr(getattr(function, "func", function), "op", None), Op)
    try:
        call = function(Probe(x), *args, **kwargs) if is_ours else None
    except TilewrightError:
        raise
    except TypeError as error:
        raise ArgumentTypeError(str(error)) from None
    if not isinstance(call, Call):
        raise ArgumentTypeError(
            f"fn={show(function)} is not one of Tilewright's ops; pass one like tw.max_pool"
        )
    return call
