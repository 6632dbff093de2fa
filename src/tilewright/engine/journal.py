"""A sweep's journal: one JSON line for each result, written to the disk as soon as it exists."""

from __future__ import annotations

import itertools
import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec

from tilewright.core.errors import ArgumentError, show
from tilewright.core.files import append_whole, check_format, check_writable, read_bytes
from tilewright.core.locks import lock
from tilewright.engine.records import Figure, Time, as_record, reading, require
from tilewright.engine.resources import Resources
from tilewright.engine.worker import COMPILE_TIMEOUT

FORMAT = "tilewright-sweep"
FORMAT_VERSION = 1
JOURNAL = "sweep.jsonl"
_TIMING = ("latency_ms", "tflops", "bandwidth_gb_s", "noise")


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One run of an instance on a problem. A timed run has all four figures, and a failed one a `message`.

    Runs with equal `work` make the same launches. Only the first is measured, and `same_as` names it.
    """

    key: str
    name: str
    problem: str
    work: str | None
    device: str
    same_as: str | None
    workload: dict[str, Any]
    config: dict[str, Any]
    status: str
    message: str | None = None
    verified: bool
    latency_ms: Time | None = None
    tflops: Figure | None = None
    bandwidth_gb_s: Figure | None = None
    noise: Figure | None = None
    copy_ms: Time | None = None  # of a copy that moves as many bytes
    share_of_copy: Figure | None = None
    resources: Resources | None = None

    def __post_init__(self) -> None:
        if self.status != "ok" and self.message is None:
            raise ValueError(f"status={show(self.status)} is not 'ok', and no `message` says why")
        if any(getattr(self, key) is not None for key in _TIMING):
            require(self, *_TIMING)
        for knob, value in self.config.items():
            if not isinstance(value, int | str):
                raise ValueError(f"config.{knob}={show(value)} is not a knob's value")

    def as_json(self) -> dict[str, Any]:
        return msgspec.to_builtins(self)


class _Settings(msgspec.Struct, frozen=True):
    device: str


@dataclass(frozen=True)
class JournalContents:
    """What a journal holds. `torn` has the numbers of the lines that are not JSON, as after a kill."""

    settings: dict[str, Any]
    records: list[Record]
    torn: list[int]


def _parse(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def is_journal(first_line: bytes) -> bool:
    header = _parse(first_line)
    return isinstance(header, dict) and header.get("format") == FORMAT


def read_journal(path: Path, lines: Sequence[bytes]) -> JournalContents:
    header = check_format(path, _parse(lines[0]), FORMAT, FORMAT_VERSION)
    with reading(f"{path}, line 1"):
        as_record(_Settings, header.get("settings"), "settings")
    records = []
    torn = []
    for number, line in enumerate(lines[1:], 2):
        if (value := _parse(line)) is not None:
            with reading(f"{path}, line {number}", "delete that line, and --resume repeats its run"):
                records.append(as_record(Record, value))
        elif line.strip():
            torn.append(number)
    return JournalContents(header["settings"], records, torn)


class Journal:
    """A journal that is open and locked. Its first line holds `settings`.

    Without `resume`, an earlier journal is renamed and kept. With `any_device`, a resumed journal keeps
    the device that it names.
    """

    def __init__(
        self, path: Path, settings: Mapping[str, Any], *, resume: bool, any_device: bool = False
    ) -> None:
        check_writable(path)
        self.path = path
        self.settings = dict(settings)
        self.records: dict[str, Record] = {}
        self._file = path.open("ab", buffering=0)
        try:
            self._lock()
            lines = read_bytes(path).splitlines(keepends=True)
            if lines and resume:
                self._resume(lines, any_device)
                return
            if lines:
                self._set_aside(lines[0])
            self._write({"format": FORMAT, "format_version": FORMAT_VERSION, "settings": settings})
        except BaseException:
            self._file.close()
            raise

    def _lock(self) -> None:
        if not lock(self._file, "--results", wait=False):
            raise ArgumentError(f"another sweep is writing {self.path}; name another --results")

    def _set_aside(self, header: bytes) -> None:
        check_format(self.path, _parse(header), FORMAT, FORMAT_VERSION)
        names = (self.path.with_suffix(f".{number}{self.path.suffix}") for number in itertools.count(1))
        kept = self.path.rename(next(name for name in names if not name.exists()))
        print(f"The earlier results are now {kept}", file=sys.stderr)
        self._file.close()
        self._file = self.path.open("ab", buffering=0)
        self._lock()

    def _resume(self, lines: list[bytes], any_device: bool) -> None:
        earlier = read_journal(self.path, lines)
        if any_device:
            self.settings["device"] = earlier.settings["device"]
        for key in earlier.settings | self.settings:
            if (theirs := earlier.settings.get(key)) != (ours := self.settings.get(key)):
                raise ArgumentError(
                    f"{self.path} was measured with {key}={theirs!r}, and this sweep has {ours!r}; "
                    "resume with the same"
                )
        # A compilation that timed out may finish this time, so its run is repeated.
        self.records = {each.key: each for each in earlier.records if each.status != COMPILE_TIMEOUT}
        for number in earlier.torn:
            print(f"{self.path}, line {number} is damaged; that run is repeated", file=sys.stderr)
        if not lines[-1].endswith(b"\n"):
            append_whole(self._file, b"\n")

    def _write(self, line: Mapping[str, Any]) -> None:
        append_whole(self._file, json.dumps(line).encode() + b"\n")

    def add(self, record: Record) -> None:
        self._write(record.as_json())
        self.records[record.key] = record

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
