"""The way from a public function to its cached runner."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, ParamSpec

from tilewright.backends.arrays import kind_of
from tilewright.backends.forks import delays_forks
from tilewright.core.arguments import snapshot
from tilewright.core.errors import ArgumentTypeError, TilewrightError, show
from tilewright.core.instance import Instance
from tilewright.core.op import Call, Op, Options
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


def operation(
    op: Op, *, omits: Sequence[str] = ()
) -> Callable[[Callable[Parameters, Call]], Callable[Parameters, Any]]:
    """A decorator that turns a function which returns a `Call` of `op` into one that runs the call.

    The function has a parameter for each of the op's inputs, of the same name, except those that it `omits`.
    It may have `out` and `config`. Its body runs only for arguments that no earlier call had.
    """
    return lambda build: _with_cache(op, build, omits)


# Generating the function spares a warm call the options record and any keyword dict, a microsecond each.
_TEMPLATE = """
def make(_build, _none=None):
    def {name}{parameters}:
        _torch = _modules.get("torch")
        if _torch is not None and _torch.compiler.is_dynamo_compiling():
            if isinstance({first}, _torch.Tensor):
                return _trace({qualified!r}, ({positional}), dict({keywords}))
        _arrays = _inputs = ({inputs})
        _arguments, _objects = ({marshalled}), ({hashed})
        if {out} is not None or {config} is not None:
            _arrays, _arguments, _objects = _with_extras(_arrays, _arguments, _objects, {out}, {config})
        try:
            _runner = _find(_key_of(_build, _arrays, _arguments, _objects))
        except TypeError:  # an argument cannot be hashed
            _runner = None
        if _runner is None:
            return _first_call(_build({positional} {keywords}), _build, _arrays, _arguments, _objects)
        return _runner(_inputs, {out})
    return {name}
"""
_find, _key_of, _modules = find, key_of, sys.modules  # under names that no parameter hides


def _source(op: Op, name: str, qualified: str, signature: inspect.Signature, omits: Sequence[str]) -> str:
    parameters = signature.parameters.values()
    if missing := [each for each in op.inputs if each not in (*signature.parameters, *omits)]:
        raise ArgumentTypeError(f"{name} has no parameter for the input {missing[0]!r} of {op.name}; add it")
    if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters):
        raise ArgumentTypeError(f"{name} takes *args or **kwargs; name each parameter")
    options = [each for each in parameters if each.name not in (*op.inputs, "out", "config")]
    # Marshal refuses dtypes, and is slower on strings than their cached hashes are.
    hashed = [each.name for each in options if each.name.endswith("dtype") or each.annotation in (str, "str")]
    bare = [each.replace(default=each.empty, annotation=each.empty) for each in parameters]
    return _TEMPLATE.format(
        name=name,
        qualified=qualified,
        parameters=inspect.Signature(bare),
        first=op.inputs[0],
        inputs=_listed("_none" if each in omits else each for each in op.inputs),
        hashed=_listed(hashed),
        marshalled=_listed(each.name for each in options if each.name not in hashed),
        positional=_listed(each.name for each in parameters if each.kind != each.KEYWORD_ONLY),
        keywords=_listed(f"{each.name}={each.name}" for each in parameters if each.kind == each.KEYWORD_ONLY),
        **{extra: extra if extra in signature.parameters else "_none" for extra in ("out", "config")},
    )


def _listed(names: Iterable[str]) -> str:
    return "".join(f"{name}, " for name in names)


def _with_cache(op: Op, build: Callable[..., Call], omits: Sequence[str]) -> Callable[..., Any]:
    signature, name = inspect.signature(build), f"{build.__module__}.{build.__qualname__}"
    scope: dict[str, Any] = {}
    exec(compile(_source(op, build.__name__, name, signature, omits), f"<{name}>", "exec"), globals(), scope)
    function: Any = functools.update_wrapper(scope["make"](build), build)
    function.__defaults__, function.__kwdefaults__ = build.__defaults__, build.__kwdefaults__
    function.__signature__, function.op = signature.replace(return_annotation="Any"), op
    FUNCTIONS[name] = function
    return function


def _trace(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from tilewright.runtime.autograd.compiling import trace

    return trace(name, args, kwargs)


def _with_extras(arrays: Any, arguments: Any, objects: Any, out: Any, config: Any) -> tuple[Any, Any, Any]:
    """The parts of a key, with `out` and `config` added."""
    if out is not None:
        arrays += tuple(as_arrays(out))
    if config is None or type(config) is str or isinstance(config, Instance):
        return arrays, arguments, (objects, type(out), config)
    return arrays, (arguments, config), (objects, type(out))


def _first_call(call: Call, caller: Hashable, arrays: Any, arguments: Any, objects: Hashable) -> Any:
    """Run a call that has no cached runner, or whose key had to be made from a snapshot."""
    inputs = call.arrays
    if isinstance(inputs[0], Probe):
        return replace(call, inputs={**call.inputs, call.op.inputs[0]: inputs[0].array})
    return _find_runner(call, caller, arrays, arguments, objects)(inputs, call.out)


@delays_forks
def _find_runner(call: Call, caller: Hashable, arrays: Any, arguments: Any, objects: Hashable) -> Runner:
    if any(kind_of(name, array).is_traced(array) for name, array in call.given.items()):
        from tilewright.runtime.autograd.routing import traced_runner

        # Its arguments may be a tracer's symbols, so nothing is kept.
        return _wrapped(traced_runner(call), call)
    return find_or_make(caller, arrays, arguments, objects, lambda: _wrapped(runner_for(call), call))


def _wrapped(runner: Runner, call: Call) -> Runner:
    """The runner, with its result in a tuple if the call asks for that."""
    if not call.wraps_result:
        return runner
    return lambda inputs, out: (runner(inputs, None if out is None else as_arrays(out)[0]),)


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


def function_of(op: Op, options: Options, names: Sequence[str]) -> Callable[..., Any]:
    """A function of the named inputs that runs the op with these options, by a public function's path."""
    positions = [names.index(name) if name in names else None for name in op.inputs]

    def function(*given: Any) -> Any:
        inputs = tuple([None if at is None else given[at] for at in positions])
        runner = find(key_of(function, inputs, None))
        if runner is None:
            call = Call(op, dict(zip(names, given, strict=True)), options)
            runner = _find_runner(call, function, inputs, None, None)
        return runner(inputs, None)

    return function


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
