"""A child process that runs functions, and is replaced when one crashes, hangs or ruins its GPU context."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

from tilewright.core.errors import ArgumentError, DeviceError

COMPILE_TIMEOUT = "compile_timeout"
_START = "import sys; from tilewright.engine.worker import serve; serve(int(sys.argv[1]))"


@dataclass(frozen=True)
class Failure:
    """Why a run has no result.

    `kind` is "compile", "compile_timeout", "mismatch", "crash", "hang", "device", "memory", "error" or
    "unsupported".
    """

    kind: str
    message: str


def _classify(error: Exception) -> Failure:
    name = type(error).__name__
    lines = str(error).strip().splitlines() or [""]
    if isinstance(error, MemoryError) or name == "OutOfMemoryError":
        return Failure("memory", lines[0])
    if isinstance(error, DeviceError) or name == "AcceleratorError" or "CUDA error" in lines[0]:
        return Failure("device", lines[0])
    if type(error).__module__.startswith(("triton", "numba")):
        return Failure("compile", f"{name}: {lines[-1]}")
    return Failure("error", f"{name}: {lines[0]}")


def _import_path() -> list[str]:
    """This process's import path, for a child.

    An interactive Python has "" in it, which stands for whatever folder is current. That goes last, so that
    a user's random.py hides no module. It keeps its place only if Tilewright itself is imported from it.
    """
    if Path(__file__).parents[2].resolve() == Path().resolve():
        return sys.path
    return sorted(sys.path, key=lambda entry: entry == "")


def require_importable(*classes: type) -> None:
    """Refuse a class that a child could not unpickle."""
    for each in classes:
        if each.__module__ == "__main__" or "<locals>" in each.__qualname__:
            raise ArgumentError(
                f"worker processes cannot import {each.__qualname__}; "
                "define it at the top level of a module, and not in a script"
            )


def serve(descriptor: int) -> None:
    """The child's loop. It ends when the parent does, even in the middle of a call."""
    connection = Connection(descriptor)
    requests = queue.SimpleQueue[bytes]()

    def listen() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                requests.put(connection.recv_bytes())
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            function, arguments = pickle.loads(requests.get())
            result = function(*arguments)
        except Exception as error:
            result = _classify(error)
        connection.send(result)


class Worker:
    """A child process, which starts at the first call. `variables` are added to its environment."""

    def __init__(self, variables: Mapping[str, str] = {}) -> None:
        if not hasattr(os, "killpg"):
            raise DeviceError(
                "builds, sweeps and tuning need POSIX process groups, which this system lacks; "
                "use Linux, or WSL on Windows"
            )
        self.variables = dict(variables)
        self._closed = False
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed = True
        self._stop()

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        with self._lock:
            if self._child is None:
                ours, theirs = Pipe()
                inherited = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
                variables = {**inherited, "PYTHONPATH": os.pathsep.join(_import_path()), **self.variables}
                # Its own process group keeps Ctrl-C from it, and lets us end its assemblers with it.
                process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _START, str(theirs.fileno())],  # -P: no current folder
                    env=variables,
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    start_new_session=True,
                )
                theirs.close()
                self._child = process, ours
            return self._child

    def _stop(self) -> None:
        with self._lock:
            if self._child is not None:
                process, _ = self._child
                self._child = None
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def call(self, seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
        """The result of function(*arguments) in the child, or a `Failure`."""
        if self._closed:
            return Failure("error", "the worker was closed")
        process, connection = self._start()
        try:
            connection.send((function, arguments))
            answered = connection.poll(seconds)
            result = connection.recv() if answered else Failure("hang", f"no answer in {seconds:g} s")
        except (EOFError, OSError):
            code = process.wait()
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            result = Failure("crash", cause or "")
        if isinstance(result, Failure) and result.kind in ("crash", "hang", "device", "memory"):
            self._stop()
        return result
