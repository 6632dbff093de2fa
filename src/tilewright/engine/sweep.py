"""Run instances on problems in a replaceable worker, verifying each before it is timed."""

from __future__ import annotations

import datetime
import hashlib
import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.engine.harness import HarnessSpec, compile_program, examine, set_up, time_copy
from tilewright.engine.journal import FORMAT_VERSION, Journal, Record
from tilewright.engine.kernels import COMPILE_SECONDS, Compilers, KernelFolder, as_compile_failure
from tilewright.engine.measure import METRICS, Method, Timing
from tilewright.engine.resources import Resources, max_resources
from tilewright.engine.worker import Failure, Worker, require_importable
from tilewright.engine.workloads import Workload

FIGURES = ("latency_ms", "tflops", "bandwidth_gb_s")
SET_UP_SECONDS = 3600.0  # a reference on billions of elements takes minutes
_NOT_FAILURES = ("ok", "unsupported")

Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class SweepRun:
    """One instance on one workload. `other_device` names the device model, unless it is the journal's own."""

    workload: Workload
    instance: Instance
    other_device: str = ""

    @property
    def key(self) -> str:
        spelled = json.dumps([self.workload.name, self.workload.entry, self.instance.config], sort_keys=True)
        digest = hashlib.sha256(spelled.encode()).hexdigest()[:20]
        return f"{digest} on {self.other_device}" if self.other_device else digest


@dataclass(frozen=True)
class RunSettings:
    """What every run on a device shares. `method` is None if nothing is timed.

    `seconds` limits each run, and `compile_seconds` each compilation.
    """

    device: Device
    verify: bool
    method: Method | None
    seconds: float
    compile_seconds: float = COMPILE_SECONDS


@dataclass(frozen=True)
class TimedRun:
    """A run's time, and that of a copy of as many bytes. `copy` is None if the copy could not be timed."""

    timing: Timing
    copy: Timing | None


def measuring_worker(device: Device, folder: KernelFolder | None = None) -> Worker:
    """A worker for a device. Its CPU kernels come from the folder if that exists, else from the cache."""
    if device.kind == "interpret":
        return Worker({"TRITON_INTERPRET": "1"})
    return Worker(folder.variables if folder and folder.path.exists() else {})


def _outcome(run: SweepRun, result: TimedRun | Failure | None, verify: bool) -> dict[str, Any]:
    if isinstance(result, Failure):
        return {"status": result.kind, "message": result.message, "verified": False}
    if result is None:
        return {"status": "ok", "verified": verify}
    timing = result.timing
    figures = dict(zip(FIGURES, timing.figures(run.workload.problem), strict=True))
    if result.copy:
        figures["copy_ms"] = result.copy.seconds * 1e3
        figures["share_of_copy"] = result.copy.seconds / timing.seconds
    return {"status": "ok", "verified": verify, **figures, "noise": timing.noise}


def compile_in(worker: Worker, spec: HarnessSpec, instance: Instance, seconds: float) -> Failure | None:
    """Compile a CPU instance in the worker that will run it, so that a slow compiler is not taken for a hang.

    GPU kernels are compiled beforehand, into a folder.
    """
    if spec.device.kind != "cpu":
        return None
    require_importable(type(spec.problem))
    failure = worker.call(seconds, compile_program, spec, instance.lower(spec.problem, spec.device))
    return as_compile_failure(failure) if failure else None


def examine_in(
    worker: Worker, spec: HarnessSpec, instance: Instance, verify: bool, method: Method | None, seconds: float
) -> Timing | Failure | None:
    """Verify and time an instance in a worker. `seconds` does not count making the data and the reference."""
    require_importable(type(spec.problem), type(instance))
    failure = worker.call(SET_UP_SECONDS, set_up, spec, verify)
    return failure or worker.call(seconds, examine, spec, instance, verify, method)


@dataclass(frozen=True)
class SweepTask:
    """A run whose kernels have been compiled."""

    run: SweepRun
    settings: RunSettings
    folder: KernelFolder
    kernels: tuple[str, ...]  # their names in the folder
    work: str | None  # equal for runs that make the same launches
    failure: Failure | None  # one that is known without running it
    resources: Resources | None = None

    @property
    def identity(self) -> tuple[str, str | None]:
        return self.run.other_device, self.work

    def examine(self, worker: Worker) -> TimedRun | Failure | None:
        workload = self.run.workload
        settings = self.settings
        kernels = self.folder if settings.device.kind == "gpu" else None
        spec = HarnessSpec(workload.op, workload.problem, settings.device, kernels)
        instance = self.run.instance
        if failure := compile_in(worker, spec, instance, settings.compile_seconds):
            return failure
        result = examine_in(worker, spec, instance, settings.verify, settings.method, settings.seconds)
        if not isinstance(result, Timing):
            return result
        nbytes = workload.problem.bytes_moved
        copy = worker.call(SET_UP_SECONDS, time_copy, nbytes, settings.device, settings.method)
        return TimedRun(result, None if isinstance(copy, Failure) else copy)


def compile_tasks(
    runs: Sequence[SweepRun],
    settings: RunSettings,
    compilers: Compilers,
    journal: Journal,
    compiling: Progress,
) -> list[SweepTask]:
    """Compile the runs that the journal lacks, and return a task for each."""
    device = settings.device
    folder = compilers.folder
    pending = [run for run in runs if run.key not in journal.records]
    reasons = {run.key: run.instance.why_not(run.workload.problem, device) for run in pending}
    programs = {
        run.key: run.instance.lower(run.workload.problem, device) for run in pending if not reasons[run.key]
    }
    launches = [launch for program in programs.values() for launch in program.launches]
    with compilers:
        infos = (
            compilers.ensure(launches, compiling, settings.compile_seconds) if device.kind == "gpu" else {}
        )

    def task(run: SweepRun) -> SweepTask:
        if (program := programs.get(run.key)) is None:
            return SweepTask(run, settings, folder, (), None, Failure("unsupported", str(reasons[run.key])))
        kernels = tuple(map(folder.name_of, program.launches))
        work = folder.work_of(program, infos)
        failure = folder.failure_in(program.launches, infos)
        resources = max_resources(info for name in kernels if isinstance(info := infos.get(name), dict))
        return SweepTask(run, settings, folder, kernels, f"{run.workload.name}:{work}", failure, resources)

    return list(map(task, pending))


class Recorder:
    """Writes each task's record to the journal, and then calls `running(done, total, record)`."""

    def __init__(self, journal: Journal, total: int, running: Callable[[int, int, Record], None]) -> None:
        self._journal = journal
        self._total = total
        self._running = running
        self._done = 0
        self._measured = {
            (key.partition(" on ")[2], record.work): record
            for key, record in journal.records.items()
            if not record.same_as
        }

    def _write(self, task: SweepTask, outcome: dict[str, Any], same_as: str | None) -> Record:
        run = task.run
        own: dict[str, Any] = {
            "key": run.key,
            "name": run.instance.name,
            "problem": run.workload.name,
            "work": task.work,
            "device": run.other_device or self._journal.settings["device"],
            "same_as": same_as,
            "workload": dict(run.workload.entry),
            "config": run.instance.config,
            "resources": task.resources,
        }
        record = Record(**(outcome | own))
        self._journal.add(record)
        self._done += 1
        self._running(self._done, self._total, record)
        return record

    def add(self, task: SweepTask, result: TimedRun | Failure | None) -> None:
        self._measured[task.identity] = self._write(
            task, _outcome(task.run, result, task.settings.verify), None
        )

    def record_if_known(self, task: SweepTask) -> bool:
        """Record a task that cannot run, or whose work was measured already. Returns whether it did."""
        if task.work and (same := self._measured.get(task.identity)):
            self._write(task, same.as_json(), same.name)
            return True
        if task.failure:
            self.add(task, task.failure)
            return True
        return False


def measure_here(tasks: Sequence[SweepTask], recorder: Recorder) -> None:
    """Run one device's tasks on this machine. Grouped by problem, they share their data and reference."""
    if tasks:
        with measuring_worker(tasks[0].settings.device, tasks[0].folder) as worker:
            for task in tasks:
                if not recorder.record_if_known(task):
                    recorder.add(task, task.examine(worker))


def failed(records: Sequence[Record]) -> list[Record]:
    return [record for record in records if record.status not in _NOT_FAILURES]


def labels(records: Sequence[Record]) -> list[str]:
    """Each record's problem, and its device if they have several."""
    if len({record.device for record in records}) > 1:
        return [f"{record.problem} on {record.device}" for record in records]
    return [record.problem for record in records]


def best_by_problem(records: Sequence[Record], metric: int) -> dict[str, Record]:
    """The best record of each problem on each device model. A problem includes its op and its type."""
    figure = FIGURES[metric]
    sign = 1 if figure == "latency_ms" else -1  # for the other figures, more is better
    rivals = defaultdict(list)
    for label, record in zip(labels(records), records, strict=True):
        if record.latency_ms is not None and not record.same_as:
            rivals[label].append(record)
    return {
        label: min(group, key=lambda record: (sign * getattr(record, figure), record.latency_ms))
        for label, group in rivals.items()
    }


def document(records: Sequence[Record], metric: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The results in the shape of CK's sweep."""
    statuses = Counter(record.status for record in records)
    summary = {}
    for figure in FIGURES:
        if values := [getattr(record, figure) for record in records if record.latency_ms is not None]:
            summary[figure] = {"min": min(values), "median": statistics.median(values), "max": max(values)}
    return {
        "format": "tilewright-sweep-report",
        "format_version": FORMAT_VERSION,
        "benchmark_metadata": {
            "timestamp": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "total_kernels_tested": len(records),
            "unique_kernels": len({record.name for record in records}),
            "successful_runs": statuses["ok"],
            "failed_runs": len(failed(records)),
            "runs_by_status": dict(statuses),
            "metric": METRICS[metric],
            **settings,
        },
        "performance_summary": summary,
        "kernel_results": [record.as_json() for record in records],
        "best_kernels_by_problem": {
            label: record.as_json() for label, record in best_by_problem(records, metric).items()
        },
    }
