"""`tilewright sweep`: instances x problems, from a build folder or a config, with the flags of CK's sweep."""

from __future__ import annotations

import csv
import dataclasses
import io
import itertools
import json
import sys
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tilewright.backends.devices import find_device
from tilewright.cli.flags import Parser, boolean, integer, integers
from tilewright.cli.launch import device_for
from tilewright.cli.progress import progress
from tilewright.cli.selection import add_selection_flags, chosen_space, chosen_types, select, valid
from tilewright.cli.single import add_timing_flags, method_of
from tilewright.core.arguments import as_choice
from tilewright.core.device import Device
from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import ArgumentError
from tilewright.core.files import check_writable, replacing, write_json
from tilewright.core.op import Op
from tilewright.engine.build import kernel_folder, read_manifest
from tilewright.engine.journal import Journal, Record
from tilewright.engine.kernels import Compilers
from tilewright.engine.measure import METRICS
from tilewright.engine.space import Candidate, Entry, Matcher, expand
from tilewright.engine.sweep import FIGURES, Rules, Run, best_by_problem, document, failed, sweep
from tilewright.engine.workloads import make_workload, read_workloads
from tilewright.ops import OPS
from tilewright.runtime.registry import resolve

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
)
_CK_PROBLEM = (2, 30, 30, 30, 32)


@dataclasses.dataclass(frozen=True)
class _Source:
    """Instances, with the problems, types and ops of the config that they came from."""

    op: Op
    device: Device
    candidates: list[Candidate]
    problems: Sequence[Entry]
    dtypes: Sequence[str]
    ops: Sequence[str]


def _parser() -> Parser:
    parser = Parser("sweep", "Verify and time instances on problems, and name the best for each.")
    parser.add_argument(
        "source", metavar="BUILD_DIR|OP", help="a build folder, or an op to sweep a config of"
    )
    add_selection_flags(parser)
    sizes = {"nargs": "+", "type": integers(1)}
    parser.flag(
        "--problem-sizes", **sizes, metavar="N,D,H,W,C", help="for pooling (default: the config's problems)"
    )
    parser.flag("--window-sizes", **sizes, metavar="Z,Y,X", help="or one number for every axis (default: 2)")
    parser.flag("--stride-sizes", **sizes, metavar="Z,Y,X", help="(default: 2)")
    parser.flag("--workloads", type=Path, metavar="FILE", help="problems in the format of `tilewright bench`")
    parser.flag("--device", default="auto", help="auto, cpu, cuda, cuda:N or interpret (default: auto)")
    parser.flag("--verify", type=boolean, default=True, help="(default: true)")
    add_timing_flags(parser, warmup=3, repeat=20)
    parser.flag(
        "--timeout", type=integer(1), default=120, metavar="S", help="a longer run is a hang (default: 120)"
    )
    parser.flag(
        "--results",
        type=Path,
        metavar="F.jsonl",
        help="the journal (default: sweep.jsonl, in a build's folder)",
    )
    parser.flag("--resume", action="store_true", help="run only what the journal lacks")
    parser.flag("--verbose", action="store_true", help="print every run")
    for name, what in (
        ("--csv", "every run"),
        ("--json", "every run and the winners"),
        ("--best", "the winners"),
    ):
        parser.flag(name, type=Path, metavar="FILE", help=f"where to save {what}")
    return parser


def _from_config(flags: Namespace) -> _Source:
    op = OPS[flags.source]
    space, device = chosen_space(flags, op), find_device(flags.device)
    candidates = valid(select(expand(space, device), flags), device)
    return _Source(op, device, candidates, space.problems, space.dtypes, space.ops)


def _from_build(flags: Namespace) -> _Source:
    if flags.config_json:
        raise ArgumentError(f"--config needs an op in place of a folder; use one of: {', '.join(OPS)}")
    manifest = read_manifest(Path(flags.source))
    op, device = OPS[as_choice("op", manifest["op"], OPS)], device_for(manifest["target"], flags.device)
    candidates = [
        Candidate(
            name, resolve(op, entry["config"]), tuple(make_workload(op, each) for each in entry["problems"])
        )
        for name, entry in manifest["instances"].items()
    ]
    dtypes, ops = (
        list(dict.fromkeys(itertools.chain(*lists))) for lists in zip(*manifest["selections"], strict=True)
    )
    return _Source(op, device, valid(select(candidates, flags), device), manifest["problems"], dtypes, ops)


def _ck_problems(flags: Namespace, source: _Source) -> list[Entry]:
    if source.op.name != "pool":
        raise ArgumentError("the size flags describe pooling; give other ops' problems with --workloads")
    ranks = {getattr(candidate.instance, "pool_dim", None) or 3 for candidate in source.candidates}
    problems: list[Entry] = []
    lists = (flags.problem_sizes or [_CK_PROBLEM], flags.window_sizes or [(2,)], flags.stride_sizes or [(2,)])
    for size, window, stride in itertools.product(*lists):
        if len(size) not in (4, 5) or max(len(window), len(stride)) > 3:
            raise ArgumentError(
                "a problem size is N,D,H,W,C or N,H,W,C; a window or a stride has 1 to 3 numbers"
            )
        for rank in [2] if len(size) == 4 else [flags.pool_dim] if flags.pool_dim else sorted(ranks):
            geometry = {
                key: list(v * rank if len(v) == 1 else v[-rank:])
                for key, v in (("window", window), ("stride", stride))
            }
            sizes = {"batch": size[0], "channels": size[-1], "spatial": list(size[-1 - rank : -1])}
            problems.append({"layout": "channels_last", **sizes, **geometry})
    return problems


def _runs(flags: Namespace, source: _Source) -> list[Run]:
    given: list[Entry] = []
    if flags.workloads:
        given += [each.entry for each in read_workloads(flags.workloads, OPS) if each.op is source.op]
        if not given:
            raise ArgumentError(f"{flags.workloads} has no {source.op.name} workloads")
    if flags.problem_sizes or flags.window_sizes or flags.stride_sizes:
        given += _ck_problems(flags, source)
    dtypes, ops = chosen_types(flags, source.op)
    matcher = Matcher(source.op, dtypes or source.dtypes, ops or source.ops, source.device)
    wanted = {as_dtype("--datatype", dtype) for dtype in dtypes}
    by_problem: dict[str, list[Run]] = {}
    for candidate in source.candidates:
        assert candidate.instance is not None
        workloads = matcher.workloads(candidate.instance, given or source.problems)
        for workload in workloads if given else workloads or candidate.workloads:
            entry = workload.entry
            typed = (not wanted or workload.problem.input.dtype in wanted) and (
                not ops or entry.get("op") in ops
            )
            if typed and flags.pool_dim in (None, len(entry.get("spatial", ()))):
                by_problem.setdefault(workload.name, []).append(Run(workload, candidate.instance))
    if not by_problem:
        raise ArgumentError("no instance is meant for these problems; check their rank, type and op")
    return list(itertools.chain(*by_problem.values()))


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, dict | bool):
        return json.dumps(value)
    return (
        f"'{value}"
        if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        else value
    )


def _write_csv(path: Path, records: Sequence[Record]) -> None:
    text = io.StringIO()
    rows = ([_cell((record["workload"] | record).get(column)) for column in _COLUMNS] for record in records)
    csv.writer(text).writerows([("format_version", *_COLUMNS), *([1, *row] for row in rows)])
    with replacing(path) as file:
        file.write(text.getvalue().encode(errors="backslashreplace"))


def _line(record: Record) -> str:
    if record["status"] != "ok":
        outcome = f"{record['status']}: {record['message']}"
    elif record.get("latency_ms") is None:
        outcome = "verified, not timed"
    else:
        outcome = f"{record['latency_ms']:.6g} ms, {record['bandwidth_gb_s']:.1f} GB/s"
    return f"{record['problem']}: {record['name']}: {outcome}"


def _report(flags: Namespace, records: Sequence[Record], settings: Record) -> int:
    best, faults = best_by_problem(records, flags.metric), failed(records)
    winners = "".join(f"{_line(record)}\n" for record in best.values())
    if flags.csv:
        _write_csv(flags.csv, records)
    if flags.json:
        write_json(flags.json, document(records, flags.metric, settings))
    if flags.best:
        with replacing(flags.best) as file:
            file.write(
                f"# Best by {METRICS[flags.metric]}; format_version 1\n{winners}".encode(
                    errors="backslashreplace"
                )
            )
    for record in faults:
        print(f"tilewright: {_line(record)}", file=sys.stderr)
    counts = [sum(record["status"] == status for record in records) for status in ("ok", "unsupported")]
    print(f"{winners}{counts[0]} passed, {len(faults)} failed, {counts[1]} unsupported")
    return 1 if faults else 0


def main(words: Sequence[str]) -> int:
    flags = _parser().read(words)
    root = (
        None
        if flags.source in OPS and not Path(flags.source, "manifest.json").exists()
        else Path(flags.source)
    )
    results = flags.results or (root or Path()) / "sweep.jsonl"
    outputs = [path for path in (results, flags.csv, flags.json, flags.best) if path]
    source = _from_build(flags) if root else _from_config(flags)
    inputs = [
        Path(path) for path in (flags.workloads, flags.config_json, root and root / "manifest.json") if path
    ]
    for path in outputs:
        check_writable(path)
        if [each.resolve() for each in outputs + inputs].count(path.resolve()) > 1:
            raise ArgumentError(f"{path} is named twice, so one file would overwrite another; use a new name")
    device, runs = source.device, _runs(flags, source)
    method = None if device.kind == "interpret" else method_of(flags)
    rules = Rules(device, flags.verify, method, flags.timeout)
    settings = {"op": source.op.name, "device": device.name, "verify": flags.verify}
    settings["method"] = method and dataclasses.asdict(method)

    with (
        Journal(results, settings, resume=flags.resume) as journal,
        tempfile.TemporaryDirectory() as scratch,
        progress() as advance,
    ):

        def running(done: int, total: int, record: Record) -> None:
            advance("sweeping", done, total)
            if flags.verbose:
                print(_line(record), file=sys.stderr)

        compilers = Compilers(kernel_folder(root or Path(scratch), device), flags.num_workers)
        try:
            sweep(runs, rules, compilers, journal, partial(advance, "compiling"), running)
        except KeyboardInterrupt:
            print(f"{len(journal.records)} result(s) are in {results}; --resume goes on", file=sys.stderr)
            raise
    return _report(flags, [journal.records[run.key] for run in runs], settings)
