"""The connection to a Dask scheduler, and the devices of its workers."""

from __future__ import annotations

import dataclasses
import logging
import pickle
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from tilewright.backends.sources import package_digest
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError, DeviceError, show
from tilewright.core.files import read_json
from tilewright.engine.cluster import remote as on_worker
from tilewright.engine.worker import Failure

POLL_SECONDS = 0.5
_CONNECT_SECONDS = 5


class WorkerLost(Exception):
    """The Dask worker died before it answered."""


class RemoteDevice(NamedTuple):
    """A device, and the one worker that measures on it."""

    name: str
    worker: str
    device: Device


def _address(given: str) -> str:
    """The scheduler's address, which is given itself or as the name of a scheduler file."""
    document = read_json(Path(given)) if given.endswith(".json") else {"address": given}
    address = document.get("address") if isinstance(document, dict) else None
    if not (isinstance(address, str) and address.rpartition(":")[2].isdecimal()):
        raise ArgumentError(
            f"--scheduler={show(given)} is no address; pass HOST:PORT, or a scheduler's .json file"
        )
    return address


def _connect(address: str) -> Any:
    try:
        import distributed
    except ImportError:
        raise DeviceError("--scheduler needs Dask; install Tilewright with its `cluster` extra") from None
    for name in ("distributed", "asyncio", "tornado"):  # their tracebacks would bury our one line
        logging.getLogger(name).setLevel(logging.CRITICAL)
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    answers = SimpleQueue[Any]()

    def connect() -> None:
        try:
            answers.put(distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False))
        except Exception as error:
            answers.put(error)

    # Dask's own timeout does not cover a port that accepts and then stays silent.
    threading.Thread(target=connect, daemon=True).start()
    try:
        answer = answers.get(timeout=_CONNECT_SECONDS + 2)
    except Empty:
        answer = TimeoutError("it stays silent")
    if isinstance(answer, Exception):
        raise DeviceError(f"no Dask scheduler answers at {address}: {answer}; is `dask scheduler` running?")
    return answer


class Cluster(ExitStack):
    """A connection to a Dask scheduler.

    It waits up to `wait_seconds` while no worker can take the work. `kind` is the --device that it measures
    on, or None if it only compiles.
    """

    def __init__(self, address: str, wait_seconds: float, kind: str | None = None) -> None:
        super().__init__()
        self.address = _address(address)
        self.wait_seconds = wait_seconds
        self._kind = kind
        self._client = _connect(self.address)
        self._lock = threading.Lock()
        self._closed = False
        self.callback(self._close)
        self._workers: dict[str, int] = {}
        self._asked_at = -POLL_SECONDS
        self._visible: dict[str, dict[str, Device]] = {}
        self._assigned: dict[str, RemoteDevice] = {}

    def _close(self) -> None:
        self._closed = True
        with suppress(OSError):
            self._client.close(_CONNECT_SECONDS)

    def abandon_on_error(self, kind: object, *_: object) -> None:
        """An exit handler. It ends the calls that other threads wait for, so that those can be joined."""
        if kind is not None:
            self._closed = True

    def _lost(self) -> DeviceError:
        return DeviceError(f"the Dask scheduler at {self.address} no longer answers")

    def workers(self) -> dict[str, int]:
        """The workers that are alive, each with its number of threads."""
        with self._lock:
            if self._closed or self._client.status != "running":
                raise self._lost()
            if time.monotonic() - self._asked_at >= POLL_SECONDS:
                try:
                    self._workers = self._client.nthreads(callback_timeout=6 * _CONNECT_SECONDS)
                except (OSError, RuntimeError, AttributeError, CancelledError):  # it closes under the call
                    raise self._lost() from None
                self._asked_at = time.monotonic()
            return self._workers

    def wait_for(self, find: Callable[[], Any], what: str) -> Any:
        """Call `find` until its result is not empty, and return that. `what` names it in messages."""
        start = time.monotonic()
        if not (found := find()):
            print(f"Waiting up to {self.wait_seconds:g} s for {what}", file=sys.stderr, flush=True)
        while not found:
            if time.monotonic() - start > self.wait_seconds:
                raise DeviceError(f"the scheduler at {self.address} lacks {what}; start one, or raise --wait")
            time.sleep(POLL_SECONDS)
            found = find()
        return found

    def call(self, workers: Iterable[str], function: Callable[..., Any], *arguments: Any) -> Any:
        """The result of function(*arguments) on one of these workers."""
        from distributed import KilledWorker

        workers = list(workers)
        self.workers()
        future = self._client.submit(
            on_worker.run, pickle.dumps((function, arguments)), workers=workers, pure=False
        )
        try:
            while any(worker in self.workers() for worker in workers):
                with suppress(TimeoutError):
                    return pickle.loads(future.result(POLL_SECONDS))
        except KilledWorker:
            pass
        except CancelledError:
            raise self._lost() from None
        except DeviceError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise DeviceError(f"the Dask worker {' or '.join(workers)} cannot do the work: {cause}") from None
        finally:
            future.release()
        raise WorkerLost

    def _probe(self, worker: str) -> dict[str, Device]:
        try:
            digest, devices = self.call([worker], on_worker.probe, self._kind)
        except WorkerLost:
            return {}
        if digest != package_digest():
            raise DeviceError(f"the Dask worker {worker} has another Tilewright; install the same everywhere")
        if isinstance(devices, Failure):
            print(f"tilewright: warning: {worker} is left out: {devices.message}", file=sys.stderr)
            return {}
        return devices

    def devices(self) -> list[RemoteDevice]:
        """Each device, with its worker. A dead worker's devices go to another that sees them."""
        alive = self.workers()
        if new := sorted(alive.keys() - self._visible.keys()):
            with ThreadPoolExecutor(min(len(new), 64)) as pool, ExitStack() as stack:
                stack.push(self.abandon_on_error)
                self._visible |= zip(new, pool.map(self._probe, new), strict=True)
        self._assigned = {name: remote for name, remote in self._assigned.items() if remote.worker in alive}
        for name in sorted(
            {name for worker in alive for name in self._visible[worker]} - self._assigned.keys()
        ):
            loads = Counter(
                remote.worker for remote in self._assigned.values() if remote.device.kind == "gpu"
            )
            able = (worker for worker in alive if name in self._visible[worker])
            worker = min(able, key=lambda worker: (loads[worker] / alive[worker], worker))
            self._assigned[name] = RemoteDevice(name, worker, self._visible[worker][name])
        return list(self._assigned.values())


def model_of(device: Device) -> Device:
    """The device without its index. It is equal for devices whose results may be mixed."""
    return dataclasses.replace(device, index=0)


def models(remotes: Iterable[RemoteDevice]) -> dict[str, Device]:
    """The device models, by the names under which their results are kept."""
    found = list(dict.fromkeys(model_of(remote.device) for remote in remotes))
    name_counts = Counter(device.name for device in found)

    def label(device: Device) -> str:
        if name_counts[device.name] == 1:
            return device.name
        return f"{device.name}, {device.cores} cores, {device.cache_bytes >> 20} MiB"

    return dict(sorted(((label(device), device) for device in found), key=str))
