"""The `tilewright` command. Exit codes: 0 done, 1 a wrong result, 2 bad input, 130 interrupted."""

from __future__ import annotations

import importlib
import io
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tilewright._version import __version__
from tilewright.cli_base.op_cli import OpCommand, cli_of
from tilewright.core.errors import (
    ArgumentError,
    IgnoredWarning,
    PluginWarning,
    TilewrightError,
    show,
    suggest,
)
from tilewright.ops import CATALOG

_COMMANDS = {
    "run": "run, verify and time one entry of a workloads file, of any op",
    "list": "print the valid instances of a config",
    "build": "compile a config's instances for a target",
    "launch": "run one instance of a build, as its bin/benchmark_NAME does",
    "sweep": "verify and time instances on problems, and name the best",
    "tune": "search for each workload's fastest instance, and store it",
    "info": "show devices, versions and caches",
    "bench": "time a suite of workloads beside a copy and other libraries",
    "report": "turn bench or sweep results, or a build, into one HTML page",
    "compare": "say which cases got faster or slower between two results",
}


def _op_commands() -> dict[str, OpCommand]:
    """The commands that ops have of their own."""
    return {name: command for name, op in CATALOG.items() if (command := cli_of(op).command)}


def _usage() -> str:
    summaries = {name: command.summary for name, command in _op_commands().items()} | _COMMANDS
    lines = "\n".join(f"  {name:10} {summary}" for name, summary in summaries.items())
    return f"usage: tilewright COMMAND [flags]\n\n{lines}\n\n`tilewright COMMAND --help` lists its flags."


def _dispatch(words: Sequence[str]) -> int:
    if not words:
        print(_usage(), file=sys.stderr)
        return 2
    if words[0] in ("-h", "--help", "--version"):
        print(f"tilewright {__version__}" if words[0] == "--version" else _usage())
        return 0
    name, *rest = words
    if name in _COMMANDS:
        return importlib.import_module(f"tilewright.cli.{name}").main(rest)
    if name in CATALOG and (command := cli_of(CATALOG[name]).command):
        return command.main(rest, None)
    if name in CATALOG:
        raise ArgumentError(f"{name} has no command of its own; use `tilewright run --problem JSON`")
    raise ArgumentError(f"command={show(name)} is unknown; {suggest(name, [*_op_commands(), *_COMMANDS])}")


@contextmanager
def _warnings_as_lines() -> Iterator[None]:
    """Print each of our warnings about the user's input once, as one line with no source location."""
    usual = warnings.showwarning
    printed = set()

    def show_warning(message: Warning | str, category: type[Warning], *where: Any) -> None:
        if not issubclass(category, IgnoredWarning | PluginWarning):
            usual(message, category, *where)
        elif str(message) not in printed:
            printed.add(str(message))
            print(f"tilewright: warning: {message}", file=sys.stderr)

    warnings.showwarning = show_warning  # type: ignore[assignment]
    try:
        yield
    finally:
        warnings.showwarning = usual


def _discard_output() -> None:
    """Send standard output nowhere. Otherwise Python's own flush at exit would fail too, with code 120."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(words: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' names and our µ may not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _warnings_as_lines():
            code = _dispatch(sys.argv[1:] if words is None else words)
        sys.stdout.flush()
        return code
    except KeyboardInterrupt:
        print("tilewright: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has left
        _discard_output()
        return 141
    except (TilewrightError, OSError) as error:
        message = str(error)
    except (MemoryError, getattr(sys.modules.get("torch"), "OutOfMemoryError", MemoryError)) as error:
        message = f"out of memory; use a smaller problem ({str(error).partition('. ')[0]})"
    try:
        sys.stdout.flush()
    except OSError:  # standard output is what failed
        _discard_output()
    print(f"tilewright: error: {message}", file=sys.stderr)
    return 2
