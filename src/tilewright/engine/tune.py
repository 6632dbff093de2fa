"""A budgeted search for a problem's fastest instance, starting from the heuristic's."""

from __future__ import annotations

import dataclasses
import datetime
import itertools
import random
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright._version import __version__
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError, DeviceError
from tilewright.core.instance import Instance
from tilewright.core.op import Op
from tilewright.core.problem import Problem
from tilewright.engine.harness import HarnessSpec, set_up
from tilewright.engine.kernels import COMPILE_SECONDS, Compilers, KernelFolder
from tilewright.engine.measure import Method, Timing
from tilewright.engine.sweep import SET_UP_SECONDS, compile_in, examine_in, measuring_worker
from tilewright.engine.worker import COMPILE_TIMEOUT, Failure, Worker, require_importable
from tilewright.runtime import cache, registry, store
from tilewright.runtime.plugins import all_variants

_SCREEN = Method(warmup=1, repeat=9)  # every candidate is timed once like this
_RETIME = Method(warmup=1, repeat=10)  # and the finalists like this, in rounds
_FINALISTS = 4
_MIN_ROUNDS = 3
_MAX_ROUNDS = 5
_SEEDS_PER_VARIANT = 3
_MIN_BATCH = 8
MAX_COMPILE_SECONDS = 6.0  # a slower kernel would make a plain call's first use slow, too
_MIN_GAIN = 0.01
_FAILURE_WORDS = {"compile": "failed to compile", COMPILE_TIMEOUT: "ran out of time compiling"}


@dataclass(frozen=True)
class Tuning:
    """The result of tuning one problem.

    `instance` is what plain calls now run, and `default` is the heuristic's choice. `tried` counts the
    candidates that were timed, and `failures` those that failed, by kind. `path` is the stored result.
    """

    instance: Instance
    time_us: float
    default: Instance
    default_us: float
    tried: int
    failures: dict[str, int]
    seconds: float
    path: Path

    def __str__(self) -> str:
        kept = (
            "the default is kept"
            if self.instance == self.default
            else f"the default takes {self.default_us:.1f} µs"
        )
        counts = [f"{self.tried} tried in {self.seconds:.0f} s"]
        for kind, count in self.failures.items():
            counts.append(f"{count} {_FAILURE_WORDS.get(kind, f'failed ({kind})')}")
        return f"{self.instance}: {self.time_us:.1f} µs; {kept} ({', '.join(counts)})"


def _steps(value: Any, allowed: Sequence[Any]) -> list[Any]:
    """The values one step away from a knob's present value."""
    if value is None:  # it leaves a choice to the variant, so try each named one
        return [other for other in allowed if isinstance(other, str)]
    if type(value) is not int:
        return [other for other in allowed if other not in (value, None)]
    steps = [near for near in dict.fromkeys((value * 2, value // 2, value + 1, value - 1)) if near in allowed]
    # Where the allowed values are further apart, the nearest one on that side is the step.
    numbers = [each for each in allowed if type(each) is int]
    if not any(step > value for step in steps):
        steps.append(min((each for each in numbers if each > value), default=value))
    if not any(step < value for step in steps):
        steps.append(max((each for each in numbers if each < value), default=value))
    return [step for step in steps if step != value]


def neighbours(instance: Instance) -> Iterator[Instance]:
    """The instances one step away in one knob, and then in two, since many knobs only gain together."""
    moves = [
        (field.name, step)
        for field in dataclasses.fields(instance)
        for step in _steps(getattr(instance, field.name), field.metadata["values"])
    ]
    pairs = [pair for pair in itertools.combinations(moves, 2) if pair[0][0] != pair[1][0]]
    random.Random(0).shuffle(pairs)
    for changes in [*([move] for move in moves), *pairs]:
        with suppress(ArgumentError):  # a variant may refuse some combinations of its knobs
            yield dataclasses.replace(instance, **dict(changes))


def seeds(op: Op, admits: Callable[[Instance], bool]) -> Iterator[Instance]:
    """A few stock instances of each variant."""
    for _, stock in itertools.groupby(registry.stock(op), type):
        yield from itertools.islice(filter(admits, reversed(list(stock))), _SEEDS_PER_VARIANT)


def winner(default: Instance, rounds: dict[Instance, list[Timing]]) -> Instance:
    """The fastest finalist if its gain is past the noise, else the default."""
    overall = {
        instance: Timing.of([each.seconds for each in timings]) for instance, timings in rounds.items()
    }
    best = min(overall, key=lambda instance: overall[instance].seconds)
    noise = max(_MIN_GAIN, overall[best].noise, overall[default].noise)
    return best if overall[best].seconds < overall[default].seconds * (1 - noise) else default


class _Search:
    """A hill climb over instances. `times` has those that were verified and timed so far."""

    def __init__(self, spec: HarnessSpec, worker: Worker, compilers: Compilers, deadline: float) -> None:
        self.spec = spec
        self.worker = worker
        self.compilers = compilers
        self.deadline = deadline
        self.times: dict[Instance, float] = {}
        self.failures: dict[Instance, Failure] = {}
        self._seen: set[str] = set()
        self._batch_size = max(_MIN_BATCH, compilers.count)
        self._max_round_seconds = (deadline - time.monotonic()) / 3
        self._run_seconds = 0.0  # of one screening run

    def time_left(self) -> float:
        """The seconds left for the search, once those for the finalists' rounds are set aside."""
        rounds = min(self._run_seconds * _MAX_ROUNDS * (_FINALISTS + 1), self._max_round_seconds)
        return self.deadline - time.monotonic() - rounds

    def is_new(self, instance: Instance) -> bool:
        """Whether an instance supports the problem, with launches that no instance asked about had."""
        problem, device = self.spec.problem, self.spec.device
        if not instance.supports(problem, device):
            return False
        work = self.compilers.folder.work_of(instance.lower(problem, device), {})
        is_new = work not in self._seen
        self._seen.add(work)
        return is_new

    def compile(self, batch: Sequence[Instance], seconds: float) -> list[Instance]:
        """Compile a batch of instances, and return those that compiled."""
        problem, device = self.spec.problem, self.spec.device
        folder = self.compilers.folder
        if device.kind != "gpu":
            return list(batch)
        launches = {instance: instance.lower(problem, device).launches for instance in batch}
        infos = self.compilers.ensure((each for some in launches.values() for each in some), seconds=seconds)
        for instance in batch:
            if failure := folder.failure_in(launches[instance], infos):
                self.failures[instance] = failure
        return [instance for instance in batch if instance not in self.failures]

    def run(self, instance: Instance, verify: bool, method: Method, seconds: float) -> Timing | None:
        failure = compile_in(self.worker, self.spec, instance, seconds)
        result = failure or examine_in(self.worker, self.spec, instance, verify, method, seconds)
        if isinstance(result, Failure):
            self.failures[instance] = result
            return None
        return result

    def measure_default(self, default: Instance) -> None:
        """Time the default twice. The first run also loads libraries, so the second shows a run's cost."""
        for verify in (True, False):
            _require_sound(self, default)
            start = time.monotonic()
            if timing := self.run(default, verify, _SCREEN, SET_UP_SECONDS):
                self.times[default] = timing.seconds
                self._run_seconds = time.monotonic() - start
        _require_sound(self, default)

    def screen(self, batch: Sequence[Instance]) -> None:
        for instance in batch:
            left = self.time_left()
            if left <= 0:
                return
            if timing := self.run(instance, True, _SCREEN, max(2, left)):
                self.times[instance] = timing.seconds

    def explore(self, default: Instance, background: ThreadPoolExecutor) -> None:
        """Search until the time is up. One batch compiles while the one before it is timed."""
        self.is_new(default)
        first = list(itertools.islice(filter(self.is_new, neighbours(default)), self._batch_size))
        first += seeds(self.spec.op, self.is_new)
        ready = background.submit(self.worker.call, SET_UP_SECONDS, set_up, self.spec, True, _SCREEN)
        compiling = background.submit(self.compile, first, MAX_COMPILE_SECONDS)
        self.compile([default], COMPILE_SECONDS)
        ready.result()
        self.measure_default(default)
        while self.time_left() > 0:
            batch = compiling.result()
            seconds = min(self.time_left() - 1, MAX_COMPILE_SECONDS)
            following = self.next_batch() if seconds > 1 else []
            if not (batch or following):
                return
            compiling = background.submit(self.compile, following, seconds)
            self.screen(batch)

    def next_batch(self) -> list[Instance]:
        """Untried neighbours of the fastest instances so far. A faster one gets more of the batch."""
        ranked = sorted(self.times, key=self.times.__getitem__)
        batch: list[Instance] = []
        for instance in ranked[: 2 * _FINALISTS]:
            room = self._batch_size - len(batch)
            share = max((2 * room) // 3, min(room, 2))
            batch += itertools.islice(filter(self.is_new, neighbours(instance)), share)
        return batch

    def retime(self, default: Instance) -> dict[Instance, list[Timing]]:
        """Time the default and the finalists again. They take turns, so clock drift affects all alike."""
        finalists = dict.fromkeys([default, *sorted(self.times, key=self.times.__getitem__)[:_FINALISTS]])
        rounds: dict[Instance, list[Timing]] = {instance: [] for instance in finalists}
        for number in range(_MAX_ROUNDS):
            if number >= _MIN_ROUNDS and time.monotonic() > self.deadline:
                break
            for instance in finalists.keys() - self.failures.keys():
                if timing := self.run(instance, False, _RETIME, COMPILE_SECONDS):
                    rounds[instance].append(timing)
        return {instance: timings for instance, timings in rounds.items() if instance not in self.failures}


def _require_sound(search: _Search, default: Instance) -> None:
    if failure := search.failures.get(default):
        raise DeviceError(f"the default instance, {default}, failed ({failure.kind}): {failure.message}")


def tune(op: Op, problem: Problem, device: Device, seconds: float = store.DEFAULT_TUNING_SECONDS) -> Tuning:
    """Search, and store the winner. The default is always measured, even if that outlasts `seconds`."""
    if device.kind == "interpret" or not (problem.input.size and problem.output.size):
        raise ArgumentError("there is nothing to time: the input is empty, or the device is the interpreter")
    store.require_writable()
    require_importable(type(problem), *(each for each in all_variants(op) if each.backend == device.backend))
    start = time.monotonic()
    default = op.heuristic(problem, device)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as background:
        folder = KernelFolder(Path(scratch), device)
        spec = HarnessSpec(op, problem, device, folder if device.kind == "gpu" else None)
        with measuring_worker(device) as worker, Compilers(folder) as compilers:
            search = _Search(spec, worker, compilers, start + seconds)
            search.explore(default, background)
            rounds = search.retime(default)
            failures = dict(Counter(failure.kind for failure in list(search.failures.values())))
    _require_sound(search, default)
    best = winner(default, rounds)
    time_us, default_us = (
        statistics.median(each.seconds for each in rounds[one]) * 1e6 for one in (best, default)
    )
    notes = {"time_us": round(time_us, 3), "default": default.name, "default_us": round(default_us, 3)}
    date = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    path = store.save(op, problem, device, best, {**notes, "tilewright": __version__, "date": date})
    cache.forget_plans()
    return Tuning(
        best, time_us, default, default_us, len(search.times), failures, time.monotonic() - start, path
    )
