"""Spread compilations and a sweep's tasks over a cluster. Only the client writes results."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

from tilewright.core.device import Device
from tilewright.engine.cluster import remote
from tilewright.engine.cluster.client import POLL_SECONDS, Cluster, Seat, WorkerLost, model_of
from tilewright.engine.kernels import Compilers, Info, KernelFolder, Launch, recipe_of
from tilewright.engine.sweep import Ledger, Task
from tilewright.engine.worker import Failure

_TRIES = 3
_DIED = Failure("crash", f"its Dask worker died {_TRIES} times")
_MAX_IN_FLIGHT = 1024


class ClusterCompilers(Compilers):
    def __init__(self, cluster: Cluster, folder: KernelFolder, most: int | None) -> None:
        threads = sum(cluster.wait_for(cluster.workers, "a worker").values())
        cluster.seats()  # it checks that they have this Tilewright
        super().__init__(folder, most or min(2 * threads, _MAX_IN_FLIGHT))
        self._cluster = cluster
        self.push(cluster.abandon_on_error)

    def _run(self, launch: Launch, seconds: float) -> Info | Failure:
        device, cluster = self.folder.device, self._cluster
        arguments = (launch, device, recipe_of(launch.kernel, device.backend), seconds)
        for _ in range(_TRIES):
            try:
                workers = cluster.wait_for(cluster.workers, "a worker")
                result, files = cluster.call(workers, remote.compile_kernel, *arguments)
            except WorkerLost:
                continue
            remote.write_files(self.folder.path, files)
            return result
        return _DIED


class _Queues:
    """Tasks by device model and problem. A seat stays with its problem, whose data it has ready."""

    def __init__(self) -> None:
        self._tasks: dict[Device, dict[str, deque[Task]]] = defaultdict(lambda: defaultdict(deque))
        self._latest: dict[Seat, str] = {}

    def __bool__(self) -> bool:
        return any(self._tasks.values())

    def add(self, task: Task) -> None:
        self._tasks[model_of(task.rules.device)][task.run.workload.name].append(task)

    def has_work_for(self, seat: Seat) -> bool:
        return bool(self._tasks[model_of(seat.device)])

    def take(self, seat: Seat) -> Task:
        queues = self._tasks[model_of(seat.device)]
        if self._latest.get(seat) not in queues:
            crowds = Counter(self._latest.values())
            self._latest[seat] = min(queues, key=crowds.__getitem__)
        task = queues[self._latest[seat]].popleft()
        if not queues[self._latest[seat]]:
            del queues[self._latest[seat]]
        return task


def _examine(cluster: Cluster, seat: Seat, task: Task) -> Any:
    files = remote.read_files(task.folder.path, *task.kernels) if seat.device.kind == "gpu" else {}
    return cluster.call([seat.worker], remote.examine, task, seat.name, seat.device, files)


def measure_on(cluster: Cluster, tasks: Sequence[Task], ledger: Ledger) -> None:
    """Each seat runs one task at a time. A task whose worker dies runs again elsewhere."""
    queues, twins, losses = _Queues(), defaultdict[Any, list[Task]](list), Counter[Any]()
    for task in tasks:
        if not ledger.settle(task):
            twins[task.identity].append(task)
    for first, *_ in twins.values():
        queues.add(first)
    flights: dict[Future[Any], tuple[Seat, Task]] = {}

    def able() -> list[Seat]:
        return [seat for seat in cluster.seats() if queues.has_work_for(seat)]

    with ThreadPoolExecutor(_MAX_IN_FLIGHT) as threads, ExitStack() as stack:
        stack.push(cluster.abandon_on_error)
        while queues or flights:
            busy = {seat.name for seat, _ in flights.values()}
            for seat in able() if flights else cluster.wait_for(able, "a worker for the remaining runs"):
                if seat.name not in busy and queues.has_work_for(seat):
                    task = queues.take(seat)
                    flights[threads.submit(_examine, cluster, seat, task)] = seat, task
            for future in wait(flights, POLL_SECONDS, FIRST_COMPLETED).done:
                task = flights.pop(future)[1]
                lost = isinstance(future.exception(), WorkerLost)
                losses[task.identity] += lost
                if lost and losses[task.identity] < _TRIES:
                    queues.add(task)
                    continue
                ledger.add(task, _DIED if lost else future.result())
                for twin in twins[task.identity][1:]:
                    ledger.settle(twin)
