"""The errors that Tilewright raises."""

import difflib
import reprlib
from collections.abc import Iterable


class TilewrightError(Exception):
    """The base of every error that Tilewright raises."""


class ArgumentError(TilewrightError, ValueError):
    """An argument has a wrong value."""


class ArgumentTypeError(TilewrightError, TypeError):
    """An argument has a wrong type."""


class UnsupportedError(ArgumentError):
    """The instance that was asked for cannot run this problem."""


class OverlapError(ArgumentError):
    """An output shares memory with another operand."""


class DeviceError(TilewrightError, RuntimeError):
    """A device or its software is missing, or it refused the work."""


class TuningWarning(UserWarning):
    """A stored tuning result is damaged or stale, and was skipped."""


class PluginWarning(UserWarning):
    """A plug-in failed to load, and was skipped."""


class IgnoredWarning(UserWarning):
    """A part of a file or of a command line has no effect."""


class CacheWarning(UserWarning):
    """A kernel cache cannot be used, so every process compiles its kernels again."""


def show(value: object) -> str:
    """A value for a message, cut short if it is huge."""
    if isinstance(value, int) and value.bit_length() > 128:
        return f"<an int of {value.bit_length()} bits>"
    brief = reprlib.Repr()
    brief.maxstring = brief.maxother = 100
    brief.maxtuple = brief.maxlist = 16
    return brief.repr(value)


def suggest(word: object, known: Iterable[str]) -> str:
    """The remedy for an unknown word: the nearest known one, and the whole list."""
    options = list(known)
    nearest = difflib.get_close_matches(word, options, n=1) if isinstance(word, str) else []
    hint = f"did you mean {nearest[0]!r}? " if nearest else ""
    return f"{hint}Use one of: {', '.join(options)}"
