"""Run workloads beside a copy and the peers, and keep the results as plain records."""

from __future__ import annotations

import dataclasses
import datetime
import pkgutil
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilewright._version import __version__
from tilewright.backends.devices import toolchain
from tilewright.core.device import Device
from tilewright.core.op import Expected, NoFormula, Problem
from tilewright.engine.data import make_input, require_memory
from tilewright.engine.measure import Method, Timing, measure, measure_copy, rotation
from tilewright.engine.peers import Peer
from tilewright.engine.trial import Trial, bytes_needed
from tilewright.engine.verify import first_mismatch
from tilewright.engine.workloads import Workload

FORMAT = "tilewright-bench"
FORMAT_VERSION = 1
_SLOW_CALL_SECONDS = 0.05  # a peer this slow gets few samples, so that a suite ends in minutes
_FEW_SAMPLES = 3

Record = dict[str, Any]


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


def _run_peer(
    peer: Peer, trial: Trial, inputs: Sequence[Any], expected: Sequence[Expected], method: Method
) -> Record:
    problem, device = trial.plan.problem, trial.plan.device
    formulas = pkgutil.resolve_name(trial.plan.op.peers) if trial.plan.op.peers else {}
    try:
        if peer.formula not in formulas:
            raise NoFormula("it has no such op")
        function = peer.build(formulas[peer.formula](problem), problem, device)
        adopted = [peer.adopt(x) for x in inputs]
        result = function(adopted[0])
        results = [peer.export(part) for part in (result if isinstance(result, tuple) else (result,))]
        if mismatch := first_mismatch(results, expected):
            return {"skipped": f"wrong result: {mismatch}"}
        start = time.perf_counter()
        function(adopted[-1])
        if time.perf_counter() - start > _SLOW_CALL_SECONDS and device.kind == "cpu":
            method = dataclasses.replace(method, warmup=0, repeat=min(method.repeat, _FEW_SAMPLES))
        return _figures(measure(function, adopted, problem.input.nbytes, device, method))
    except NoFormula as reason:
        return {"skipped": str(reason)}
    except Exception as error:  # another library's failure must not end the suite
        return {"skipped": f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"}


def run_workload(
    workload: Workload, device: Device, peers: Sequence[Peer], method: Method, announce: Callable[[str], None]
) -> Record:
    """Nothing is timed until it has been checked against the reference."""
    problem = workload.problem
    announce("checking")
    require_memory(bytes_needed(problem, verify=True))
    trial = Trial(workload.op, make_input(problem.input), workload.arguments, None, device)
    expected = trial.expected()
    _, mismatch = trial.verify(expected)
    record = {
        "name": workload.name,
        "workload": dict(workload.entry),
        "bytes": problem.bytes_moved,
        "instance": trial.plan.instance.name,
        "chosen_by": trial.plan.source,
        "verified": mismatch is None,
    }
    if mismatch:
        return {**record, "mismatch": str(mismatch)}

    announce("tilewright")
    inputs = rotation(trial.x, max(2, method.copies(problem.input.nbytes, device)))
    ours = measure(trial, inputs, problem.input.nbytes, device, method)
    announce("copy")
    copy = measure_copy(problem.bytes_moved, device, method)
    tolerated, others = [lenient(each, problem) for each in expected], {}
    for peer in peers:
        announce(peer.name)
        others[peer.name] = _run_peer(peer, trial, inputs, tolerated, method)
    times = {name: figures["time_us"] for name, figures in others.items() if "time_us" in figures}
    fastest = min(times, key=times.__getitem__, default=None)
    return {
        **record,
        **_figures(ours),
        "gb_s": round(problem.bytes_moved / ours.seconds / 1e9, 2),
        "share_of_copy": round(copy.seconds / ours.seconds, 5),
        "fastest_peer": fastest,
        "speedup": round(times[fastest] / (ours.seconds * 1e6), 5) if fastest else None,
        "copy": _figures(copy),
        "peers": others,
    }


def summarise(results: Sequence[Record]) -> Record:
    """Geometric means for each family, over its verified workloads."""
    summary = {}
    for family in dict.fromkeys(result["workload"]["family"] for result in results if result["verified"]):
        timed = [
            result for result in results if result["verified"] and result["workload"]["family"] == family
        ]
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
