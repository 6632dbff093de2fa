"""GPU kernels run on a real GPU where there is one, and in Triton's interpreter otherwise."""

import gc
import os
import signal
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

# Idle threads of PyTorch and OpenBLAS would spin, and take the cores from the other test processes.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import torch

_EMPTY_STORE = tempfile.TemporaryDirectory()
os.environ["TILEWRIGHT_CACHE_DIR"] = _EMPTY_STORE.name

# Every test process shares one build of the native module. Direct calls use it only in tests that ask.
_NATIVE = Path(__file__).parents[1] / ".native"
_NATIVE.mkdir(exist_ok=True)
Path(_EMPTY_STORE.name, "native").symlink_to(_NATIVE)
os.environ["TILEWRIGHT_NATIVE"] = "0"

# A shell's background job ignores Ctrl-C, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"

pytest.register_assert_rewrite("support")

from fork_server import ForkedPython  # noqa: E402
from release.recorded import copy_files  # noqa: E402
from support import Command, Machine  # noqa: E402

from tilewright.backends.devices import find_device  # noqa: E402
from tilewright.engine import worker  # noqa: E402
from tilewright.engine.harness import running_on  # noqa: E402
from tilewright.runtime import plugins  # noqa: E402

pytest_plugins = ["quick_set", "switch_fixtures"]

_TRITON = "cuda" if HAS_GPU else "interpret"


if not HAS_GPU:
    from interpreter_shortcuts import speed_up

    speed_up()


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not HAS_GPU:
            item.add_marker(pytest.mark.skip(reason="needs a real GPU"))


def pytest_collection_finish():
    """The compilers allocate a lot, and each full collection would visit all of PyTorch's objects."""
    gc.freeze()
    gc.set_threshold(50_000)


def _fork_worker(command, env, pass_fds, **options):
    if "TRITON_INTERPRET" in env:  # Triton reads it on import
        return subprocess.Popen(command, env=env, pass_fds=pass_fds, **options)
    return ForkedPython(command[command.index("-c") :], env, {each: each for each in pass_fds}, os.getcwd())


@pytest.fixture(autouse=True)
def _forked_workers(request, monkeypatch):
    """Workers start as they do for users only under the mark `new_workers`, and from other processes."""
    if not request.node.get_closest_marker("new_workers"):
        monkeypatch.setattr(
            worker, "subprocess", SimpleNamespace(Popen=_fork_worker, DEVNULL=subprocess.DEVNULL)
        )


@pytest.fixture(autouse=True)
def _no_plugins():
    """A test sees only what it registers itself, and not what other tests or their imports did."""
    plugins.registrations.clear()


def _machine(name):
    device = find_device(name)
    with running_on(device):
        yield Machine(device)


@pytest.fixture(params=["cpu", _TRITON])
def machine(request):
    """Each back end in turn."""
    yield from _machine(request.param)


@pytest.fixture(params=["cpu"])
def cpu(request):
    yield from _machine(request.param)


@pytest.fixture(params=[_TRITON])
def gpu(request):
    yield from _machine(request.param)


@pytest.fixture(params=["cpu", "cuda"][: 1 + HAS_GPU])
def device(request):
    """Each of PyTorch's real devices."""
    return request.param


@pytest.fixture
def own_store(tmp_path, monkeypatch):
    """An empty tuning store, beside the shared build of the native module."""
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    (tmp_path / "native").symlink_to(_NATIVE)


@pytest.fixture
def tilewright(capsys, tmp_path, monkeypatch):
    """The command line, run in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


@pytest.fixture
def release_files(tilewright):
    """A copy of the files that the release wrote, in the command line's folder."""
    copy_files()
