"""What bench and sweep records say, in one shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

Record = Mapping[str, Any]


@dataclass(frozen=True)
class Case:
    """One instance on one problem. `seconds` is None unless it passed and was timed."""

    device: str
    problem: str
    instance: str
    workload: Record
    status: str = "ok"
    message: str = ""
    seconds: float | None = None
    noise: float = 0.0
    gb_s: float | None = None
    knobs: Record = field(default_factory=dict)
    copy_seconds: float | None = None
    peers: Mapping[str, float] = field(default_factory=dict)
    skipped_peers: Mapping[str, str] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        return self.status not in ("ok", "unsupported")


def _typed(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise TypeError
    return value


def _number(value: Any, least: float = 0) -> float:
    if not least <= _typed(value, int, float) < math.inf:
        raise ValueError
    return float(value)


def _seconds(value: Any, unit: float) -> float:
    return _number(value, 1e-9) * unit


def _from_bench(record: Record, device: str) -> Case:
    head = (
        device,
        _typed(record["name"], str),
        _typed(record["instance"], str),
        _typed(record["workload"], dict),
    )
    if not _typed(record["verified"], bool):
        return Case(*head, "mismatch", str(record["mismatch"]))
    peers = record["peers"].items()
    return Case(
        *head,
        seconds=_seconds(record["time_us"], 1e-6),
        noise=_number(record["noise"]),
        gb_s=_number(record["gb_s"]),
        copy_seconds=_seconds(record["copy"]["time_us"], 1e-6),
        peers={name: _seconds(each["time_us"], 1e-6) for name, each in peers if "skipped" not in each},
        skipped_peers={name: str(each["skipped"]) for name, each in peers if "skipped" in each},
    )


def _from_models(record: Record, device: str) -> Case:
    head = device, _typed(record["name"], str), "accelerate", dict[str, Any]()
    if "failure" in record:
        return Case(*head, "error", str(record["failure"]))
    before, after = (_seconds(record[when]["time_ms"], 1e-3) for when in ("before", "after"))
    return Case(*head, seconds=after, noise=_number(record["after"]["noise"]), peers={"pytorch": before})


def _from_sweep(record: Record, device: str) -> Case:
    names = (_typed(each, str) for each in (record.get("device", device), record["problem"], record["name"]))
    device, problem, instance = names
    timed = record["status"] == "ok" and "latency_ms" in record
    return Case(
        device,
        problem,
        instance,
        _typed(record["workload"], dict),
        _typed(record["status"], str),
        str(record.get("message", "")),
        _seconds(record["latency_ms"], 1e-3) if timed else None,
        _number(record["noise"]) if timed else 0,
        _number(record["bandwidth_gb_s"]) if timed else None,
        {name: _typed(value, int, bool, str) for name, value in record["config"].items()},
    )


READERS: dict[str, Callable[[Record, str], Case]] = {
    "bench": _from_bench,
    "models": _from_models,
    "sweep": _from_sweep,
}


def read_case(kind: str, record: Any, device: str) -> Case | None:
    """None for a record that is not whole."""
    try:
        return READERS[kind](record, device)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        return None
