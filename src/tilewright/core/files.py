"""Reading the files that users write, and writing ours so that a failure loses nothing."""

from __future__ import annotations

import itertools
import json
import os
import shutil
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from tilewright.core.errors import ArgumentError, show, suggest

_MAX_BYTES = 512 << 20


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} appears twice in one object")
        mapping[key] = value
    return mapping


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            pieces = iter(lambda: file.read(1 << 20), b"")  # one large read would reserve its whole size
            content = b"".join(itertools.islice(pieces, (_MAX_BYTES >> 20) + 1))
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > _MAX_BYTES:
        raise ArgumentError(f"{path} is too large; the limit is {_MAX_BYTES >> 20} MiB")
    return content


def read_json(path: Path) -> Any:
    return parse_json(path, read_bytes(path))


def parse_json(path: Path, content: bytes) -> Any:
    """The value of a JSON file's bytes. They may be UTF-8, UTF-16 or UTF-32, with or without a BOM."""
    if not content.strip():
        raise ArgumentError(f"{path} is empty")
    try:
        return json.loads(content, object_pairs_hook=_unique_keys)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise ArgumentError(
            f"{path}, {where}: {error.msg} (JSON has no comments or trailing commas)"
        ) from None
    except UnicodeDecodeError:
        raise ArgumentError(f"{path} is not Unicode text; save it as UTF-8") from None
    except RecursionError:
        raise ArgumentError(f"{path} is nested too deeply") from None
    except ValueError as error:
        raise ArgumentError(f"{path}: {error}") from None


def as_object(entry: Any, *required: str) -> Mapping[str, Any]:
    """A JSON object that has these keys, and any others."""
    if not isinstance(entry, dict):
        raise ArgumentError(f"expected an object in {{braces}}, not {show(entry)}")
    if missing := [key for key in required if key not in entry]:
        raise ArgumentError(f"the key {missing[0]!r} is missing")
    return entry


def check_keys(entry: Any, required: Collection[str], optional: Collection[str] = ()) -> Mapping[str, Any]:
    """A JSON object that has the required keys, and no others but the optional ones."""
    for key in as_object(entry):
        if key not in required and key not in optional:
            raise ArgumentError(f"the key {key!r} is unknown; {suggest(key, [*required, *optional])}")
    return as_object(entry, *required)


def check_version(path: Path, found: object, newest: int) -> None:
    if type(found) is not int or not 1 <= found <= newest:
        raise ArgumentError(
            f"{path} has format_version {show(found)}; this Tilewright reads whole numbers up to {newest}"
        )


def check_format(path: Path, document: Any, name: str, newest: int) -> Mapping[str, Any]:
    if not isinstance(document, dict) or document.get("format") != name:
        raise ArgumentError(f"{path} is not a {name} file, going by its 'format' key")
    check_version(path, document.get("format_version"), newest)
    return document


def check_writable(path: Path) -> None:
    """Refuse an output path that cannot be written. Call it before the work rather than after it."""
    if path.is_dir():
        raise ArgumentError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise ArgumentError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ArgumentError(f"cannot write {path}: permission denied")


@contextmanager
def _naming(path: object) -> Iterator[None]:
    """Make any OSError in the block name this path. It would otherwise name none, or a temporary file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


class Writer:
    """Writes all that it is given to an unbuffered file, or raises.

    It has no `fileno`, on purpose: with one, `numpy.save` writes through C and misses a full disk.
    """

    def __init__(self, file: IO[bytes], path: object) -> None:
        self._file = file
        self._path = path

    def write(self, content: bytes) -> None:
        rest = memoryview(content)
        with _naming(self._path):
            while rest:
                rest = rest[self._file.write(rest) :]


@contextmanager
def replacing(path: Path) -> Iterator[Writer]:
    """A writer that replaces `path` atomically. The old file stays whole until the new one is on the disk."""
    if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
        with path.open("wb", buffering=0) as stream:
            yield Writer(stream, path)
        return
    path = path.resolve()
    # The name is cut short, or a long one would pass the file system's limit.
    temporary = path.with_name(f".{path.name[:40]}.{uuid.uuid4().hex}.tmp")
    with _naming(path):
        file = temporary.open("xb", buffering=0)
    try:
        with file:
            with suppress(OSError):  # there is no old file, or the file system has no permissions
                shutil.copymode(path, temporary)
            yield Writer(file, path)
            with _naming(path):
                os.fsync(file.fileno())  # NFS and quotas may report a full disk only now
                file.close()
                temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def append_whole(file: IO[bytes], content: bytes) -> None:
    """Append to an unbuffered file, and wait for the disk. If that is full, the file is left as it was."""
    end = file.seek(0, os.SEEK_END)
    with _naming(file.name):
        try:
            Writer(file, file.name).write(content)
            os.fsync(file.fileno())
        except OSError:
            file.truncate(end)
            raise


def write_if_changed(path: Path, text: str, mode: int = 0o644) -> None:
    """Write a text file, unless it has this text already. Its time then stays, so make rebuilds nothing."""
    if not (path.is_file() and path.read_bytes() == text.encode()):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(text.encode())
    path.chmod(mode)


def write_json(path: Path, document: object) -> None:
    with replacing(path) as file:
        file.write(json.dumps(document, indent=1).encode() + b"\n")
