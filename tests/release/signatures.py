"""Signatures as plain data, and whether a new one takes every call that an old one took."""

import inspect
from inspect import Parameter

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def spelled(function):
    """The signature without annotations, such as "(x, window, stride=None, *, out=None)"."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=Parameter.empty) for each in parameters]))


def breaks(released, function):
    """The ways in which `function` refuses or misreads a call that the `released` signature took."""
    old = list(inspect.signature(eval(f"lambda {released[1:-1]}: None")).parameters.values())
    new = inspect.signature(function).parameters
    positional = [each for each in new.values() if each.kind in _POSITIONAL]
    kept = set()
    for position, was in enumerate(old):
        if was.kind in _VARIADIC:
            if was.kind not in [each.kind for each in new.values()]:
                yield f"{was} is gone"
            continue
        if was.kind is Parameter.KEYWORD_ONLY:
            now = new.get(was.name)
        else:
            now = positional[position] if position < len(positional) else None
        by_name = was.kind is not Parameter.POSITIONAL_ONLY
        if now is None or (by_name and (now.name != was.name or now.kind is Parameter.POSITIONAL_ONLY)):
            yield f"{was.name} is gone or has moved"
            continue
        kept.add(now.name)
        if was.default is not Parameter.empty and now.default != was.default:
            yield f"the default of {was.name} is no longer {was.default!r}"
    takes_any_number = Parameter.VAR_POSITIONAL in [each.kind for each in old]
    for now in new.values():
        if now.name in kept or now.kind in _VARIADIC:
            continue
        if now.default is Parameter.empty:
            yield f"{now.name} is required"
        elif takes_any_number and now.kind in _POSITIONAL:
            yield f"{now.name} takes the first of *args"
