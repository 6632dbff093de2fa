"""The cache of runners. A warm call is one key, one lookup and the runner."""

from __future__ import annotations

import marshal
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tilewright.backends.arrays import KINDS
from tilewright.core.arguments import is_plain, snapshot

# Runs a compiled call. It takes an array or None for each of the op's inputs, and the caller's `out`.
Runner = Callable[[tuple[Any, ...], Any], Any]
# The caller, the fingerprints of its arrays, its other arguments as bytes, and those that marshal refuses.
Key = tuple[Hashable, Hashable, bytes, Hashable]

MAX_RUNNERS = 4096
_MARSHAL_VERSION = 2  # later versions also record which objects are shared
_runners: dict[Key | None, Runner] = {}

find = _runners.get
# Other caches of plans, such as the native module's, add a function that empties them.
also_forget: list[Callable[[], None]] = []


def key_of(caller: Hashable, arrays: Sequence[Any], arguments: Any, objects: Hashable = None) -> Key | None:
    """The key of a call, or None if an array is of a new type or an argument is not plain data.

    `caller` is whatever gives the arguments their meaning, such as a function. Marshalled arguments may
    hold lists, and tell 2 from 2.0 and True from 1.
    """
    try:
        if len(arrays) == 1:
            kind = type(arrays[0])
            prints: Any = kind, KINDS[kind].fingerprint(arrays[0])
        else:
            prints = ()
            for x in arrays:
                prints += (None,) if x is None else (type(x), KINDS[type(x)].fingerprint(x))
        return caller, prints, marshal.dumps(arguments, _MARSHAL_VERSION), objects
    except (KeyError, ValueError, RuntimeError):  # the last is from a tensor with no memory
        return None


def find_or_make(
    caller: Hashable, arrays: Sequence[Any], arguments: Any, objects: Hashable, make: Callable[[], Runner]
) -> Runner:
    """The runner for the arguments' present values. It is made and kept if there is none."""
    arguments = snapshot(arguments)
    key = key_of(caller, arrays, arguments, objects) if is_plain(arguments) else None
    try:
        if runner := find(key):
            return runner
    except TypeError:  # an object cannot be hashed, and `make` names it
        key = None
    runner = make()
    if key is not None:
        if len(_runners) >= MAX_RUNNERS:
            _runners.clear()  # compiled kernels stay, so a runner is cheap to make again
        _runners[key] = runner
    return runner


def forget_plans() -> None:
    """Make every later call choose its instance again."""
    _runners.clear()
    for forget in also_forget:
        forget()
