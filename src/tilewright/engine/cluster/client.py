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
from tilewright.engine.cluster import remote
from tilewright.engine.worker import Failure

POLL_SECONDS = 0.5
_CONNECT_SECONDS = 5


class WorkerLost(Exception):
    """The Dask worker died before it answered."""


class Seat(NamedTuple):
    """A device, and the one worker that measures on it."""

    name: str
    worker: str
    device: Device


def _address(given: str) -> str:
    """A scheduler file stands for the address in it."""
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
    """`patience` is how many seconds to wait while no worker can take the work.

    `kind` is the --device that it measures on, if it does.
    """

    def __init__(self, address: str, patience: float, kind: str | None = None) -> None:
        super().__init__()
        self.address, self.patience, self._kind = _address(address), patience, kind
        self._client, self._lock, self._closed = _connect(self.address), threading.Lock(), False
        self.callback(self._close)
        self._workers: dict[str, int] = {}
        self._asked_at = -POLL_SECONDS
        self._devices: dict[str, dict[str, Device]] = {}
        self._seats: dict[str, Seat] = {}

    def _close(self) -> None:
        self._closed = True
        with suppress(OSError):
            self._client.close(_CONNECT_SECONDS)

    def abandon_on_error(self, kind: object, *_: object) -> None:
        """An exit handler. It ends the calls that other threads wait for, so that those can be joined."""
        self._closed |= kind is not None

    def _lost(self) -> DeviceError:
        return DeviceError(f"the Dask scheduler at {self.address} no longer answers")

    def workers(self) -> dict[str, int]:
        """The living ones, each with its number of threads."""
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
        """What `find` gives, as soon as that is not empty."""
        start = time.monotonic()
        if not (found := find()):
            print(f"Waiting up to {self.patience:g} s for {what}", file=sys.stderr, flush=True)
        while not found:
            if time.monotonic() - start > self.patience:
                raise DeviceError(f"the scheduler at {self.address} lacks {what}; start one, or raise --wait")
            time.sleep(POLL_SECONDS)
            found = find()
        return found

    def call(self, workers: Iterable[str], function: Callable[..., Any], *arguments: Any) -> Any:
        """function(*arguments) on one of these workers."""
        from distributed import KilledWorker

        workers = list(workers)
        self.workers()
        future = self._client.submit(
            remote.run, pickle.dumps((function, arguments)), workers=workers, pure=False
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
            digest, devices = self.call([worker], remote.probe, self._kind)
        except WorkerLost:
            return {}
        if digest != package_digest():
            raise DeviceError(f"the Dask worker {worker} has another Tilewright; install the same everywhere")
        if isinstance(devices, Failure):
            print(f"tilewright: warning: {worker} is left out: {devices.message}", file=sys.stderr)
            return {}
        return devices

    def seats(self) -> list[Seat]:
        """One for each device. A dead worker's go to another that sees them."""
        alive = self.workers()
        if new := sorted(alive.keys() - self._devices.keys()):
            with ThreadPoolExecutor(min(len(new), 64)) as pool, ExitStack() as stack:
                stack.push(self.abandon_on_error)
                self._devices |= zip(new, pool.map(self._probe, new), strict=True)
        self._seats = {name: seat for name, seat in self._seats.items() if seat.worker in alive}
        for name in sorted({name for worker in alive for name in self._devices[worker]} - self._seats.keys()):
            loads = Counter(seat.worker for seat in self._seats.values() if seat.device.kind == "gpu")
            able = (worker for worker in alive if name in self._devices[worker])
            worker = min(able, key=lambda worker: (loads[worker] / alive[worker], worker))
            self._seats[name] = Seat(name, worker, self._devices[worker][name])
        return list(self._seats.values())


def model_of(device: Device) -> Device:
    """Equal for devices whose results may be mixed."""
    return dataclasses.replace(device, index=0)


def models(seats: Iterable[Seat]) -> dict[str, Device]:
    """By the names under which their results are kept."""
    found = list(dict.fromkeys(model_of(seat.device) for seat in seats))
    namesakes = Counter(device.name for device in found)
    labels = (
        f", {each.cores} cores, {each.cache_bytes >> 20} MiB" * (namesakes[each.name] > 1) for each in found
    )
    return dict(
        sorted(((each.name + label, each) for each, label in zip(found, labels, strict=True)), key=str)
    )
