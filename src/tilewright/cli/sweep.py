"""`tilewright sweep`: instances x problems, from a build folder or a config, with the flags of CK's sweep."""

from __future__ import annotations

import dataclasses
import itertools
import math
import sys
import tempfile
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tilewright.backends.devices import find_device
from tilewright.cli.cluster import add_cluster_flags, chosen_cluster, compilers_for
from tilewright.cli.flags import Parser, boolean, integer, integers
from tilewright.cli.launch import device_for, runs_builds_for
from tilewright.cli.progress import progress
from tilewright.cli.selection import add_selection_flags, chosen_space, chosen_types, select, valid
from tilewright.cli.single import add_timing_flags, method_of
from tilewright.cli.sweep_files import line, report
from tilewright.core.arguments import as_choice
from tilewright.core.device import Device
from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import ArgumentError, DeviceError
from tilewright.core.files import check_writable
from tilewright.core.op import Op
from tilewright.engine.build import kernel_folder
from tilewright.engine.cluster.client import Cluster, model_of, models
from tilewright.engine.cluster.work import measure_on
from tilewright.engine.journal import JOURNAL, Journal, Record
from tilewright.engine.manifest import MANIFEST, Manifest, read_manifest
from tilewright.engine.space import MAX_PAIRS, Candidate, Entry, Matcher, Space, expand
from tilewright.engine.sweep import Ledger, Rules, Run, compile_tasks, measure_here
from tilewright.engine.workloads import read_workloads
from tilewright.ops import OPS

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
    add_cluster_flags(parser)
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


def _from_config(space: Space, flags: Namespace, device: Device) -> _Source:
    candidates = valid(select(expand(space, device), flags), device)
    return _Source(space.op, device, candidates, space.problems, space.dtypes, space.ops)


def _from_build(manifest: Manifest, flags: Namespace, device: Device) -> _Source:
    op = manifest.checked_op(OPS)
    candidates = valid(select([manifest.candidate(op, name) for name in manifest.instances], flags), device)
    return _Source(op, device, candidates, manifest.problems, manifest.dtypes, manifest.reduce_ops)


def _ck_problems(flags: Namespace, source: _Source) -> list[Entry]:
    if source.op.name != "pool":
        raise ArgumentError("the size flags describe pooling; give other ops' problems with --workloads")
    ranks = {getattr(candidate.instance, "pool_dim", None) or 3 for candidate in source.candidates}
    problems: list[Entry] = []
    lists = (flags.problem_sizes or [_CK_PROBLEM], flags.window_sizes or [(2,)], flags.stride_sizes or [(2,)])
    if (pairs := math.prod(map(len, lists)) * len(source.candidates)) > MAX_PAIRS:
        raise ArgumentError(
            f"the sizes give {pairs:,} pairs of instance and problem; the limit is {MAX_PAIRS:,}"
        )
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


def _devices(flags: Namespace, target: str | None, cluster: Cluster | None) -> dict[str, Device]:
    """One of each model that the sweep runs on. `target` is a build's."""
    if cluster is None:
        device = device_for(target, flags.device) if target else find_device(flags.device)
        return {device.name: device}

    def fitting() -> dict[str, Device]:
        seats = [seat for seat in cluster.seats() if not target or runs_builds_for(seat.device, target)]
        return models([seat for seat in seats if seat.device.kind == "gpu"] or seats)

    found = cluster.wait_for(fitting, f"a worker with a {target or flags.device} device")
    counts = Counter(model_of(seat.device) for seat in cluster.seats())
    print("Measuring on", "; ".join(f"{counts[found[name]]} x {name}" for name in found), file=sys.stderr)
    return found


def _check_paths(flags: Namespace, root: Path | None, results: Path) -> None:
    outputs = [path for path in (results, flags.csv, flags.json, flags.best) if path]
    inputs = [Path(path) for path in (flags.workloads, flags.config_json, root and root / MANIFEST) if path]
    for path in outputs:
        check_writable(path)
        if [each.resolve() for each in outputs + inputs].count(path.resolve()) > 1:
            raise ArgumentError(f"{path} is named twice, so one file would overwrite another; use a new name")


def _sweep(
    flags: Namespace,
    root: Path | None,
    plans: Sequence[tuple[Rules, list[Run]]],
    cluster: Cluster | None,
    journal: Journal,
) -> None:
    with tempfile.TemporaryDirectory() as scratch, progress() as advance:

        def running(done: int, total: int, record: Record) -> None:
            advance("sweeping", done, total)
            if flags.verbose:
                print(line(record.problem, record), file=sys.stderr)

        try:
            tasks = []
            for rules, runs in plans:
                compilers = compilers_for(cluster, kernel_folder(root or Path(scratch), rules.device), flags)
                tasks += compile_tasks(runs, rules, compilers, journal, partial(advance, "compiling"))
            measure = measure_here if cluster is None else partial(measure_on, cluster)
            measure(tasks, Ledger(journal, len(tasks), running))
        except (KeyboardInterrupt, DeviceError, OSError):
            print(
                f"{len(journal.records)} result(s) are in {journal.path}; --resume goes on", file=sys.stderr
            )
            raise


def main(words: Sequence[str]) -> int:
    flags = _parser().read(words)
    is_op = flags.source in OPS and not Path(flags.source, MANIFEST).exists()
    root = None if is_op else Path(flags.source)
    if root and flags.config_json:
        raise ArgumentError(f"--config needs an op in place of a folder; use one of: {', '.join(OPS)}")
    manifest = read_manifest(root) if root else None
    read = (
        partial(_from_build, manifest)
        if manifest
        else partial(_from_config, chosen_space(flags, OPS[flags.source]))
    )
    results = flags.results or (root or Path()) / JOURNAL
    _check_paths(flags, root, results)
    if flags.scheduler is not None:
        as_choice("--device", flags.device, ("auto", "cpu", "cuda", "gpu", "interpret"))
    method = None if flags.device == "interpret" else method_of(flags)

    with chosen_cluster(flags, flags.device) as cluster:
        devices = _devices(flags, manifest.target if manifest else None, cluster)
        sources = {name: read(flags, device) for name, device in devices.items()}
        runs, first = {name: _runs(flags, source) for name, source in sources.items()}, next(iter(devices))
        settings = {"op": sources[first].op.name, "device": first, "verify": flags.verify}
        settings["method"] = method and dataclasses.asdict(method)
        with Journal(results, settings, resume=flags.resume, any_device=cluster is not None) as journal:
            for name in runs.keys() - {journal.settings["device"]}:
                runs[name] = [dataclasses.replace(run, elsewhere=name) for run in runs[name]]
            plans = [(Rules(devices[name], flags.verify, method, flags.timeout), runs[name]) for name in runs]
            _sweep(flags, root, plans, cluster, journal)
    records = [journal.records[run.key] for name in runs for run in runs[name]]
    absent = [record for record in journal.records.values() if record.device not in devices]
    return report(flags, records + absent, journal.settings)
