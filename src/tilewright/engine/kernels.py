"""A folder of compiled kernels, filled in parallel. One that is there and current is not compiled again."""

from __future__ import annotations

import hashlib
import importlib.util
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from tilewright.backends.cpu.host import host
from tilewright.backends.gpu.compile import import_triton, kernels_from
from tilewright.backends.gpu.signature import BinaryKey, leaves
from tilewright.backends.gpu.stored import StoredKernel, store
from tilewright.backends.sources import source_digest
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError
from tilewright.core.files import check_format, read_json, write_json
from tilewright.core.program import CpuLaunch, GpuLaunch, Program, Scalar
from tilewright.engine.worker import COMPILE_TIMEOUT, Failure, Worker

FORMAT = "tilewright-kernel"
FORMAT_VERSION = 1
COMPILE_SECONDS = 120.0
_CPU_CACHE = "numba"  # the folder that holds the machine code of all CPU kernels

Launch = GpuLaunch | CpuLaunch
Info = dict[str, Any]


def source_file(launch: Launch) -> Path:
    spec = importlib.util.find_spec(launch.kernel.partition(":")[0])
    assert spec is not None
    return Path(str(spec.origin))


@cache
def recipe_of(kernel: str, backend: str) -> str:
    """The compiler's version and the sources' digest. With a launch's arguments, they decide its binary."""
    if backend == "cpu":
        return f"numba {metadata.version('numba')} {source_digest(kernel)}"
    # Triton's distribution has several names, such as triton-rocm, so ask the module.
    return f"triton {import_triton().__version__} {source_digest(kernel)}"


def _compile(launch: Launch, device: Device, folder: Path, recipe: str) -> Info:
    folder.mkdir(parents=True, exist_ok=True)
    info: Info = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "kernel": launch.kernel,
        "recipe": recipe,
    }
    if isinstance(launch, CpuLaunch):
        from tilewright.backends.cpu import compile as cpu

        cpu.store(launch, folder.with_name(_CPU_CACHE))
    else:
        info |= store(launch, device, folder)
    write_json(folder / "info.json", info)  # last, since it marks the other files as complete
    return info


def as_compile_failure(failure: Failure) -> Failure:
    """A worker's failure while it compiled. A kernel that ran out of time may be sound, so it has a kind."""
    if failure.kind == "hang":
        return Failure(COMPILE_TIMEOUT, f"the compiler gave {failure.message}")
    return Failure("compile", failure.message)


class KernelFolder:
    """The compiled kernels for one device, each in a subfolder that is named by its binary's key."""

    def __init__(self, path: Path, device: Device) -> None:
        self.path = path.resolve()
        self.device = device

    @property
    def variables(self) -> dict[str, str]:
        """The environment of a process that compiles or runs these kernels."""
        return {"NUMBA_CACHE_DIR": str(self.path / _CPU_CACHE)} if self.device.kind == "cpu" else {}

    def name_of(self, launch: Launch) -> str:
        key = launch.binary_key if isinstance(launch, CpuLaunch) else BinaryKey.of(launch)
        return hashlib.sha256(repr((key, self.device.arch)).encode()).hexdigest()[:20]

    def _info(self, name: str) -> Info:
        path = self.path / name / "info.json"
        return dict(check_format(path, read_json(path), FORMAT, FORMAT_VERSION))

    def _has_binary(self, launch: Launch) -> bool:
        if isinstance(launch, CpuLaunch):
            from tilewright.backends.cpu import compile as cpu

            return cpu.is_stored(launch, self.path / _CPU_CACHE)
        try:
            self.load(launch, self.device)
        except (ValueError, OSError, TypeError):
            return False
        return True

    def current(self, launch: Launch) -> Info | None:
        """The kernel's description, or None if it is missing, stale or damaged."""
        try:
            info = self._info(self.name_of(launch))
        except ArgumentError:
            return None
        if info.get("recipe") == recipe_of(launch.kernel, self.device.backend) and self._has_binary(launch):
            return info
        return None

    def load(self, launch: GpuLaunch, device: Device) -> StoredKernel:
        name = self.name_of(launch)
        if not (self.path / name).exists():
            raise ArgumentError("the build has no binary for this problem; add it to the config's problems")
        return StoredKernel(launch, device, self.path / name, self._info(name).get("sha256", ""))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Run GPU kernels from this folder, and compile none."""
        with kernels_from(self.load):
            yield

    def failure_in(self, launches: Iterable[Launch], infos: dict[str, Info | Failure]) -> Failure | None:
        """Why one of these launches has no binary, if one has none."""
        results = (infos.get(self.name_of(launch)) for launch in launches)
        return next((as_compile_failure(each) for each in results if isinstance(each, Failure)), None)

    def work_of(self, program: Program, infos: dict[str, Info | Failure]) -> str:
        """A digest of a program's work. Programs that run the same binaries in the same way share it."""
        parts: list[Any] = []
        for launch in program.launches:
            info = infos.get(self.name_of(launch))
            if isinstance(launch, GpuLaunch) and isinstance(info, dict):
                passed = [leaf.value for _, leaf in leaves(launch) if isinstance(leaf, Scalar)]
                parts.append((info["sha256"], launch.programs, passed))
            else:
                parts.append(launch)
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


class Compilers(ExitStack):
    """Worker processes that fill a folder. Use it in a `with` block."""

    def __init__(self, folder: KernelFolder, workers: int | None = None) -> None:
        super().__init__()
        self.folder = folder
        self.count = workers or host().cores
        self.compiled = 0
        self._threads = ThreadPoolExecutor(self.count)
        # Closed workers answer at once. Cancelling the queue instead would leave `ensure` waiting for ever.
        self.callback(self._threads.shutdown)
        self._idle = queue.LifoQueue[Worker]()
        for _ in range(self.count):
            self._idle.put(self.enter_context(Worker(folder.variables)))

    def _run(self, launch: Launch, seconds: float) -> Info | Failure:
        device = self.folder.device
        worker = self._idle.get()
        try:
            recipe = recipe_of(launch.kernel, device.backend)
            return worker.call(
                seconds, _compile, launch, device, self.folder.path / self.folder.name_of(launch), recipe
            )
        finally:
            self._idle.put(worker)

    def ensure(
        self,
        launches: Iterable[Launch],
        progress: Callable[[int, int], None] = lambda done, total: None,
        seconds: float = COMPILE_SECONDS,
    ) -> dict[str, Info | Failure]:
        """Compile what is missing. Returns each kernel's description by its name, or its failure."""
        found: dict[str, Info | Failure] = {}
        pending = {}
        for name, launch in {self.folder.name_of(launch): launch for launch in launches}.items():
            if info := self.folder.current(launch):
                found[name] = info
            else:
                pending[self._threads.submit(self._run, launch, seconds)] = name
        for done, future in enumerate(as_completed(pending), 1):
            found[pending[future]] = future.result()
            if not isinstance(future.result(), Failure):
                self.compiled += 1
            progress(done, len(pending))
        return found
