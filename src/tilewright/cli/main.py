"""The `tilewright` command. Exit codes: 0 done, 1 a wrong result, 2 bad input, 130 interrupted."""

from __future__ import annotations

import importlib
import io
import os
import sys
from collections.abc import Sequence

from tilewright._version import __version__
from tilewright.core.arguments import as_choice
from tilewright.core.errors import TilewrightError

_COMMANDS = {
    "pool": "run, verify and time one pooling problem",
    "transpose": "run, verify and time one transpose",
    "reduce": "run, verify and time one reduction, or run a self-test",
    "run": "run, verify and time one entry of a workloads file, of any op",
    "list": "print the valid instances of a config",
    "build": "compile a config's instances for a target",
    "launch": "run one instance of a build, as its bin/benchmark_NAME does",
    "sweep": "verify and time instances on problems, and name the best",
    "tune": "search for each workload's fastest instance, and store it",
    "info": "show devices, versions and caches",
    "bench": "time a suite of workloads beside a copy and other libraries",
    "report": "turn bench or sweep results into one HTML page",
    "compare": "say which cases got faster or slower between two results",
}


def _usage() -> str:
    lines = "\n".join(f"  {name:10} {summary}" for name, summary in _COMMANDS.items())
    return f"usage: tilewright COMMAND [flags]\n\n{lines}\n\n`tilewright COMMAND --help` lists its flags."


def _dispatch(words: Sequence[str]) -> int:
    if not words:
        print(_usage(), file=sys.stderr)
        return 2
    if words[0] in ("-h", "--help", "--version"):
        print(f"tilewright {__version__}" if words[0] == "--version" else _usage())
        return 0
    command = as_choice("command", words[0], _COMMANDS)
    return importlib.import_module(f"tilewright.cli.{command}").main(words[1:])


def _discard_output() -> None:
    """Otherwise Python would fail again when it flushes at exit, and exit with 120."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(words: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' names and our µ may not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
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
