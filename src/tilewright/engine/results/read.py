"""Read a results file: a bench's or a sweep's JSON, a sweep's journal, or a build's manifest."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from tilewright.core.errors import ArgumentError
from tilewright.core.files import check_version, parse_json, read_bytes
from tilewright.engine.journal import JOURNAL, Record, is_journal, read_journal
from tilewright.engine.manifest import MANIFEST, read_manifests
from tilewright.engine.records import as_record, reading
from tilewright.engine.results.cases import (
    BenchRecord,
    ModelRecord,
    ResultCase,
    from_bench,
    from_build,
    from_model,
    from_sweep,
)

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Results:
    """One file's cases. `facts` has its date and toolchain, where known. `damage` is a message, or empty."""

    path: Path
    kind: str
    facts: dict[str, str]
    cases: list[ResultCase]
    damage: str = ""

    @property
    def label(self) -> str:
        """The file's name, with its folder's if every build has a file of that name."""
        if self.path.name in (JOURNAL, MANIFEST):
            return str(Path(self.path.parent.name, self.path.name))
        return self.path.name


class _BenchDevice(Struct, frozen=True):
    name: str


class _Bench(Struct, frozen=True):
    device: _BenchDevice
    results: list[BenchRecord]
    date: str = ""
    toolchain: dict[str, Any] = field(default_factory=dict)


class _Models(Struct, frozen=True):
    device: str
    results: list[ModelRecord]
    toolchain: dict[str, Any] = field(default_factory=dict)


class _Metadata(Struct, frozen=True):
    timestamp: str


class _SweepReport(Struct, frozen=True):
    benchmark_metadata: _Metadata
    kernel_results: list[Record]


def _facts(date: str, toolchain: Mapping[str, Any]) -> dict[str, str]:
    facts = {"date": date, "toolchain": ", ".join(f"{name} {version}" for name, version in toolchain.items())}
    return {key: value for key, value in facts.items() if value}


def _read_bench(path: Path, document: Any) -> Results:
    bench = as_record(_Bench, document)
    cases = []
    for number, record in enumerate(bench.results):
        with reading(f"results[{number}]"):
            cases.append(from_bench(record, bench.device.name))
    return Results(path, "bench", _facts(bench.date, bench.toolchain), cases)


def _read_models(path: Path, document: Any) -> Results:
    models = as_record(_Models, document)
    cases = [from_model(record, models.device) for record in models.results]
    return Results(path, "models", _facts("", models.toolchain), cases)


def _read_sweep_report(path: Path, document: Any) -> Results:
    report = as_record(_SweepReport, document)
    cases = list(map(from_sweep, report.kernel_results))
    return Results(path, "sweep", _facts(report.benchmark_metadata.timestamp, {}), cases)


_READERS: dict[str, Callable[[Path, Any], Results]] = {
    "tilewright-bench": _read_bench,
    "tilewright-models": _read_models,
    "tilewright-sweep-report": _read_sweep_report,
}


def _read_document(path: Path, document: Any) -> Results:
    reader = _READERS.get(str(document.get("format"))) if isinstance(document, dict) else None
    if reader is None:
        raise ArgumentError(
            f"{path} holds no results, going by its 'format' key; "
            "pass the --json file of a bench or a sweep, or a sweep's journal"
        )
    check_version(path, document.get("format_version"), FORMAT_VERSION)
    with reading(path):
        return reader(path, document)


def _read_journal(path: Path, lines: list[bytes]) -> Results:
    journal = read_journal(path, lines)
    damage = ""
    # A sweep that was resumed with a changed config can hold a case twice. The later run counts.
    latest = {(record.device, record.problem, record.name): record for record in journal.records}
    if journal.torn:
        damage = f"{path} is damaged at line {journal.torn[0]}; its {len(latest)} whole record(s) were read"
    return Results(path, "sweep", {}, list(map(from_sweep, latest.values())), damage)


def _is_unswept_build(path: Path) -> bool:
    return (path / MANIFEST).exists() and not (path / JOURNAL).exists()


def _read_build(root: Path) -> Results:
    cases = [case for manifest in read_manifests(root) for case in from_build(manifest)]
    return Results(root / MANIFEST, "build", {}, cases)


def read_results(path: Path) -> Results:
    """Read a results file, or the journal in a folder."""
    if _is_unswept_build(path):
        raise ArgumentError(f"{path} has no times; run `tilewright sweep {path}` first")
    if path.is_dir():
        path = path / JOURNAL
    content = read_bytes(path)
    lines = content.splitlines()
    if lines and (path.suffix == ".jsonl" or is_journal(lines[0])):
        results = _read_journal(path, lines)
    else:
        results = _read_document(path, parse_json(path, content))
    if not results.cases:
        raise ArgumentError(f"{path} holds no whole record")
    return results


def read_for_report(path: Path) -> list[Results]:
    """As `read_results`. A build folder also gives its kernels' resources, unless its sweep has them."""
    if _is_unswept_build(path):
        build = _read_build(path)
        if not build.cases:
            raise ArgumentError(f"{build.path} has no instances")
        return [build]
    results = read_results(path)
    if (path / MANIFEST).exists() and not any(case.seconds and case.resources for case in results.cases):
        build = _read_build(path)
        if any(case.resources for case in build.cases):
            return [results, build]
    return [results]
