"""Time whole models with and without `enable`: by the wall clock, and by their kernels alone."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor, nn

from tilewright.backends.cpu.host import host
from tilewright.core.device import Device
from tilewright.core.errors import DeviceError
from tilewright.engine.measure import Timing
from tilewright.engine.worker import Failure, Worker
from tilewright.runtime.native.build import load
from tilewright.torch.model_cases import Case, autocast, build, make_step
from tilewright.torch.switch import disable, enable

# Rounds go on until the speed-up's standard error is this small. The host's noise needs many more of them.
_PRECISION, _MIN_ROUNDS, _MAX_ROUNDS = 0.005, 5, 30
_TRACED_ROUNDS = 3
_PREPARE_SECONDS, _ROUND_SECONDS = 3600, 600
_COMPILING_THREADS = "4"  # of each worker; torch.compile's default would start one per core in each

_step_of = functools.cache(make_step)


def switch(enabled: bool) -> None:
    enable() if enabled else disable()


@functools.cache
def _logit_errors(case: Case, device: Device) -> list[float]:
    """The logits' distance from a wider type's, before and after. Batch statistics keep the layers alive."""
    model, x = build(case, device)
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.eval()
        elif isinstance(module, nn.Linear) and not module.weight.any():  # MLP-Mixer's head starts as zeros
            module.reset_parameters()

    @torch.no_grad()
    def logits(enabled: bool) -> Tensor:
        switch(enabled)
        torch.manual_seed(0)
        return model(x).double()

    with autocast(case, x):
        found = logits(False), logits(True)
    wider = torch.float64 if case.dtype == "float32" else torch.float32
    model, x = model.to(wider), x.to(wider)
    exact = logits(False)
    return [float((each - exact).norm() / exact.norm()) for each in found]


def _prepare(case: Case, device: Device) -> list[float]:
    """Warm both sides up, and give the logits' errors. Inductor tunes a kernel that both have only once."""
    for enabled in (False, False, True, True):
        switch(enabled)
        _step_of(case, device)()
    errors = _logit_errors(replace(case, mode="inference"), device)
    torch.cuda.empty_cache()
    return errors


def time_step(step: Callable[[], object], device: Device, steps: int) -> tuple[float, int | None]:
    """Seconds per step, and the most GPU memory that a step adds."""
    on_gpu = device.kind == "gpu"
    wait = (lambda: torch.cuda.synchronize(device.index)) if on_gpu else (lambda: None)
    wait()
    if on_gpu:
        torch.cuda.reset_peak_memory_stats(device.index)
    resting = torch.cuda.memory_allocated(device.index) if on_gpu else 0
    start = time.perf_counter()
    for _ in range(steps):
        step()
    wait()
    seconds = (time.perf_counter() - start) / steps
    return seconds, torch.cuda.max_memory_allocated(device.index) - resting if on_gpu else None


def _time(case: Case, enabled: bool, device: Device, steps: int) -> tuple[float, int | None]:
    switch(enabled)
    return time_step(_step_of(case, device), device, steps)


def _kernel_seconds(case: Case, enabled: bool, device: Device) -> float:
    from tilewright.backends.gpu.timing import trace

    switch(enabled)
    return sum(trace(_step_of(case, device)))


def _ask(worker: Worker, function: Callable[..., Any], *arguments: Any) -> Any:
    result = worker.call(_PREPARE_SECONDS if function is _prepare else _ROUND_SECONDS, function, *arguments)
    if isinstance(result, Failure):
        raise DeviceError(f"{result.kind}: {result.message}")
    return result


def _standard_error(ratios: Sequence[float]) -> float:
    """Of the median, from the interquartile range, as for a normal distribution."""
    return 0.93 * Timing.of(ratios).noise / len(ratios) ** 0.5


def _wall_clock(case: Case, worker: Worker, device: Device, steps: int) -> dict[str, Any]:
    """The sides take turns, and take turns to go first. The speed-up is the median of the rounds' own."""
    for enabled in (False, True):  # fills the allocator's cache again
        _ask(worker, _time, case, enabled, device, 1)
    samples: list[list[Any]] = [[], []]
    ratios: list[float] = []
    while len(ratios) < _MIN_ROUNDS or (len(ratios) < _MAX_ROUNDS and _standard_error(ratios) > _PRECISION):
        for enabled in (True, False) if len(ratios) % 2 else (False, True):
            samples[enabled].append(_ask(worker, _time, case, enabled, device, steps))
        ratios.append(samples[False][-1][0] / samples[True][-1][0])
    figures: dict[str, Any] = {"rounds": len(ratios), "speedup": round(statistics.median(ratios), 4)}
    figures["speedup_error"] = round(_standard_error(ratios), 4)
    for label, found in zip(("before", "after"), samples, strict=True):
        timing = Timing.of([seconds for seconds, _ in found])
        time_ms, noise = round(timing.seconds * 1e3, 3), round(timing.noise, 4)
        figures[label] = {"time_ms": time_ms, "noise": noise, "peak_bytes": found[-1][1]}
    return figures


def _measure(
    cases: Sequence[Case], worker: Worker, errors: dict[Case, Any], device: Device, steps: int
) -> list[dict[str, Any]]:
    """The records of cases that share a worker. A failed case has a "failure"."""
    records = {case: {"name": case.name, **asdict(case)} for case in cases}

    def wall_clock(case: Case) -> None:
        if case not in errors:  # the GPU may have had no room for all the workers at once
            errors[case] = _ask(worker, _prepare, case, device)
        records[case]["logit_errors"] = errors[case]
        if not errors[case][1] <= 2 * errors[case][0]:
            raise DeviceError(f"the logits' errors before and after are {errors[case]}")
        records[case] |= _wall_clock(case, worker, device, steps)

    def kernels(case: Case) -> None:
        rounds = [
            [_ask(worker, _kernel_seconds, case, enabled, device) for enabled in (False, True)]
            for _ in range(_TRACED_ROUNDS)
        ]
        for label, times in zip(("before", "after"), zip(*rounds, strict=True), strict=True):
            records[case][label]["kernels_ms"] = round(statistics.median(times) * 1e3, 3)

    # Tracing slows a process's later launches, so it comes last.
    for stage in (wall_clock, kernels) if device.kind == "gpu" else (wall_clock,):
        for case in (case for case in cases if "failure" not in records[case]):
            try:
                stage(case)
            except DeviceError as error:
                records[case]["failure"] = str(error)
    return list(records.values())


def run_cases(
    cases: Sequence[Case], device: Device, steps: int, announce: Callable[[str], None]
) -> Iterator[dict[str, Any]]:
    """Workers build and compile in parallel, and then run one at a time."""
    load()
    # A case's two sides share a process, since processes differ in speed by up to 2%.
    groups: dict[tuple[str, ...], list[Case]] = {}
    for case in cases:
        key = (case.model, case.mode) if case.runner == "compiled" else (case.model,)
        groups.setdefault(key, []).append(case)
    waiting = list(groups.values())
    while waiting:
        batch, waiting = waiting[: host().cores + 2], waiting[host().cores + 2 :]
        yield from _run_groups(batch, device, steps, announce)


def _run_groups(
    groups: Sequence[Sequence[Case]], device: Device, steps: int, announce: Callable[[str], None]
) -> Iterator[dict[str, Any]]:
    errors: dict[Case, Any] = {}

    def prepare(cases: Sequence[Case], worker: Worker) -> None:
        for case in cases:
            try:
                errors[case] = _ask(worker, _prepare, case, device)
                announce(f"{case.name} is ready")
            except DeviceError:  # it is tried again alone; the worker has lost the earlier cases too
                for each in cases:
                    errors.pop(each, None)

    with ThreadPoolExecutor(len(groups)) as threads, ExitStack() as stack:
        variables = {"TORCHINDUCTOR_COMPILE_THREADS": _COMPILING_THREADS}
        workers = [stack.enter_context(Worker(variables)) for _ in groups]
        list(threads.map(prepare, groups, workers))
        for cases, worker in zip(groups, workers, strict=True):
            yield from _measure(cases, worker, errors, device, steps)
            worker.close()
