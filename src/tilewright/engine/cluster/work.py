"""Spread compilations and a sweep's tasks over a cluster. Only the client writes results."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

from tilewright.core.device import Device
from tilewright.engine.cluster import remote as on_worker
from tilewright.engine.cluster.client import POLL_SECONDS, Cluster, RemoteDevice, WorkerLost, model_of
from tilewright.engine.kernels import Compilers, Info, KernelFolder, Launch, recipe_of
from tilewright.engine.sweep import Recorder, SweepTask
from tilewright.engine.worker import Failure

_TRIES = 3
_DIED = Failure("crash", f"its Dask worker died {_TRIES} times")
_MAX_IN_FLIGHT = 1024


class ClusterCompilers(Compilers):
    """Compilers that run on a cluster's workers, and fill a folder on this machine."""

    def __init__(self, cluster: Cluster, folder: KernelFolder, max_in_flight: int | None) -> None:
        threads = sum(cluster.wait_for(cluster.workers, "a worker").values())
        cluster.devices()  # it checks that they have this Tilewright
        super().__init__(folder, max_in_flight or min(2 * threads, _MAX_IN_FLIGHT))
        self._cluster = cluster
        self.push(cluster.abandon_on_error)

    def _run(self, launch: Launch, seconds: float) -> Info | Failure:
        device = self.folder.device
        cluster = self._cluster
        arguments = (launch, device, recipe_of(launch.kernel, device.backend), seconds)
        for _ in range(_TRIES):
            try:
                workers = cluster.wait_for(cluster.workers, "a worker")
                result, files = cluster.call(workers, on_worker.compile_kernel, *arguments)
            except WorkerLost:
                continue
            on_worker.write_files(self.folder.path, files)
            return result
        return _DIED


class _Queues:
    """Tasks by device model and problem. A device stays with its problem, whose data it has ready."""

    def __init__(self) -> None:
        self._tasks: dict[Device, dict[str, deque[SweepTask]]] = defaultdict(lambda: defaultdict(deque))
        self._latest: dict[RemoteDevice, str] = {}

    def __bool__(self) -> bool:
        return any(self._tasks.values())

    def add(self, task: SweepTask) -> None:
        self._tasks[model_of(task.settings.device)][task.run.workload.name].append(task)

    def has_work_for(self, remote: RemoteDevice) -> bool:
        return bool(self._tasks[model_of(remote.device)])

    def take(self, remote: RemoteDevice) -> SweepTask:
        queues = self._tasks[model_of(remote.device)]
        if self._latest.get(remote) not in queues:
            device_counts = Counter(self._latest.values())
            self._latest[remote] = min(queues, key=device_counts.__getitem__)
        task = queues[self._latest[remote]].popleft()
        if not queues[self._latest[remote]]:
            del queues[self._latest[remote]]
        return task


def _examine(cluster: Cluster, remote: RemoteDevice, task: SweepTask) -> Any:
    files = on_worker.read_files(task.folder.path, *task.kernels) if remote.device.kind == "gpu" else {}
    return cluster.call(
        [remote.worker],
        on_worker.examine,
        task,
        remote.name,
        remote.device,
        files,
        on_worker.sources_of(task),
    )


def measure_on(cluster: Cluster, tasks: Sequence[SweepTask], recorder: Recorder) -> None:
    """Each device runs one task at a time. A task whose worker dies runs again elsewhere."""
    queues = _Queues()
    same_work = defaultdict[Any, list[SweepTask]](list)  # only the first of each list runs
    losses = Counter[Any]()
    for task in tasks:
        if not recorder.record_if_known(task):
            same_work[task.identity].append(task)
    for first, *_ in same_work.values():
        queues.add(first)
    running: dict[Future[Any], tuple[RemoteDevice, SweepTask]] = {}

    def devices_with_work() -> list[RemoteDevice]:
        return [remote for remote in cluster.devices() if queues.has_work_for(remote)]

    with ThreadPoolExecutor(_MAX_IN_FLIGHT) as threads, ExitStack() as stack:
        stack.push(cluster.abandon_on_error)
        while queues or running:
            busy = {remote.name for remote, _ in running.values()}
            if running:
                remotes = devices_with_work()
            else:
                remotes = cluster.wait_for(devices_with_work, "a worker for the remaining runs")
            for remote in remotes:
                if remote.name not in busy and queues.has_work_for(remote):
                    task = queues.take(remote)
                    running[threads.submit(_examine, cluster, remote, task)] = remote, task
            for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                task = running.pop(future)[1]
                lost = isinstance(future.exception(), WorkerLost)
                if lost:
                    losses[task.identity] += 1
                if lost and losses[task.identity] < _TRIES:
                    queues.add(task)
                    continue
                recorder.add(task, _DIED if lost else future.result())
                for duplicate in same_work[task.identity][1:]:
                    recorder.record_if_known(duplicate)
