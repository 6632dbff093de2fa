"""Run workloads beside a copy and the peers, and keep the results as plain records."""

from __future__ import annotations

import dataclasses
import datetime
import importlib.util
import pkgutil
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tilewright._version import __version__
from tilewright.backends.devices import to_device, to_numpy, toolchain
from tilewright.core.device import Device
from tilewright.core.errors import DeviceError
from tilewright.core.op import Expected, NoFormula
from tilewright.core.problem import Problem
from tilewright.engine.data import make_input, make_inputs, require_memory
from tilewright.engine.harness import Harness, bytes_needed
from tilewright.engine.measure import Method, Timing, measure, measure_copy, rotation
from tilewright.engine.peers import Function, Peer, as_tensor, with_autograd
from tilewright.engine.verify import Mismatch, expected_outputs, first_mismatch, lenient
from tilewright.engine.workloads import Workload
from tilewright.runtime.dispatch import function_of
from tilewright.runtime.plan import best_instance, plan_problem

FORMAT = "tilewright-bench"
FORMAT_VERSION = 1
_SLOW_CALL_SECONDS = 0.05  # a peer this slow gets few samples, so that a suite ends in minutes
_FEW_SAMPLES = 3
_CPU_ROUNDS = 5  # a CPU shares its memory with whatever else the machine runs
_FAR_BEHIND = 4  # a peer this many times slower runs one round
_SPIN_SECONDS = 0.02  # OpenMP's idle threads spin for about 10 ms, on cores that the next contender needs

Json = dict[str, Any]
Timer = Callable[[], Timing]


def new_document(device: Device, method: Method, peers: Sequence[Peer], lacking: Mapping[str, str]) -> Json:
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "tilewright": __version__,
        "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "device": dataclasses.asdict(device),
        "toolchain": toolchain(device),
        "method": dataclasses.asdict(method),
        "peers": {peer.name: peer.version() for peer in peers},
        "peers_lacking": dict(lacking),
        "results": [],
        "summary": {},
    }


def _figures(timing: Timing) -> Json:
    return {
        "time_us": round(timing.seconds * 1e6, 3),
        "noise": round(timing.noise, 4),
        "samples": timing.samples,
    }


@dataclass(frozen=True)
class _Benchmark:
    """A workload that is ready to time. `ours` is a function of the arrays in `inputs`."""

    workload: Workload
    instances: str
    chosen_by: str
    ours: Function
    inputs: tuple[Any, ...]
    expected: Sequence[Expected]
    mismatch: Mismatch | None


def _forward(workload: Workload, device: Device) -> _Benchmark:
    op = workload.op
    problem = workload.problem
    inputs = make_inputs(problem)
    plan = plan_problem(op, problem, device)
    harness = Harness(op, problem, device, inputs)
    mismatch = harness.verify(plan.program)
    ours = function_of(op, workload.options, problem.inputs.names)
    placed = tuple(to_device(x, device) for x in inputs.values())
    (case,) = harness.cases
    return _Benchmark(workload, plan.instance.name, plan.source, ours, placed, case.expected, mismatch)


def _forward_and_backward(workload: Workload, device: Device) -> _Benchmark:
    """The workload through autograd, as training runs it. It covers the first input and the first output."""
    if importlib.util.find_spec("torch") is None:
        raise DeviceError(f"{workload.name} times autograd, and PyTorch is missing; install it")
    forward, backward = workload.steps
    inputs = make_inputs(forward.problem)
    dy = make_input(backward.problem.input, seed=1)
    outputs = expected_outputs(forward.op, forward.problem, inputs)
    known = inputs | {name: y.values for name, y in zip(forward.problem.outputs.names, outputs, strict=True)}
    dy_name, *saved = backward.problem.inputs.names
    backward_inputs = {dy_name: dy} | {name: known[name] for name in saved}
    expected = outputs[0], expected_outputs(backward.op, backward.problem, backward_inputs)[0]
    step = with_autograd(function_of(workload.op, workload.options, forward.problem.inputs.names))
    tensors = tuple(as_tensor(to_device(each, device)) for each in (dy, *inputs.values()))

    def check() -> Mismatch | None:
        return first_mismatch(list(map(to_numpy, step(*tensors))), expected)

    mismatch = check() or check()  # the second step takes the warm path, which is the one that is timed
    choices = [best_instance(each.op, each.problem, device) for each in workload.steps]
    instances = " + ".join(instance.name for instance, _ in choices)
    sources = " + ".join(dict.fromkeys(source for _, source in choices))
    return _Benchmark(workload, instances, sources, step, tensors, expected, mismatch)


def _input_bytes(problem: Problem) -> int:
    return sum(view.nbytes for view in problem.inputs)


def _timer(
    function: Function, copies: Sequence[Any], problem: Problem, device: Device, method: Method
) -> Timer:
    """Times a function that takes turns on several copies of its inputs."""
    return partial(measure, lambda inputs: function(*inputs), copies, _input_bytes(problem), device, method)


def _time_and_settle(timer: Timer) -> Timing:
    """Time a peer, and then wait for its threads to fall asleep."""
    timing = timer()
    time.sleep(_SPIN_SECONDS)
    return timing


def _peer_timer(
    peer: Peer, benchmark: _Benchmark, copies: Sequence[Any], device: Device, method: Method
) -> Timer:
    """Check a peer on the workload, and return its timer. Raises NoFormula if it lacks the op or is wrong."""
    workload = benchmark.workload
    problem = workload.op.describe(workload.problem.inputs, workload.options)
    formulas = pkgutil.resolve_name(workload.op.peers) if workload.op.peers else {}
    build = peer.build_step if workload.steps else peer.build
    if build is None or peer.formula not in formulas:
        raise NoFormula("the benchmark has no formula for it")
    function = build(formulas[peer.formula](problem), problem, device)
    adopted = [tuple(map(peer.adopt, inputs)) for inputs in copies]
    result = function(*adopted[0])
    results = [peer.export(part) for part in (result if isinstance(result, tuple) else (result,))]
    if mismatch := first_mismatch(results, [lenient(each, problem) for each in benchmark.expected]):
        raise NoFormula(f"wrong result: {mismatch}")
    start = time.perf_counter()
    function(*adopted[-1])
    if time.perf_counter() - start > _SLOW_CALL_SECONDS and device.kind == "cpu":
        method = dataclasses.replace(method, warmup=0, repeat=min(method.repeat, _FEW_SAMPLES))
    timer = _timer(function, adopted, problem, device, method)
    return partial(_time_and_settle, timer) if device.kind == "cpu" else timer


def _median(rounds: Sequence[Timing]) -> Timing:
    """The median round. Its noise is at least the spread between the rounds."""
    middle = sorted(rounds, key=lambda timing: timing.seconds)[len(rounds) // 2]
    spread = Timing.of([timing.seconds for timing in rounds]).noise
    return dataclasses.replace(middle, noise=max(middle.noise, spread))


def _time_in_rounds(
    ours: Timer,
    copy: Timer,
    peers: Mapping[str, Callable[[], Timer]],
    rounds: int,
    announce: Callable[[str], None],
) -> tuple[Timing, Timing, Json]:
    """The times of ours, of the copy and of the peers. They take turns, so a slow spell hits them all."""
    announce("tilewright")
    own_times = [ours()]
    copy_times = [copy()]
    others: dict[str, Json] = {}
    close: dict[str, tuple[Timer, list[Timing]]] = {}  # the peers that run every round
    for name, make_timer in peers.items():
        announce(name)
        try:
            timer = make_timer()
            first = timer()
            others[name] = _figures(first)
            if rounds > 1 and first.seconds < _FAR_BEHIND * own_times[0].seconds:
                close[name] = (timer, [first])
        except NoFormula as reason:
            others[name] = {"skipped": str(reason)}
        except Exception as error:  # another library's failure must not end the suite
            message = str(error).strip().partition("\n")[0][:200]
            others[name] = {"skipped": f"{type(error).__name__}: {message}"}
    for _ in range(rounds - 1):
        for timer, times in ((ours, own_times), (copy, copy_times), *close.values()):
            times.append(timer())
    others |= {name: _figures(_median(times)) for name, (_, times) in close.items()}
    return _median(own_times), _median(copy_times), others


def run_workload(
    workload: Workload, device: Device, peers: Sequence[Peer], method: Method, announce: Callable[[str], None]
) -> Json:
    """Time one workload, and return its record. Nothing is timed until it has passed verification."""
    problems = [each.problem for each in workload.steps or (workload,)]
    announce("checking")
    require_memory(sum(bytes_needed(problem, verify=True) for problem in problems))
    benchmark = _forward_and_backward(workload, device) if workload.steps else _forward(workload, device)
    moved = sum(problem.bytes_moved for problem in problems)
    record = {
        "name": workload.name,
        "workload": dict(workload.entry),
        "bytes": moved,
        "instance": benchmark.instances,
        "chosen_by": benchmark.chosen_by,
        "verified": benchmark.mismatch is None,
    }
    if benchmark.mismatch:
        return {**record, "mismatch": str(benchmark.mismatch)}

    copies = rotation(benchmark.inputs, max(2, method.copies(_input_bytes(problems[0]), device)))
    ours, copy, others = _time_in_rounds(
        _timer(benchmark.ours, copies, problems[0], device, method),
        partial(measure_copy, moved, device, method),
        {peer.name: partial(_peer_timer, peer, benchmark, copies, device, method) for peer in peers},
        _CPU_ROUNDS if device.kind == "cpu" else 1,
        announce,
    )
    times = {name: figures["time_us"] for name, figures in others.items() if "time_us" in figures}
    fastest = min(times, key=times.__getitem__, default=None)
    return {
        **record,
        **_figures(ours),
        "gb_s": round(moved / ours.seconds / 1e9, 2),
        "share_of_copy": round(copy.seconds / ours.seconds, 5),
        "fastest_peer": fastest,
        "speedup": round(times[fastest] / (ours.seconds * 1e6), 5) if fastest else None,
        "copy": _figures(copy),
        "peers": others,
    }


def group_of(result: Json) -> str:
    entry = result["workload"]
    return f"{entry['family']}+gradient" if entry.get("gradient") else entry["family"]


def summarise(results: Sequence[Json]) -> Json:
    """Geometric means for each family, over its verified workloads."""
    summary = {}
    for family in dict.fromkeys(group_of(result) for result in results if result["verified"]):
        timed = [result for result in results if result["verified"] and group_of(result) == family]
        shares = [result["share_of_copy"] for result in timed]
        speedups = [result["speedup"] for result in timed if result["speedup"]]
        summary[family] = {
            "workloads": len(timed),
            "share_of_copy": round(statistics.geometric_mean(shares), 4),
            "lowest_share": min(shares),
            "speedup": round(statistics.geometric_mean(speedups), 4) if speedups else None,
            "lowest_speedup": min(speedups, default=None),
        }
    return summary
