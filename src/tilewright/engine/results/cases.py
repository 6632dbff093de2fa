"""What bench and sweep records say, in one shape."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct, to_builtins

from tilewright.engine.journal import Record
from tilewright.engine.manifest import Manifest
from tilewright.engine.records import Figure, Time, as_record, require
from tilewright.engine.resources import Resources, max_resources


@dataclass(frozen=True)
class ResultCase:
    """One instance on one problem. `seconds` is None unless it passed and was timed."""

    device: str
    problem: str
    instance: str
    workload: Mapping[str, Any]
    status: str = "ok"
    message: str = ""
    seconds: float | None = None
    noise: float = 0.0
    gb_s: float | None = None
    knobs: Mapping[str, Any] = field(default_factory=dict)
    copy_seconds: float | None = None
    peers: Mapping[str, float] = field(default_factory=dict)
    skipped_peers: Mapping[str, str] = field(default_factory=dict)
    resources: Resources | None = None
    same_as: str | None = None  # the instance that has the same binaries

    @property
    def share_of_copy(self) -> float | None:
        return self.copy_seconds / self.seconds if self.copy_seconds and self.seconds else None

    @property
    def failed(self) -> bool:
        return self.status not in ("ok", "unsupported")


class _CopyTime(Struct, frozen=True):
    time_us: Time


class _PeerTime(Struct, frozen=True):
    time_us: Time | None = None
    skipped: str | None = None

    def __post_init__(self) -> None:
        if self.time_us is None and self.skipped is None:
            raise ValueError("Object needs the field `time_us` or `skipped`")


class BenchRecord(Struct, frozen=True):
    """One workload of a bench. It was timed if it is `verified`, and otherwise has a `mismatch`."""

    name: str
    instance: str
    workload: dict[str, Any]
    verified: bool
    mismatch: str | None = None
    time_us: Time | None = None
    noise: Figure | None = None
    gb_s: Figure | None = None
    copy: _CopyTime | None = None
    peers: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.verified:
            require(self, "time_us", "noise", "gb_s", "copy", "peers")
        else:
            require(self, "mismatch")


class _StepTime(Struct, frozen=True):
    time_ms: Time
    noise: Figure


class ModelRecord(Struct, frozen=True):
    """One model's step without and with Tilewright, or its `failure`."""

    name: str
    failure: str | None = None
    before: _StepTime | None = None
    after: _StepTime | None = None

    def __post_init__(self) -> None:
        if self.failure is None:
            require(self, "before", "after")


def from_bench(record: BenchRecord, device: str) -> ResultCase:
    head = device, record.name, record.instance, record.workload
    if not (record.verified and record.time_us and record.copy):
        return ResultCase(*head, "mismatch", record.mismatch or "")
    # One by one, since msgspec's errors do not name the keys of a dict.
    peers = {name: as_record(_PeerTime, each, f"peers.{name}") for name, each in (record.peers or {}).items()}
    return ResultCase(
        *head,
        seconds=record.time_us * 1e-6,
        noise=record.noise or 0.0,
        gb_s=record.gb_s,
        copy_seconds=record.copy.time_us * 1e-6,
        peers={name: each.time_us * 1e-6 for name, each in peers.items() if each.time_us},
        skipped_peers={name: each.skipped for name, each in peers.items() if each.skipped is not None},
    )


def from_model(record: ModelRecord, device: str) -> ResultCase:
    head = device, record.name, "accelerate", dict[str, Any]()
    if record.failure is not None or not (record.before and record.after):
        return ResultCase(*head, "error", record.failure or "")
    before, after = record.before.time_ms * 1e-3, record.after.time_ms * 1e-3
    return ResultCase(*head, seconds=after, noise=record.after.noise, peers={"pytorch": before})


def from_sweep(record: Record) -> ResultCase:
    head = record.device, record.problem, record.name, record.workload
    if record.status != "ok" or record.latency_ms is None:
        return ResultCase(
            *head, record.status, record.message or "", knobs=record.config, resources=record.resources
        )
    return ResultCase(
        *head,
        seconds=record.latency_ms * 1e-3,
        noise=record.noise or 0.0,
        gb_s=record.bandwidth_gb_s,
        knobs=record.config,
        copy_seconds=record.copy_ms * 1e-3 if record.copy_ms else None,
        resources=record.resources,
        same_as=record.same_as,
    )


def from_build(manifest: Manifest) -> list[ResultCase]:
    """A case for each instance, with no problem and no time."""
    owners: dict[tuple[str, ...], str] = {}
    cases = []
    for name, built in manifest.instances.items():
        owner = owners.setdefault(tuple(kernel.sha256 or kernel.folder for kernel in built.kernels), name)
        case = ResultCase(
            manifest.target,
            problem="",
            instance=name,
            workload={},
            knobs=built.config,
            resources=max_resources(to_builtins(built.kernels)),
            same_as=None if owner == name else owner,
        )
        cases.append(case)
    return cases
