"""A sweep's results, a JSON line each, on disk as soon as they exist."""

from __future__ import annotations

import fcntl
import itertools
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from tilewright.core.errors import ArgumentError
from tilewright.core.files import append_whole, check_format, check_writable, read_bytes

FORMAT = "tilewright-sweep"
FORMAT_VERSION = 1

Record = dict[str, Any]


def _parse(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


class Journal:
    """The first line holds `settings`. Without `resume`, an earlier journal is renamed and kept.

    With `any_device`, a resumed journal keeps the device that it names.
    """

    def __init__(
        self, path: Path, settings: Mapping[str, Any], *, resume: bool, any_device: bool = False
    ) -> None:
        check_writable(path)
        self.settings, self._any_device = dict(settings), any_device
        self.path, self.records = path, dict[str, Record]()
        self._open()
        try:
            if lines := read_bytes(path).splitlines(keepends=True):
                self._take_over(lines, resume)
        except ArgumentError:
            self._file.close()
            raise
        if not path.stat().st_size:
            self._write({"format": FORMAT, "format_version": FORMAT_VERSION, "settings": settings})

    def _open(self) -> None:
        self._file = self.path.open("ab", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise ArgumentError(f"another sweep is writing {self.path}; name another --results") from None

    def _take_over(self, lines: list[bytes], resume: bool) -> None:
        header = check_format(self.path, _parse(lines[0]), FORMAT, FORMAT_VERSION)
        if not resume:
            names = (self.path.with_suffix(f".{number}{self.path.suffix}") for number in itertools.count(1))
            kept = self.path.rename(next(name for name in names if not name.exists()))
            print(f"The earlier results are now {kept}", file=sys.stderr)
            self._file.close()
            self._open()
            return
        if self._any_device and isinstance(header.get("settings"), dict):
            self.settings["device"] = header["settings"].get("device")
        if header.get("settings") != self.settings:
            raise ArgumentError(
                f"{self.path} was measured with {header.get('settings')}; resume with the same"
            )
        for number, record in enumerate(map(_parse, lines[1:]), 2):
            if isinstance(record, dict) and {"key", "name", "status", "work", "problem"} <= record.keys():
                self.records[str(record["key"])] = record
                record.setdefault("device", self.settings.get("device"))
            else:
                print(f"{self.path}, line {number} is damaged; that run is repeated", file=sys.stderr)
        if not lines[-1].endswith(b"\n"):
            self._file.write(b"\n")

    def _write(self, record: Mapping[str, Any]) -> None:
        append_whole(self._file, json.dumps(record).encode() + b"\n")
        os.fsync(self._file.fileno())

    def add(self, record: Record) -> None:
        self._write(record)
        self.records[record["key"]] = record

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
