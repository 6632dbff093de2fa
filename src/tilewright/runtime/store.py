"""The tuning store: one JSON file for each device and problem.

A file is written beside its place and then renamed, so many processes may write at once, and two
branches that tuned different problems merge without conflict.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError, TilewrightError, TuningWarning
from tilewright.core.files import check_format, read_json, write_json
from tilewright.core.instance import Instance
from tilewright.core.op import Op
from tilewright.core.problem import Problem
from tilewright.runtime.plugins import plugin_of
from tilewright.runtime.registry import resolve

FORMAT = "tilewright-tuning"
FORMAT_VERSION = 1
DEFAULT_TUNING_SECONDS = 22


def folder() -> Path:
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tilewright")
    return Path(os.path.expanduser(os.environ.get("TILEWRIGHT_CACHE_DIR") or usual), "tuning")


def _key(op: Op, problem: Problem, device: Device) -> dict[str, Any]:
    """What an entry is found by, as it reads back from JSON."""
    first, *others = (view.alignment for view in problem.operands)
    facts = {**problem.signature, "alignment": [first, min(others)]}
    if problem.strided_outputs:
        facts["output_strides"] = {
            name: [step if extent > 1 else 0 for extent, step in zip(view.shape, view.strides, strict=True)]
            for name, view in problem.outputs.items()
        }
    where = {"name": device.name, "arch": device.arch, "cores": device.cores}
    return json.loads(json.dumps({"op": op.name, "device": where, "problem": facts}))


def _path(key: Mapping[str, Any]) -> Path:
    digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:20]
    return folder() / re.sub(r"[^A-Za-z0-9]+", "-", key["device"]["name"]) / f"{key['op']}-{digest}.json"


def _read(path: Path, key: Mapping[str, Any], op: Op, problem: Problem, device: Device) -> Instance:
    entry = check_format(path, read_json(path), FORMAT, FORMAT_VERSION)
    if any(entry.get(part) != key[part] for part in key):
        raise ArgumentError("it describes another device or problem")
    if not isinstance(entry.get("config"), dict):
        raise ArgumentError("it has no config")
    try:
        instance = resolve(op, entry["config"])
    except TilewrightError as error:
        if "plugin" not in entry:
            raise
        raise ArgumentError(
            f"it needs the plug-in {entry['plugin']}, which is gone or has changed ({error})"
        ) from None
    if reason := instance.why_not(problem, device):
        raise ArgumentError(f"{instance} cannot run the problem: {reason}")
    return instance


def lookup(op: Op, problem: Problem, device: Device) -> Instance | None:
    """The tuned instance, if there is a sound one. A damaged or stale entry gives a warning."""
    if problem.input.size == 0 or not os.path.isdir(folder()):
        return None
    key = _key(op, problem, device)
    if not os.path.lexists(path := _path(key)):
        return None
    try:
        return _read(path, key, op, problem, device)
    except TilewrightError as error:
        message = f"skipping the tuning result {path}: {error}. Tune again, or delete it"
        warnings.warn(message, TuningWarning, stacklevel=2)
        return None


def require_writable() -> None:
    """Refuse a store that cannot be written. Call it before tuning rather than after it."""
    try:
        folder().mkdir(parents=True, exist_ok=True)
        if not os.access(folder(), os.W_OK):
            raise PermissionError(0, "permission denied")
    except OSError as error:
        raise ArgumentError(f"cannot write {folder()}: {error.strerror}; set TILEWRIGHT_CACHE_DIR") from None


def save(op: Op, problem: Problem, device: Device, instance: Instance, notes: Mapping[str, Any]) -> Path:
    key = _key(op, problem, device)
    path = _path(key)
    path.parent.mkdir(parents=True, exist_ok=True)
    choice = {"instance": instance.name, "config": instance.config}
    if module := plugin_of(op, type(instance)):
        choice["plugin"] = module
    write_json(path, {"format": FORMAT, "format_version": FORMAT_VERSION, **key, **choice, **notes})
    return path
