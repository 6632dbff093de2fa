"""What a finished sweep prints and saves."""

from __future__ import annotations

import csv
import io
import json
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tilewright.core.files import replacing, write_json
from tilewright.engine.journal import Record
from tilewright.engine.measure import METRICS
from tilewright.engine.resources import Resources
from tilewright.engine.sweep import FIGURES, best_by_problem, document, failed, labels

_COLUMNS = (
    "name",
    "problem",
    "op",
    "dtype",
    "status",
    "verified",
    *FIGURES,
    "noise",
    "same_as",
    "message",
    "workload",
    "device",
    "copy_ms",
    "share_of_copy",
    *Resources.__struct_fields__,
)


def _cell(value: Any) -> Any:
    """A value for a CSV file. Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    if isinstance(value, dict | bool):
        return json.dumps(value)
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return value


def _row(record: Record) -> list[Any]:
    fields = record.workload | record.as_json()
    fields |= fields.get("resources", {})
    return [_cell(fields.get(column)) for column in _COLUMNS]


def _write_csv(path: Path, records: Sequence[Record]) -> None:
    text = io.StringIO()
    rows = map(_row, records)
    csv.writer(text).writerows([("format_version", *_COLUMNS), *([1, *row] for row in rows)])
    with replacing(path) as file:
        file.write(text.getvalue().encode(errors="backslashreplace"))


def line(label: str, record: Record) -> str:
    if record.status != "ok":
        outcome = f"{record.status}: {record.message}"
    elif record.latency_ms is None:
        outcome = "verified, not timed"
    else:
        outcome = f"{record.latency_ms:.6g} ms, {record.bandwidth_gb_s:.1f} GB/s"
    return f"{label}: {record.name}: {outcome}"


def _details(record: Record) -> str:
    """What is printed after a winner's line. Scripts read the --best file, so that lacks it."""
    text = ""
    if record.share_of_copy is not None:
        text += f", {record.share_of_copy:.2f} of copy"
    if used := record.resources:
        text += f", {used.registers} registers, {used.spill_bytes} B spilled, {used.shared_bytes} B shared"
    return text


def report(flags: Namespace, records: Sequence[Record], settings: Mapping[str, Any]) -> int:
    """Print a finished sweep, write the files that its flags name, and return the exit code."""
    best = best_by_problem(records, flags.metric)
    faults = failed(records)
    winners = "".join(f"{line(*winner)}\n" for winner in best.items())
    if flags.csv:
        _write_csv(flags.csv, records)
    if flags.json:
        write_json(flags.json, document(records, flags.metric, settings))
    if flags.best:
        text = f"# Best by {METRICS[flags.metric]}; format_version 1\n{winners}"
        with replacing(flags.best) as file:
            file.write(text.encode(errors="backslashreplace"))
    for label, record in zip(labels(records), records, strict=True):
        if failed([record]):
            print(f"tilewright: {line(label, record)}", file=sys.stderr)
    counts = Counter(record.status for record in records)
    for label, record in best.items():
        print(line(label, record) + _details(record))
    print(f"{counts['ok']} passed, {len(faults)} failed, {counts['unsupported']} unsupported")
    return 1 if faults else 0
