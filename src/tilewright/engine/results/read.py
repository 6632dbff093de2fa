"""Read a results file. Of a damaged or half-written one, every whole record is still read."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.core.errors import ArgumentError
from tilewright.core.files import check_version, read_bytes
from tilewright.engine.results.cases import Case, read_case

FORMAT_VERSION = 1
JOURNAL = "sweep.jsonl"
# format: (kind, the key of its list of records)
_FORMATS = {
    "tilewright-bench": ("bench", "results"),
    "tilewright-models": ("models", "results"),
    "tilewright-sweep-report": ("sweep", "kernel_results"),
    "tilewright-sweep": ("sweep", None),
}
_HEADER_KEYS = ("format", "format_version", "date", "device", "toolchain", "settings", "benchmark_metadata")
_RECORD_START = re.compile(r'\{\s*"(?:name|key)"')
_REPLACED = "\N{REPLACEMENT CHARACTER}"


@dataclass(frozen=True)
class Results:
    """`damage` is a message that names the file, or empty."""

    path: Path
    kind: str
    facts: dict[str, str]
    cases: list[Case]
    damage: str


def _value_at(text: str, start: int) -> tuple[Any, int]:
    try:
        value, end = json.JSONDecoder().raw_decode(text, start)
    except (ValueError, RecursionError):
        return None, start + 1
    return (None, start + 1) if _REPLACED in text[start:end] else (value, end)


def _whole(text: str) -> Any:
    text = text.strip()
    value, end = _value_at(text, 0)
    return value if end == len(text) else None


def _salvaged_header(text: str) -> dict[str, Any]:
    found = {key: re.search(rf'"{key}"\s*:\s*', text) for key in _HEADER_KEYS}
    return {key: _value_at(text, match.end())[0] for key, match in found.items() if match}


def _salvaged_records(text: str) -> Iterator[Any]:
    end = 0
    while match := _RECORD_START.search(text, end):
        record, end = _value_at(text, match.start())
        yield record


def _facts(header: dict[str, Any]) -> dict[str, str]:
    for key in ("settings", "benchmark_metadata"):
        header = header | (header[key] if isinstance(header.get(key), dict) else {})
    device, tools = header.get("device"), header.get("toolchain")
    facts = {
        "device": (device.get("name") if isinstance(device, dict) else device) or "an unknown device",
        "date": header.get("date") or header.get("timestamp"),
        "toolchain": isinstance(tools, dict) and ", ".join(f"{name} {tools[name]}" for name in tools),
    }
    return {key: str(value) for key, value in facts.items() if value}


def read_results(path: Path) -> Results:
    """`path` is a bench's or a sweep's JSON, a sweep's journal, or a folder that holds one."""
    path = path / JOURNAL if path.is_dir() else path
    content = read_bytes(path)
    text = content.decode(json.detect_encoding(content), "replace")
    document = _whole(text)
    header = document if isinstance(document, dict) else _salvaged_header(text)
    if str(header.get("format")) not in _FORMATS:
        raise ArgumentError(
            f"{path} holds no results, or is damaged at its start; "
            "pass the --json file of a bench or a sweep, or a sweep's journal"
        )
    check_version(path, header.get("format_version"), FORMAT_VERSION)
    (kind, key), facts = _FORMATS[header["format"]], _facts(header)
    records = header.get(key) if key else [_whole(line) for line in text.splitlines()[1:] if line.strip()]
    cases = (
        [read_case(kind, each, facts["device"]) for each in records] if isinstance(records, list) else [None]
    )
    if damaged := None in cases:
        salvaged = _salvaged_records(text) if document is None else ()
        cases += [read_case(kind, each, facts["device"]) for each in salvaged]
    # A sweep's report repeats its winners.
    whole = list({(case.device, case.problem, case.instance): case for case in cases if case}.values())
    if not whole:
        raise ArgumentError(f"{path} {'is damaged, and ' * damaged}holds no whole record")
    damage = f"{path} is damaged or half-written; its {len(whole)} whole record(s) were read" * damaged
    return Results(path, kind, facts, whole, damage)
