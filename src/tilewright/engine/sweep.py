"""Run instances on problems in a replaceable worker, verifying each before it is timed."""

from __future__ import annotations

import datetime
import hashlib
import json
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.core.device import Device
from tilewright.core.instance import Instance
from tilewright.engine.journal import FORMAT_VERSION, Journal, Record
from tilewright.engine.kernels import Compilers, KernelFolder
from tilewright.engine.measure import METRICS, Method, Timing
from tilewright.engine.rig import Setting, examine, set_up
from tilewright.engine.worker import Failure, Worker
from tilewright.engine.workloads import Workload

FIGURES = ("latency_ms", "tflops", "bandwidth_gb_s")
SET_UP_SECONDS = 3600.0  # a reference on billions of elements takes minutes
_NO_FAULT = ("ok", "unsupported")

Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Run:
    workload: Workload
    instance: Instance

    @property
    def key(self) -> str:
        spelled = json.dumps([self.workload.name, self.workload.entry, self.instance.config], sort_keys=True)
        return hashlib.sha256(spelled.encode()).hexdigest()[:20]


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


def _outcome(run: Run, result: Timing | Failure | None, verify: bool) -> Record:
    if isinstance(result, Failure):
        return {"status": result.kind, "message": result.message, "verified": False}
    if result is None:
        return {"status": "ok", "verified": verify}
    figures = dict(zip(FIGURES, result.figures(run.workload.problem), strict=True))
    return {"status": "ok", "verified": verify, **figures, "noise": result.noise}


def examine_in(
    worker: Worker, setting: Setting, instance: Instance, verify: bool, method: Method | None, seconds: float
) -> Timing | Failure | None:
    """The time limit is the instance's alone: the data and the reference are made before it starts."""
    failure = worker.call(SET_UP_SECONDS, set_up, setting, verify)
    return failure or worker.call(seconds, examine, setting, instance, verify, method)


def sweep(
    runs: Sequence[Run],
    rules: Rules,
    compilers: Compilers,
    journal: Journal,
    compiling: Progress,
    running: Callable[[int, int, Record], None],
) -> None:
    """Add the runs that the journal lacks. They should be grouped by problem."""
    device, folder = rules.device, compilers.folder
    pending = [run for run in runs if run.key not in journal.records]
    reasons = {run.key: run.instance.why_not(run.workload.problem, device) for run in pending}
    programs = {
        run.key: run.instance.lower(run.workload.problem, device) for run in pending if not reasons[run.key]
    }
    launches = [launch for program in programs.values() for launch in program.launches]
    with compilers:
        infos = compilers.ensure(launches, compiling) if device.kind == "gpu" else {}
    measured = {record["work"]: record for record in journal.records.values() if not record.get("same_as")}

    with measuring_worker(device, folder) as worker:
        for done, run in enumerate(pending, 1):
            workload, program = run.workload, programs.get(run.key)
            record: Record = {
                "key": run.key,
                "name": run.instance.name,
                "problem": workload.name,
                "work": None,
            }
            record |= {"workload": dict(workload.entry), "config": run.instance.config, "same_as": None}
            result: Any = Failure("unsupported", str(reasons[run.key]))
            if program:
                record["work"] = f"{workload.name}:{folder.work_of(program, infos)}"
            if program and (twin := measured.get(record["work"])):
                record = {**twin, **record, "same_as": twin["name"]}
            else:
                if program:
                    setting = Setting(
                        workload.op, workload.problem, device, folder if device.kind == "gpu" else None
                    )
                    result = folder.failure_in(program.launches, infos) or examine_in(
                        worker, setting, run.instance, rules.verify, rules.method, rules.seconds
                    )
                record |= _outcome(run, result, rules.verify)
                measured[record["work"]] = record
            journal.add(record)
            running(done, len(pending), record)


def failed(records: Sequence[Record]) -> list[Record]:
    return [record for record in records if record["status"] not in _NO_FAULT]


def best_by_problem(records: Sequence[Record], metric: int) -> dict[str, Record]:
    """A problem includes its op and its type, so no winner spans two of them."""
    figure, sign = FIGURES[metric], 1 if metric == 0 else -1
    timed = [record for record in records if record.get(figure) is not None and not record["same_as"]]
    ranked = sorted(timed, key=lambda record: (sign * record[figure], record["latency_ms"]))
    return {
        name: next(each for each in ranked if each["problem"] == name)
        for name in dict.fromkeys(r["problem"] for r in timed)
    }


def document(records: Sequence[Record], metric: int, settings: Record) -> Record:
    """The results in the shape of CK's sweep."""
    statuses = Counter(record["status"] for record in records)
    summary = {}
    for figure in FIGURES:
        if values := [record[figure] for record in records if record.get(figure) is not None]:
            summary[figure] = {"min": min(values), "median": statistics.median(values), "max": max(values)}
    return {
        "format": "tilewright-sweep-report",
        "format_version": FORMAT_VERSION,
        "benchmark_metadata": {
            "timestamp": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "total_kernels_tested": len(records),
            "unique_kernels": len({record["name"] for record in records}),
            "successful_runs": statuses["ok"],
            "failed_runs": len(failed(records)),
            "runs_by_status": dict(statuses),
            "metric": METRICS[metric],
            **settings,
        },
        "performance_summary": summary,
        "kernel_results": list(records),
        "best_kernels_by_problem": best_by_problem(records, metric),
    }
