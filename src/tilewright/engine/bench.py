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
from tilewright.core.op import Call, Expected, NoFormula
from tilewright.core.problem import Problem
from tilewright.engine.data import make_input, make_inputs, require_memory
from tilewright.engine.harness import Harness, bytes_needed
from tilewright.engine.measure import Method, Timing, measure, measure_copy, rotation
from tilewright.engine.peers import Peer, as_tensor, with_autograd
from tilewright.engine.verify import Mismatch, first_mismatch
from tilewright.engine.workloads import Workload
from tilewright.runtime.cache import find, find_or_make, key_of
from tilewright.runtime.dispatch import runner_for
from tilewright.runtime.plan import best_instance, plan_problem

FORMAT = "tilewright-bench"
FORMAT_VERSION = 1
_SLOW_CALL_SECONDS = 0.05  # a peer this slow gets few samples, so that a suite ends in minutes
_FEW_SAMPLES = 3
_CPU_ROUNDS = 5  # a CPU shares its memory with whatever else the machine runs
_FAR_BEHIND = 4  # a peer this many times slower runs one round

Record = dict[str, Any]
Timer = Callable[[], Timing]


def new_document(device: Device, method: Method, peers: Sequence[Peer], lacking: Mapping[str, str]) -> Record:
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


def _figures(timing: Timing) -> Record:
    return {
        "time_us": round(timing.seconds * 1e6, 3),
        "noise": round(timing.noise, 4),
        "samples": timing.samples,
    }


def lenient(expected: Expected, problem: Problem) -> Expected:
    """A peer may add in the input's own type, and return either zero."""
    dtype = problem.input.dtype
    scale = 4.0 * 2 ** max(0, 23 - dtype.mantissa_bits) if dtype.is_float else 4.0
    error = None if expected.error is None else expected.error * scale
    return Expected(expected.label, expected.values, error, bitwise=expected.bitwise)


@dataclass(frozen=True)
class _Benchmark:
    """What every library runs. An input is an array, or the pair (x, dy)."""

    workload: Workload
    instances: str
    chosen_by: str
    ours: Callable[[Any], Any]
    first_input: Any
    expected: Sequence[Expected]
    mismatch: Mismatch | None


def _plain_call(workload: Workload, device: Device, inputs: Mapping[str, Any]) -> Callable[[Any], Any]:
    """The workload as a public function would run it, as a function of its first input."""
    op, (first, *others) = workload.op, workload.problem.inputs.names
    placed = {name: to_device(inputs[name], device) for name in others}

    def build(x: Any) -> Call:
        return Call(op, {first: x, **placed}, workload.options)

    rest = tuple(placed.get(name) for name in op.inputs[1:])

    def run(x: Any) -> Any:
        key = build, (x, *rest), None, None
        return (find(key_of(*key)) or find_or_make(*key, lambda: runner_for(build(x))))((x, *rest), None)

    return run


def _forward(workload: Workload, device: Device) -> _Benchmark:
    problem, inputs = workload.problem, make_inputs(workload.problem)
    plan, harness = plan_problem(workload.op, problem, device), Harness(workload.op, problem, device, inputs)
    mismatch, x = harness.verify(plan.program), to_device(inputs[problem.inputs.names[0]], device)
    ours, (case,) = _plain_call(workload, device, inputs), harness.cases
    return _Benchmark(workload, plan.instance.name, plan.source, ours, x, case.expected, mismatch)


def _forward_and_backward(workload: Workload, device: Device) -> _Benchmark:
    """Through autograd, as training runs it."""
    if importlib.util.find_spec("torch") is None:
        raise DeviceError(f"{workload.name} times autograd, and PyTorch is missing; install it")
    forward, backward = workload.steps
    inputs, dy = make_inputs(forward.problem), make_input(backward.problem.input, seed=1)
    outputs = forward.op.reference(forward.problem, **inputs)
    known = {
        **inputs,
        **{name: y.values for name, y in zip(forward.problem.outputs.names, outputs, strict=True)},
    }
    dy_name, *saved = backward.problem.inputs.names
    gradients = backward.op.reference(
        backward.problem, **{dy_name: dy}, **{name: known[name] for name in saved}
    )
    x, expected = inputs[forward.problem.inputs.names[0]], (outputs[0], gradients[0])
    step = with_autograd(_plain_call(workload, device, inputs))
    pair = tuple(as_tensor(to_device(each, device)) for each in (x, dy))
    # A second step takes the warm path, which is the one that is timed.
    checks = (first_mismatch(list(map(to_numpy, step(pair))), expected) for _ in range(2))
    mismatch = next(filter(None, checks), None)
    instances, sources = zip(
        *(best_instance(each.op, each.problem, device) for each in workload.steps), strict=True
    )
    names = " + ".join(map(str, instances)), " + ".join(dict.fromkeys(sources))
    return _Benchmark(workload, *names, step, pair, expected, mismatch)


def _enter_peer(
    peer: Peer, benchmark: _Benchmark, inputs: Sequence[Any], device: Device, method: Method
) -> Timer:
    """Raises NoFormula if the peer lacks the op or gets it wrong."""
    workload = benchmark.workload
    problem = workload.op.describe(workload.problem.inputs, workload.options)
    formulas = pkgutil.resolve_name(workload.op.peers) if workload.op.peers else {}
    build = peer.build_step if workload.steps else peer.build
    if build is None or peer.formula not in formulas:
        raise NoFormula("the benchmark has no formula for it")
    function = build(formulas[peer.formula](problem), problem, device)
    adopted = [tuple(map(peer.adopt, x)) if workload.steps else peer.adopt(x) for x in inputs]
    result = function(adopted[0])
    results = [peer.export(part) for part in (result if isinstance(result, tuple) else (result,))]
    if mismatch := first_mismatch(results, [lenient(each, problem) for each in benchmark.expected]):
        raise NoFormula(f"wrong result: {mismatch}")
    start = time.perf_counter()
    function(adopted[-1])
    if time.perf_counter() - start > _SLOW_CALL_SECONDS and device.kind == "cpu":
        method = dataclasses.replace(method, warmup=0, repeat=min(method.repeat, _FEW_SAMPLES))
    return partial(measure, function, adopted, problem.input.nbytes, device, method)


def _race(
    ours: Timer,
    copy: Timer,
    peers: Mapping[str, Callable[[], Timer]],
    rounds: int,
    announce: Callable[[str], None],
) -> tuple[Timing, Timing, Record]:
    """Each one's median round. They take turns, so that a machine's slow spell does not hit one alone."""
    announce("tilewright")
    own_times, copy_times, others = [ours()], [copy()], dict[str, Record]()
    close: dict[str, tuple[Timer, list[Timing]]] = {}
    for name, enter in peers.items():
        announce(name)
        try:
            first = (timer := enter())()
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

    def median(times: list[Timing]) -> Timing:
        middle = sorted(times, key=lambda timing: timing.seconds)[len(times) // 2]
        return dataclasses.replace(
            middle, noise=max(middle.noise, Timing.of([t.seconds for t in times]).noise)
        )

    others |= {name: _figures(median(times)) for name, (_, times) in close.items()}
    return median(own_times), median(copy_times), others


def run_workload(
    workload: Workload, device: Device, peers: Sequence[Peer], method: Method, announce: Callable[[str], None]
) -> Record:
    """Nothing is timed until it has been checked against the reference."""
    problems = [each.problem for each in workload.steps or (workload,)]
    announce("checking")
    require_memory(sum(bytes_needed(problem, verify=True) for problem in problems))
    benchmark = (_forward_and_backward if workload.steps else _forward)(workload, device)
    moved, input_bytes = sum(problem.bytes_moved for problem in problems), problems[0].input.nbytes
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

    inputs = rotation(benchmark.first_input, max(2, method.copies(input_bytes, device)))
    ours, copy, others = _race(
        partial(measure, benchmark.ours, inputs, input_bytes, device, method),
        partial(measure_copy, moved, device, method),
        {peer.name: partial(_enter_peer, peer, benchmark, inputs, device, method) for peer in peers},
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


def group_of(result: Record) -> str:
    entry = result["workload"]
    return entry["family"] + "+gradient" * bool(entry.get("gradient"))


def summarise(results: Sequence[Record]) -> Record:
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
