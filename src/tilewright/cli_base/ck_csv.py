"""Append to a CSV file that has one header."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping
from pathlib import Path

from tilewright.core.errors import ArgumentError
from tilewright.core.files import append_whole, check_writable


def csv_path(name: str) -> Path:
    path = Path(name if name.lower().endswith(".csv") else f"{name}.csv")
    check_writable(path)
    return path


def append_row(path: Path, row: Mapping[str, object]) -> None:
    with path.open("a+b", buffering=0) as file:
        file.seek(0)
        header = file.readline(1 << 16).decode("utf-8-sig", errors="replace").strip()
        if header and next(csv.reader(header.splitlines())) != list(row):
            raise ArgumentError(f"{path} has other columns than this command writes; name a new file")
        text = io.StringIO()
        if file.tell():
            file.seek(-1, io.SEEK_END)
            if file.read() != b"\n":
                text.write("\n")
        writer = csv.writer(text, lineterminator="\n")
        if not header:
            writer.writerow(row)
        writer.writerow(str(value).lower() if isinstance(value, bool) else value for value in row.values())
        append_whole(file, text.getvalue().encode())
