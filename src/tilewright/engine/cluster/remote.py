"""What runs on a Dask worker. As on one machine, the work itself is done by replaceable child processes.

Kernels travel as bytes, so the machines need share no file system.
"""

from __future__ import annotations

import dataclasses
import os
import pickle
import socket
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from tilewright.backends.cpu.host import available_cores
from tilewright.backends.devices import all_devices, find_device
from tilewright.backends.sources import package_digest, source_digest
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError
from tilewright.core.files import replacing
from tilewright.engine.kernels import Compilers, Info, KernelFolder, Launch, recipe_of
from tilewright.engine.sweep import SweepTask, measuring_worker
from tilewright.engine.worker import Failure, Worker

Files = Mapping[str, bytes]  # by their paths in a kernel folder

_IDLE_SECONDS = 20.0  # a child then ends, and so frees its GPU even if the client was killed
_PROBE_SECONDS = 120.0


def run(payload: bytes) -> bytes:
    """Run a pickled call, and pickle its result. Dask sees only bytes, so it never walks our objects."""
    function, arguments = pickle.loads(payload)
    return pickle.dumps(function(*arguments))


class _KeptOpen:
    """A child process and its scratch folder. They stay open between tasks, and serve one at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stack = ExitStack()
        self._uses = 0
        self._open: tuple[Any, Path] | None = None

    def _close(self, uses: int) -> None:
        with self._lock:
            if uses == self._uses:
                self._open = None
                self._stack.close()

    @contextmanager
    def use(self, start: Callable[[Path], Any]) -> Iterator[tuple[Any, Path]]:
        with self._lock:
            if self._open is None:
                folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="tilewright-")))
                self._open = self._stack.enter_context(start(folder)), folder
            else:
                self._timer.cancel()
            self._uses += 1
            try:
                yield self._open
            finally:
                self._timer: threading.Timer = threading.Timer(_IDLE_SECONDS, self._close, [self._uses])
                self._timer.daemon = True
                self._timer.start()


_kept: dict[Hashable, _KeptOpen] = {}


def _machine() -> str:
    """A name for this machine. A host name will not do: clones may share one, and containers may not."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return boot.read_text("utf-8").strip() if boot.exists() else socket.gethostname()


def _devices(asked: str) -> dict[str, Device]:
    host = _machine()
    if asked == "interpret":  # it times nothing, so every worker may run one
        return {f"{host}/{os.getppid()}": find_device(asked)}
    found = {} if asked in ("cuda", "gpu") else {host: find_device("cpu")}
    if asked == "cpu":
        return found
    for gpu in all_devices()[1:]:
        import torch

        found[f"{host}/{torch.cuda.get_device_properties(gpu.index).uuid}"] = gpu
    return found


def _with_all_cores(child: Worker) -> Worker:
    """Undo the OMP_NUM_THREADS=1 that Dask's nanny sets. One child measures for the whole machine."""
    from distributed import get_worker

    if get_worker().nanny and os.environ.get("OMP_NUM_THREADS") == "1":
        child.variables["OMP_NUM_THREADS"] = str(available_cores())
    return child


def probe(asked: str | None) -> tuple[str, dict[str, Device] | Failure]:
    """This Tilewright's digest, and the devices that this worker sees, by names that no other device has."""
    with _with_all_cores(Worker()) as child:
        return package_digest(), child.call(_PROBE_SECONDS, _devices, asked) if asked else {}


def read_files(root: Path, *folders: str) -> dict[str, bytes]:
    paths = (path for folder in folders for path in (root / folder).rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in paths}


def write_files(root: Path, files: Files) -> None:
    for name in sorted(files, key=lambda name: name.endswith("info.json")):  # it marks the others as complete
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(root / name) as file:
            file.write(files[name])


def compile_kernel(
    launch: Launch, device: Device, recipe: str, seconds: float
) -> tuple[Info | Failure, Files]:
    if (own := recipe_of(launch.kernel, device.backend)) != recipe:
        return Failure("compile", f"{socket.gethostname()} has {own}, and the client {recipe}"), {}
    kept = _kept.setdefault((threading.get_ident(), device), _KeptOpen())
    with kept.use(lambda root: Compilers(KernelFolder(root, device), 1)) as (compilers, root):
        (result,) = compilers.ensure([launch], seconds=seconds).values()
        files = read_files(root, ".")
        for name in files:
            (root / name).unlink()
    return result, files


def sources_of(task: SweepTask) -> dict[str, str]:
    """The digest of the sources of each of a task's kernels, as this machine has them."""
    program = task.run.instance.lower(task.run.workload.problem, task.settings.device)
    return {launch.kernel: source_digest(launch.kernel) for launch in program.launches}


def examine(
    task: SweepTask, device_name: str, device: Device, files: Files, sources: Mapping[str, str]
) -> Any:
    """Verify and time a task. `sources` are the client's digests, which a plug-in here must match."""
    if sources_of(task) != sources:
        raise ArgumentError(
            f"its plug-in with {task.run.instance} differs from the client's; install the same"
        )
    kept = _kept.setdefault(device_name, _KeptOpen())
    with kept.use(lambda root: _with_all_cores(measuring_worker(device))) as (child, root):
        write_files(root, files)
        settings = dataclasses.replace(task.settings, device=device)
        return dataclasses.replace(task, settings=settings, folder=KernelFolder(root, device)).examine(child)
