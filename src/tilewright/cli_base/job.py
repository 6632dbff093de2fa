"""What the commands that run one problem share: flags, verification, timing, output and exit codes."""

from __future__ import annotations

import json
import secrets
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.backends.arrays import NUMPY
from tilewright.backends.devices import toolchain
from tilewright.cli_base.arrays import is_archive, save_arrays
from tilewright.cli_base.ck_csv import append_row, csv_path
from tilewright.cli_base.flags import Parser, boolean, integer
from tilewright.core.arguments import check_input_shape
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError, DeviceError
from tilewright.core.files import check_writable
from tilewright.core.op import Op, Options
from tilewright.core.operands import Operands
from tilewright.core.problem import Problem
from tilewright.core.views import View
from tilewright.engine.data import make_inputs, require_memory
from tilewright.engine.harness import Harness, bytes_needed, running_on
from tilewright.engine.measure import METRICS, Method, Timing
from tilewright.engine.verify import Mismatch
from tilewright.runtime.plan import Plan, plan_problem
from tilewright.runtime.registry import resolve

INTERPRET_HINT = "with no GPU, --device interpret checks GPU kernels without timing them"
_MAX_CALLS = 10**6

# What the output says of a problem. Each field is (JSON key, CSV column, value)
Fields = list[tuple[str, str, Any]]


def add_timing_flags(parser: Parser, *, warmup: int, repeat: int) -> None:
    parser.flag(
        "-warmup", type=integer(0, _MAX_CALLS), default=warmup, help=f"untimed calls (default: {warmup})"
    )
    parser.flag(
        "-repeat", type=integer(1, _MAX_CALLS), default=repeat, help=f"timed calls (default: {repeat})"
    )
    parser.flag(
        "-timer", type=boolean, default=True, help="true: the device's timer (default); false: the host's"
    )
    parser.flag("-flush_cache", type=boolean, default=True, help="time with a cold cache (default: true)")
    parser.flag(
        "-rotating_count",
        type=integer(0),
        help="the most copies of the data to rotate through (default: 1000, or 1 with -flush_cache=false)",
    )
    parser.flag("-metric", type=integer(0, 2), default=2, help="0 latency, 1 TFLOPS, 2 bandwidth (default)")


def add_input_flag(parser: Parser) -> None:
    parser.flag("--input", type=Path, metavar="F.npy", help="your own data, in place of generated data")


def add_shared_flags(parser: Parser, *, warmup: int = 20, verify: tuple[str, ...] = ("-verify",)) -> None:
    parser.flag("--instance", help="an instance's name (default: the library's choice)")
    parser.flag("--device", default="auto", help="auto, cpu, cuda, cuda:N or interpret (default: auto)")
    add_input_flag(parser)
    parser.flag("--output", type=Path, metavar="F.npy", help="where to save the result")
    parser.flag(
        *verify, dest="verify", type=boolean, default=True, help="check against the reference (default: 1)"
    )
    add_timing_flags(parser, warmup=warmup, repeat=100)
    parser.flag("-seed", type=integer(-1), default=0, help="of the generated data; -1 draws one (default: 0)")
    parser.flag("-log", type=boolean, default=False, help="describe the run on standard error")
    parser.flag("-json_output", type=boolean, default=False, help="print one JSON object and nothing else")
    parser.flag("-csv_filename", metavar="NAME", help="a CSV file to append a row to")


@dataclass(frozen=True)
class Job:
    """One problem to run, as a command's flags describe it."""

    op: Op
    inputs: Mapping[str, np.ndarray | View]  # the user's array, or the view of one to generate
    options: Options
    fields: Callable[[Plan], Fields]
    fill: str = "uniform"
    saves: Mapping[str, Path | None] = field(default_factory=dict)  # where each output goes, if anywhere
    saved_form: Callable[[np.ndarray], np.ndarray] = lambda array: array
    timed: bool = True

    @property
    def problem(self) -> Problem:
        views = {}
        for name, source in self.inputs.items():
            if isinstance(source, View):
                views[name] = source
            else:
                view = NUMPY.view(source)
                views[name] = View.dense(view.shape, view.dtype, view.order)
            check_input_shape(source.shape)
        return self.op.describe(Operands(views), self.options)


@dataclass(frozen=True)
class Outcome:
    """What came of a job. `timing` is None if nothing was timed."""

    plan: Plan
    fields: Fields
    checked: bool
    mismatch: Mismatch | None
    timing: Timing | None

    @property
    def figures(self) -> tuple[Any, Any, Any]:
        """Milliseconds, TFLOPS and GB/s."""
        return self.timing.figures(self.plan.problem) if self.timing else (None, None, None)

    @property
    def perf_result(self) -> dict[str, Any]:
        return dict(zip(("latency(ms)", "tflops(TFlops)", "bandwidth(GB/s)"), self.figures, strict=True))

    @property
    def verdict(self) -> str:
        if not self.checked:
            return "not asked for"
        return "FAILED" if self.mismatch else "passed"

    @property
    def perf_lines(self) -> list[str]:
        """CK's `Perf:` line, if there is a time."""
        latency, _, bandwidth = self.figures
        return [f"Perf: {latency:.6g} ms, {bandwidth:.6g} GB/s, {self.plan.instance}"] if self.timing else []

    def as_json(self) -> Mapping[str, Any]:
        latency, tflops, bandwidth = self.figures
        return {
            "name": self.plan.instance.name,
            "bandwidth_gb_s": bandwidth,
            "latency_ms": latency,
            "tflops": tflops,
            "verified": self.checked and self.mismatch is None,
            "problem": {key: value for key, _, value in self.fields},
            "perf_result": self.perf_result,
        }

    def as_csv(self, metric: int) -> Mapping[str, Any]:
        device = self.plan.device
        return {
            "rocm_version": " ".join(f"{name} {version}" for name, version in toolchain(device).items()),
            "device_name": device.name,
            **{column: value for _, column, value in self.fields},
            "name": self.plan.instance.name,
            **self.perf_result,
            "metric": METRICS[metric],
        }

    def as_text(self, metric: int) -> str:
        device = self.plan.device
        inputs, outputs = (
            ", ".join(f"{view.dtype}{list(view.shape)}" for view in views)
            for views in (self.plan.problem.inputs, self.plan.problem.outputs)
        )
        lines = [
            f"Device:       {device} ({device.name})",
            f"Problem:      {inputs} -> {outputs}",
            f"Instance:     {self.plan.instance.name}",
            f"Verification: {self.verdict}",
        ]
        if self.timing is None:
            return "\n".join([*lines, "Time:         not measured"])
        shown = [
            f"{figure:.6g} {unit}"
            for figure, unit in zip(self.figures, ("ms", "TFLOPS", "GB/s"), strict=True)
        ]
        return "\n".join(
            [
                *lines,
                f"Time:         {shown[0]} (median of {self.timing.samples}, noise {self.timing.noise:.1%})",
                f"Metric:       {METRICS[metric]} {shown[metric]}",
                *self.perf_lines,
            ]
        )


def check_paths(flags: Namespace, saves: Iterable[Path | None]) -> None:
    seen = [flags.input.resolve()] if flags.input else []
    for path in filter(None, saves):
        check_writable(path)
        if path.resolve() in seen:
            raise ArgumentError(
                f"{path} is named twice, so one array would overwrite another; use a new name"
            )
        seen.append(path.resolve())


def method_of(flags: Namespace) -> Method:
    rotating_count = flags.rotating_count
    if rotating_count is None:
        rotating_count = Method.rotating_count if flags.flush_cache else 1
    return Method(flags.warmup, flags.repeat, flags.timer, flags.flush_cache, rotating_count)


def _save(job: Job, results: Mapping[str, np.ndarray]) -> None:
    files: dict[Path, Any] = {}
    for name, path in job.saves.items():
        if path and is_archive(path):
            files.setdefault(path, {})[name] = job.saved_form(results[name])
        elif path:
            files[path] = job.saved_form(results[name])
    save_arrays(files)


def run_job(job: Job, flags: Namespace, device: Device) -> Outcome:
    """Run, verify, time and save a job. A result that fails verification is neither timed nor saved."""
    paths = [path for path in job.saves.values() if path]
    archives = {path for path in paths if is_archive(path)}  # several outputs may share one
    check_paths(flags, [*archives, *(path for path in paths if path not in archives)])
    table = csv_path(flags.csv_filename) if flags.csv_filename else None
    problem = job.problem
    method = method_of(flags)
    require_memory(bytes_needed(problem, verify=flags.verify))
    if flags.instance and device.kind == "cpu":
        instance = resolve(job.op, flags.instance)
        if instance.backend == "gpu":
            raise DeviceError(f"{instance} is a GPU kernel, and the device is the CPU; {INTERPRET_HINT}")
    plan = plan_problem(job.op, problem, device, flags.instance)
    if flags.log:
        nbytes = problem.bytes_moved
        print(f"{plan.instance.name}, from the {plan.source}; {nbytes:,} bytes", file=sys.stderr)
        if job.timed and device.kind != "interpret":
            print(method.describe(nbytes, device), file=sys.stderr)
    given = {name: source for name, source in job.inputs.items() if not isinstance(source, View)}
    inputs = make_inputs(problem, job.fill, secrets.randbits(31) if flags.seed < 0 else flags.seed, given)
    with running_on(device):
        harness = Harness(job.op, problem, device, inputs)
        mismatch = harness.verify(plan.program) if flags.verify else None
        results = harness.results(plan.program) if paths or not flags.verify else []
        timed = job.timed and mismatch is None and device.kind != "interpret" and plan.program.launches
        timing = harness.time(plan.program, method) if timed else None
    outcome = Outcome(plan, job.fields(plan), flags.verify, mismatch, timing)
    if mismatch is None:
        if table and outcome.timing:
            append_row(table, outcome.as_csv(flags.metric))
        _save(job, dict(zip(problem.outputs.names, results, strict=False)))
    return outcome


def report(outcome: Outcome, flags: Namespace, text: str | None = None) -> int:
    """Print the outcome, and return the exit code. `text` takes the place of the usual lines."""
    if flags.json_output:
        print(json.dumps(outcome.as_json(), indent=1))
    else:
        print(text or outcome.as_text(flags.metric))
    if outcome.mismatch:
        print(f"tilewright: verification failed: {outcome.mismatch}", file=sys.stderr)
    return 1 if outcome.mismatch else 0


def agree(flag: str, given: Any, fixed: Any, by: str) -> Any:
    """A flag's value, where `by` may have fixed it already. If both have a value, the two must be equal."""
    if given is not None and fixed is not None and given != fixed:
        raise ArgumentError(f"{flag}={given} disagrees with {by}, which has {fixed}; leave the flag out")
    return given if fixed is None else fixed
