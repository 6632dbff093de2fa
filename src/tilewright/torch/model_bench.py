"""Time whole models by the wall clock, before and after `accelerate`."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tilewright.backends.cpu.host import host
from tilewright.core.device import Device
from tilewright.core.errors import DeviceError
from tilewright.engine.measure import Timing
from tilewright.engine.worker import Failure, Worker
from tilewright.torch.drop_in import accelerate

MODELS = {"inception_v3": 299, "googlenet": 224, "resnet18": 224, "poolformer_s12": 224}  # image sizes
_ROUNDS = 5
_PREPARE_SECONDS, _ROUND_SECONDS = 3600, 600
_COMPILING_THREADS = "4"  # of each worker; torch.compile's default would start one per core in each


@dataclass(frozen=True)
class Case:
    model: str
    mode: str
    runner: str
    batch: int

    @property
    def name(self) -> str:
        return f"{self.model}/{self.mode}/{'single' if self.batch == 1 else self.runner}"


CASES = [
    Case(model, mode, runner, batch)
    for runner, batch in (("eager", 128), ("compiled", 128), ("eager", 1))
    for model, mode in itertools.product(MODELS, ("inference", "training"))
]
_steps: dict[tuple[Case, bool], Callable[[], object]] = {}


def _make(case: Case, device: Device) -> tuple[nn.Module, Tensor]:
    import timm
    import torchvision

    torch.manual_seed(0)
    if case.model == "googlenet":
        model = torchvision.models.googlenet(aux_logits=False, init_weights=False)
    else:
        model = timm.create_model(case.model)
    x = torch.randn(case.batch, 3, MODELS[case.model], MODELS[case.model])
    where = {"device": str(device), "dtype": torch.bfloat16, "memory_format": torch.channels_last}
    return model.to(**where), x.to(**where)


def _errors(case: Case, device: Device) -> list[float]:
    """How far the logits are from fp32's, before and after. Batch statistics keep random layers alive."""
    model, x = _make(case, device)

    def logits(x: Tensor) -> Tensor:
        torch.manual_seed(0)
        with torch.no_grad():
            return model.to(x.dtype)(x).float()

    for dropout in (each for each in model.modules() if isinstance(each, nn.Dropout)):
        dropout.eval()
    exact, before = logits(x.float()), logits(x)
    accelerate(model)
    after = logits(x)
    _release()
    return [float((found - exact).norm() / exact.norm()) for found in (before, after)]


def make_step(case: Case, accelerated: bool, device: Device) -> Callable[[], object]:
    model, x = _make(case, device)
    model.train(case.mode == "training")
    run = accelerate(model) if accelerated else model
    run = torch.compile(run) if case.runner == "compiled" else run
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    labels = torch.zeros(case.batch, dtype=torch.int64, device=x.device)

    def train() -> None:
        nn.functional.cross_entropy(run(x).float(), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return train if model.training else torch.no_grad()(lambda: run(x))


def _prepare(case: Case, accelerated: bool, device: Device) -> None:
    step = _steps[case, accelerated] = make_step(case, accelerated, device)
    step()
    step()
    torch.cuda.empty_cache()


def time_step(step: Callable[[], object], device: Device, steps: int) -> tuple[float, int | None]:
    """Seconds per step, and the most GPU memory that a step adds."""
    on_gpu = device.kind == "gpu"
    wait = (lambda: torch.cuda.synchronize(device.index)) if on_gpu else (lambda: None)
    step()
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


def _time(case: Case, accelerated: bool, device: Device, steps: int) -> tuple[float, int | None]:
    return time_step(_steps[case, accelerated], device, steps)


def _release() -> None:
    torch.cuda.empty_cache()


def _ask(worker: Worker, seconds: float, function: Callable[..., Any], *arguments: Any) -> Any:
    result = worker.call(seconds, function, *arguments)
    if isinstance(result, Failure):
        raise DeviceError(f"{result.kind}: {result.message}")
    return result


def _compare(case: Case, pair: Sequence[Worker], device: Device, steps: int) -> dict[str, Any]:
    """Before and after take turns."""
    samples: list[list[Any]] = [[], []]
    for _, after in itertools.product(range(_ROUNDS), (False, True)):
        samples[after].append(_ask(pair[after], _ROUND_SECONDS, _time, case, after, device, steps))
    figures = {}
    for label, worker, found in zip(("before", "after"), pair, samples, strict=True):
        timing = Timing.of([seconds for seconds, _ in found])
        time_ms, noise = round(timing.seconds * 1e3, 3), round(timing.noise, 4)
        figures[label] = {"time_ms": time_ms, "noise": noise, "peak_bytes": found[-1][1]}
        _ask(worker, _ROUND_SECONDS, _release)
    return figures


def run_cases(
    cases: Sequence[Case], device: Device, steps: int, announce: Callable[[str], None]
) -> Iterator[dict[str, Any]]:
    """Workers build and compile in parallel, and then run one at a time. A failed case has a "failure"."""
    sides = list(itertools.product(cases, (False, True)))
    # An eager pair shares a process, so that the host treats both alike.
    homes = {(c, after): (c.model, c.mode, c.runner, after and c.runner == "compiled") for c, after in sides}
    groups, variables = (
        list(dict.fromkeys(homes.values())),
        {"TORCHINDUCTOR_COMPILE_THREADS": _COMPILING_THREADS},
    )
    failures: dict[Case, str] = {}
    errors: dict[tuple[str, int], list[float]] = {}
    with ThreadPoolExecutor(len(groups)) as threads, ExitStack() as stack:
        pool = [stack.enter_context(Worker(variables)) for _ in groups[: 3 * host().cores // 2]]
        workers = {side: pool[groups.index(homes[side]) % len(pool)] for side in sides}

        def prepare(worker: Worker) -> None:
            for case, after in (side for side in sides if workers[side] is worker):
                try:
                    _ask(worker, _PREPARE_SECONDS, _prepare, case, after, device)
                    if after and (key := (case.model, case.batch)) not in errors:
                        errors[key] = _ask(worker, _ROUND_SECONDS, _errors, case, device)
                    announce(f"{case.name} is ready {'after' if after else 'before'} accelerate")
                except DeviceError as error:
                    failures[case] = str(error)

        list(threads.map(prepare, pool))
        for case in cases:
            record = {"name": case.name, **asdict(case), "logit_errors": errors.get((case.model, case.batch))}
            try:
                if case in failures:
                    raise DeviceError(failures[case])
                if not record["logit_errors"][1] <= 2 * record["logit_errors"][0]:
                    raise DeviceError(f"the logits' errors before and after are {record['logit_errors']}")
                record |= _compare(case, [workers[case, False], workers[case, True]], device, steps)
            except DeviceError as error:
                record["failure"] = str(error)
            yield record
