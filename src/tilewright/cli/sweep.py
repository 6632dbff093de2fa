"""`tilewright sweep`: instances x problems, from a build folder or a config, with the flags of CK's sweep."""

from __future__ import annotations

import dataclasses
import itertools
import sys
import tempfile
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tilewright.backends.devices import find_device
from tilewright.cli.cluster import add_cluster_flags, chosen_cluster, compilers_for
from tilewright.cli.launch import device_for, manifest_for, runs_builds_for
from tilewright.cli.progress import progress
from tilewright.cli.selection import (
    add_selection_flags,
    chosen_space,
    chosen_types,
    foreign_flags,
    needs_gpu,
    select,
    valid,
)
from tilewright.cli.sweep_files import line, report
from tilewright.cli_base.flags import Parser, boolean, integer
from tilewright.cli_base.job import INTERPRET_HINT, add_timing_flags, method_of
from tilewright.cli_base.op_cli import Flags, cli_of
from tilewright.core.arguments import as_choice
from tilewright.core.device import Device
from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import ArgumentError, DeviceError
from tilewright.core.files import check_writable
from tilewright.core.op import Entry, Op
from tilewright.engine.build import kernel_folder
from tilewright.engine.cluster.client import Cluster, model_of, models
from tilewright.engine.cluster.work import measure_on
from tilewright.engine.config import Space
from tilewright.engine.journal import JOURNAL, Journal, Record
from tilewright.engine.manifest import MANIFEST, Manifest, read_manifests
from tilewright.engine.space import Candidate, Matcher, expand, require_problems
from tilewright.engine.sweep import Recorder, RunSettings, SweepRun, compile_tasks, measure_here
from tilewright.engine.workloads import Workload, read_workloads
from tilewright.ops import CATALOG

_RUN_SECONDS = 120
_INTERPRETED_RUN_SECONDS = 3600  # the interpreter takes minutes for tens of millions of elements


@dataclasses.dataclass(frozen=True)
class _Source:
    """Instances, with the problems, types and ops of the config that they came from."""

    op: Op
    device: Device
    candidates: list[Candidate]
    problems: Sequence[Entry]
    dtypes: Sequence[str]
    ops: Sequence[str]
    needing_a_gpu: int = 0  # how many of the config's instances were left out for that


def _problem_flags() -> Flags:
    """Those of every op, since the flags are read before the op is known."""
    return {name: options for op in CATALOG.values() for name, options in cli_of(op).problem_flags.items()}


def _parser() -> Parser:
    parser = Parser("sweep", "Verify and time instances on problems, and name the best for each.")
    parser.add_argument(
        "source", metavar="BUILD_DIR|OP", help="a build folder, or an op to sweep a config of"
    )
    add_selection_flags(parser)
    add_cluster_flags(parser)
    for name, options in _problem_flags().items():
        parser.flag(name, **options)
    parser.flag("--workloads", type=Path, metavar="FILE", help="problems in the format of `tilewright bench`")
    parser.flag("--device", default="auto", help="auto, cpu, cuda, cuda:N or interpret (default: auto)")
    parser.flag("--verify", type=boolean, default=True, help="(default: true)")
    add_timing_flags(parser, warmup=3, repeat=20)
    parser.flag(
        "--timeout",
        type=integer(1),
        metavar="S",
        help=f"a longer run is a hang (default: {_RUN_SECONDS}, interpreted: {_INTERPRETED_RUN_SECONDS})",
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
    chosen = select(space.op, expand(space, device), flags)
    candidates = valid(chosen, device, flags)
    left_out = sum(needs_gpu(each, device) for each in chosen)
    return _Source(space.op, device, candidates, space.problems, space.dtypes, space.ops, left_out)


def _from_build(manifests: Sequence[Manifest], flags: Namespace, device: Device) -> _Source:
    manifest = manifest_for(manifests, device)
    op = manifest.checked_op(CATALOG)
    candidates = valid(
        select(op, [manifest.candidate(op, name) for name in manifest.instances], flags), device, flags
    )
    return _Source(op, device, candidates, manifest.problems, manifest.dtypes, manifest.reduce_ops)


def _given_problems(flags: Namespace, source: _Source) -> list[Entry]:
    """The problems that the flags name. They take the place of the config's."""
    op = source.op
    given: list[Entry] = []
    if flags.workloads:
        given += [each.entry for each in read_workloads(flags.workloads, CATALOG) if each.op is op]
        if not given:
            raise ArgumentError(f"{flags.workloads} has no {op.name} workloads")
    if foreign := foreign_flags(flags, _problem_flags(), cli_of(op).problem_flags):
        raise ArgumentError(f"{foreign[0]} does not apply to {op.name}; give its problems with --workloads")
    return given + cli_of(op).problems(flags, [each.instance for each in source.candidates if each.instance])


def _runs(flags: Namespace, source: _Source) -> list[SweepRun]:
    """Each instance with each problem that it is meant for, grouped by problem."""
    given = _given_problems(flags, source)
    dtypes, ops = chosen_types(flags, source.op)
    matcher = Matcher(source.op, dtypes or source.dtypes, ops or source.ops, source.device)
    wanted_types = {as_dtype("--datatype", dtype) for dtype in dtypes}
    op_cli = cli_of(source.op)

    def is_wanted(workload: Workload) -> bool:
        if wanted_types and workload.problem.input.dtype not in wanted_types:
            return False
        if ops and workload.entry.get("op") not in ops:
            return False
        return op_cli.keeps_problem(flags, workload.entry)

    by_problem: dict[str, list[SweepRun]] = {}
    for candidate in source.candidates:
        assert candidate.instance is not None
        workloads = matcher.workloads(candidate.instance, given or source.problems)
        if not given and not workloads:
            require_problems(source.op, candidate)
            workloads = list(candidate.workloads)
        for workload in filter(is_wanted, workloads):
            by_problem.setdefault(workload.name, []).append(SweepRun(workload, candidate.instance))
    if not by_problem:
        raise ArgumentError("no instance is meant for these problems; check their rank, type and op")
    return list(itertools.chain(*by_problem.values()))


def _devices(flags: Namespace, targets: Sequence[str], cluster: Cluster | None) -> dict[str, Device]:
    """One device of each model that the sweep runs on. `targets` are the build's, if it sweeps a build."""
    if cluster is None:
        device = device_for(targets, flags.device) if targets else find_device(flags.device)
        return {device.name: device}

    def fitting() -> dict[str, Device]:
        remotes = [
            remote
            for remote in cluster.devices()
            if not targets or any(runs_builds_for(remote.device, each) for each in targets)
        ]
        return models([remote for remote in remotes if remote.device.kind == "gpu"] or remotes)

    found = cluster.wait_for(fitting, f"a worker with a {' or '.join(targets) or flags.device} device")
    counts = Counter(model_of(remote.device) for remote in cluster.devices())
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
    manifests: Sequence[Manifest],
    plans: Sequence[tuple[RunSettings, list[SweepRun]]],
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
            for settings, runs in plans:
                root = manifest_for(manifests, settings.device).path.parent if manifests else Path(scratch)
                compilers = compilers_for(cluster, kernel_folder(root, settings.device), flags)
                tasks += compile_tasks(runs, settings, compilers, journal, partial(advance, "compiling"))
            measure = measure_here if cluster is None else partial(measure_on, cluster)
            measure(tasks, Recorder(journal, len(tasks), running))
        except (KeyboardInterrupt, DeviceError, OSError):
            print(
                f"{len(journal.records)} result(s) are in {journal.path}; --resume goes on", file=sys.stderr
            )
            raise


def main(words: Sequence[str]) -> int:
    flags = _parser().read(words)
    is_op = flags.source in CATALOG and not Path(flags.source, MANIFEST).exists()
    root = None if is_op else Path(flags.source)
    if root and flags.config_json:
        raise ArgumentError(f"--config needs an op in place of a folder; use one of: {', '.join(CATALOG)}")
    manifests = read_manifests(root) if root else []
    manifests = [each for each in manifests if each.instances] or manifests
    if manifests:
        read = partial(_from_build, manifests)
    else:
        read = partial(_from_config, chosen_space(flags, CATALOG[flags.source]))
    results = flags.results or (root or Path()) / JOURNAL
    _check_paths(flags, root, results)
    if flags.scheduler is not None:
        as_choice("--device", flags.device, ("auto", "cpu", "cuda", "gpu", "interpret"))
    method = None if flags.device == "interpret" else method_of(flags)
    seconds = flags.timeout or (_INTERPRETED_RUN_SECONDS if flags.device == "interpret" else _RUN_SECONDS)

    with chosen_cluster(flags, flags.device) as cluster:
        devices = _devices(flags, [each.target for each in manifests], cluster)
        sources = {name: read(flags, device) for name, device in devices.items()}
        runs = {name: _runs(flags, source) for name, source in sources.items()}
        first = next(iter(devices))
        if (left_out := sources[first].needing_a_gpu) and flags.device == "auto":
            print(f"{left_out} instance(s) need a GPU, and are left out; {INTERPRET_HINT}", file=sys.stderr)
        settings = {"op": sources[first].op.name, "device": first, "verify": flags.verify}
        settings["method"] = method and dataclasses.asdict(method)
        with Journal(results, settings, resume=flags.resume, any_device=cluster is not None) as journal:
            for name in runs.keys() - {journal.settings["device"]}:
                runs[name] = [dataclasses.replace(run, other_device=name) for run in runs[name]]
            plans = [
                (
                    RunSettings(devices[name], flags.verify, method, seconds, flags.compile_timeout),
                    runs[name],
                )
                for name in runs
            ]
            _sweep(flags, manifests, plans, cluster, journal)
    records = [journal.records[run.key] for name in runs for run in runs[name]]
    absent = [record for record in journal.records.values() if record.device not in devices]
    return report(flags, records + absent, journal.settings)
