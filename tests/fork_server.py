"""Python processes that are forked from a server, which has loaded Numba and Triton once.

A new process spends seconds on those imports and on hashing Triton's library, and the tests start hundreds.
"""

import atexit
import fcntl
import functools
import gc
import importlib
import json
import os
import resource
import runpy
import socket
import subprocess
import sys
import threading

_MAX_REQUEST = 1 << 20
_PRELOADED = (
    "tilewright.cli.main",
    "tilewright.backends.cpu.compile",
    "tilewright.backends.gpu.cache",
    "triton.compiler.code_generator",
    "triton.experimental.gluon",
)
_lock = threading.Lock()
_path = os.pathsep.join(filter(None, sys.path))  # now, before any test changes it


@functools.cache
def _server():
    """The server's socket. The server ends when this process does."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    variables = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    with theirs:
        command = [sys.executable, "-P", __file__]
        process = subprocess.Popen(command, stdin=theirs, env=variables | {"PYTHONPATH": _path})
    atexit.register(lambda: (ours.shutdown(socket.SHUT_RDWR), process.wait()))
    return ours


def _ask(request, descriptors=()):
    with _lock:
        connection = _server()
        socket.send_fds(connection, [json.dumps(request).encode()], descriptors)
        return int(connection.recv(32))


class ForkedPython:
    """Like `Popen` of a Python with these arguments, in a session of its own.

    `words` is a script or `-c` and its code, and then their arguments. `descriptors` maps the child's
    file descriptors to ours.
    """

    def __init__(self, words, variables, descriptors, folder):
        request = {"words": words, "variables": variables, "numbers": list(descriptors), "folder": folder}
        self.pid = _ask(request, list(descriptors.values()))
        self.returncode = None

    def wait(self):
        if self.returncode is None:
            self.returncode = _ask({"wait": self.pid})
        return self.returncode


def _become(descriptors, words, variables, numbers, folder):
    """Make this process what the request describes, and run its program."""
    # Move them past their new numbers first, so that none replaces another.
    moved = [fcntl.fcntl(each, fcntl.F_DUPFD, max(*numbers, *descriptors) + 1) for each in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for descriptor, number in zip(moved, numbers, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.path[:0] = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
    if words[0] == "-c":
        sys.argv = ["-c", *words[2:]]
        exec(words[1], {"__name__": "__main__"})
    else:
        sys.argv = words
        runpy.run_path(words[0], run_name="__main__")


def _preload():
    from numba.core.registry import cpu_target
    from triton.runtime.cache import triton_key

    for module in _PRELOADED:
        importlib.import_module(module)
    cpu_target.typing_context.refresh()
    cpu_target.target_context.refresh()
    triton_key()
    gc.freeze()  # so that no child copies these pages to collect them


def _serve():
    _, unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))  # the first test may have set one
    _preload()
    connection = socket.socket(fileno=0)
    while True:
        message, descriptors, *_ = socket.recv_fds(connection, _MAX_REQUEST, 8)
        if not message:
            return
        request = json.loads(message)
        if "wait" in request:
            connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(request["wait"], 0)[1]))
        elif os.fork() == 0:
            os.setsid()
            connection.send(b"%d" % os.getpid())  # only now can its group be killed
            os.dup2(os.open(os.devnull, os.O_RDONLY), connection.detach())
            return _become(descriptors, **request)
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    _serve()
