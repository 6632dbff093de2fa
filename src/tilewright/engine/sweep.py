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
from tilewright.engine.harness import HarnessSpec, examine, set_up
from tilewright.engine.journal import FORMAT_VERSION, Journal, Record
from tilewright.engine.kernels import Compilers, KernelFolder
from tilewright.engine.measure import METRICS, Method, Timing
from tilewright.engine.worker import Failure, Worker
from tilewright.engine.workloads import Workload

FIGURES = ("latency_ms", "tflops", "bandwidth_gb_s")
SET_UP_SECONDS = 3600.0  # a reference on billions of elements takes minutes
_NO_FAULT = ("ok", "unsupported")

Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Run:
    """`elsewhere` names the device model, if that is not the one in the journal's settings."""

    workload: Workload
    instance: Instance
    elsewhere: str = ""

    @property
    def key(self) -> str:
        spelled = json.dumps([self.workload.name, self.workload.entry, self.instance.config], sort_keys=True)
        digest = hashlib.sha256(spelled.encode()).hexdigest()[:20]
        return f"{digest} on {self.elsewhere}" if self.elsewhere else digest


@dataclass(frozen=True)
class Rules:
    """`method` is None where nothing is timed. `seconds` is the most that one run may take."""

    device: Device
    verify: bool
    method: Method | None
    seconds: float


def measuring_worker(device: Device, folder: KernelFolder | None = None) -> Worker:
    """CPU kernels come from the folder if it has been built, and otherwise from Numba's usual cache."""
    if device.kind == "interpret":
        return Worker({"TRITON_INTERPRET": "1"})
    return Worker(folder.variables if folder and folder.path.exists() else {})


def _outcome(run: Run, result: Timing | Failure | None, verify: bool) -> dict[str, Any]:
    if isinstance(result, Failure):
        return {"status": result.kind, "message": result.message, "verified": False}
    if result is None:
        return {"status": "ok", "verified": verify}
    figures = dict(zip(FIGURES, result.figures(run.workload.problem), strict=True))
    return {"status": "ok", "verified": verify, **figures, "noise": result.noise}


def examine_in(
    worker: Worker, spec: HarnessSpec, instance: Instance, verify: bool, method: Method | None, seconds: float
) -> Timing | Failure | None:
    """The time limit is the instance's alone: the data and the reference are made before it starts."""
    failure = worker.call(SET_UP_SECONDS, set_up, spec, verify)
    return failure or worker.call(seconds, examine, spec, instance, verify, method)


@dataclass(frozen=True)
class Task:
    """A run whose `kernels` are compiled. Equal `work` means the same launches. `failure` is foreseen."""

    run: Run
    rules: Rules
    folder: KernelFolder
    kernels: tuple[str, ...]
    work: str | None
    failure: Failure | None

    @property
    def identity(self) -> tuple[str, str | None]:
        return self.run.elsewhere, self.work

    def examine(self, worker: Worker) -> Timing | Failure | None:
        workload, rules = self.run.workload, self.rules
        kernels = self.folder if rules.device.kind == "gpu" else None
        spec = HarnessSpec(workload.op, workload.problem, rules.device, kernels)
        return examine_in(worker, spec, self.run.instance, rules.verify, rules.method, rules.seconds)


def compile_tasks(
    runs: Sequence[Run], rules: Rules, compilers: Compilers, journal: Journal, compiling: Progress
) -> list[Task]:
    """For the runs that the journal lacks."""
    device, folder = rules.device, compilers.folder
    pending = [run for run in runs if run.key not in journal.records]
    reasons = {run.key: run.instance.why_not(run.workload.problem, device) for run in pending}
    programs = {
        run.key: run.instance.lower(run.workload.problem, device) for run in pending if not reasons[run.key]
    }
    launches = [launch for program in programs.values() for launch in program.launches]
    with compilers:
        infos = compilers.ensure(launches, compiling) if device.kind == "gpu" else {}

    def task(run: Run) -> Task:
        if (program := programs.get(run.key)) is None:
            return Task(run, rules, folder, (), None, Failure("unsupported", str(reasons[run.key])))
        kernels, work = tuple(map(folder.name_of, program.launches)), folder.work_of(program, infos)
        failure = folder.failure_in(program.launches, infos)
        return Task(run, rules, folder, kernels, f"{run.workload.name}:{work}", failure)

    return list(map(task, pending))


class Ledger:
    """Writes each task's record. `running(done, total, record)` follows each."""

    def __init__(self, journal: Journal, total: int, running: Callable[[int, int, Record], None]) -> None:
        self._journal, self._total, self._running, self._done = journal, total, running, 0
        self._measured = {
            (key.partition(" on ")[2], record.work): record
            for key, record in journal.records.items()
            if not record.same_as
        }

    def _write(self, task: Task, outcome: dict[str, Any], same_as: str | None) -> Record:
        run = task.run
        own: dict[str, Any] = {
            "key": run.key,
            "name": run.instance.name,
            "problem": run.workload.name,
            "work": task.work,
            "device": run.elsewhere or self._journal.settings["device"],
            "same_as": same_as,
            "workload": dict(run.workload.entry),
            "config": run.instance.config,
        }
        record = Record(**(outcome | own))
        self._journal.add(record)
        self._done += 1
        self._running(self._done, self._total, record)
        return record

    def add(self, task: Task, result: Timing | Failure | None) -> None:
        self._measured[task.identity] = self._write(task, _outcome(task.run, result, task.rules.verify), None)

    def settle(self, task: Task) -> bool:
        """Record a task that need not run: it cannot, or its twin has."""
        if twin := task.work and self._measured.get(task.identity):
            self._write(task, twin.as_json(), twin.name)
        elif task.failure:
            self.add(task, task.failure)
        return bool(twin or task.failure)


def measure_here(tasks: Sequence[Task], ledger: Ledger) -> None:
    """The tasks are of one device, and should be grouped by problem."""
    if tasks:
        with measuring_worker(tasks[0].rules.device, tasks[0].folder) as worker:
            for task in tasks:
                if not ledger.settle(task):
                    ledger.add(task, task.examine(worker))


def failed(records: Sequence[Record]) -> list[Record]:
    return [record for record in records if record.status not in _NO_FAULT]


def labels(records: Sequence[Record]) -> list[str]:
    """Each record's problem, and its device if they have several."""
    if len({record.device for record in records}) > 1:
        return [f"{record.problem} on {record.device}" for record in records]
    return [record.problem for record in records]


def best_by_problem(records: Sequence[Record], metric: int) -> dict[str, Record]:
    """A problem includes its op and its type, so no winner spans two of them, or two device models."""
    figure, sign = FIGURES[metric], 1 if metric == 0 else -1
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
