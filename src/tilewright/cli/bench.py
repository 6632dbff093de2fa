"""`tilewright bench`: a suite of workloads beside a copy and the installed peers."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from tilewright.backends.devices import find_device
from tilewright.cli import bench_models
from tilewright.cli.suite import add_suite_flags, chosen_workloads
from tilewright.cli_base.flags import Parser, integer
from tilewright.core.arguments import as_choice
from tilewright.core.device import Device
from tilewright.core.errors import ArgumentError
from tilewright.core.files import check_writable, read_json, write_json
from tilewright.engine.bench import FORMAT, Json, new_document, run_workload, summarise
from tilewright.engine.harness import running_on
from tilewright.engine.measure import Method
from tilewright.engine.peers import PEERS, Peer


def _parser() -> Parser:
    parser = Parser("bench", "Check and time a suite of workloads, beside a copy and every installed peer.")
    add_suite_flags(parser)
    parser.flag("--peers", metavar="A,B", help=f"none, or some of {', '.join(PEERS)} (default: all)")
    parser.flag("--repeat", type=integer(1, 10**6), default=20, help="timed calls (default: 20)")
    parser.flag(
        "--models", action="store_true", help="time whole models with and without `tw.torch.enable()`"
    )
    parser.flag("--json", nargs="?", const="-", metavar="FILE", help="save the records, or print them")
    return parser


def find_peers(asked: str | None, device: Device) -> tuple[list[Peer], dict[str, str]]:
    """The peers to time, and the reason why each of the others is not."""
    if asked is None:
        wanted = list(PEERS)
    elif asked == "none":
        wanted = []
    else:
        wanted = [as_choice("--peers", name, PEERS) for name in asked.lower().split(",")]
    reasons = {
        name: peer.why_absent(device) if name in wanted else "not asked for" for name, peer in PEERS.items()
    }
    lacking = {name: reason for name, reason in reasons.items() if reason}
    return [peer for name, peer in PEERS.items() if name not in lacking], lacking


def _record_path(name: str | None, kind: str) -> Path | None:
    """The file that --json names, if it names one. It may replace only a file of the same format."""
    if name in (None, "-"):
        return None
    path = Path(name)
    check_writable(path)
    if path.is_file() and path.stat().st_size:
        try:
            earlier = read_json(path)
        except ArgumentError:
            earlier = None
        if not isinstance(earlier, dict) or earlier.get("format") != kind:
            raise ArgumentError(
                f"--json would overwrite {path}, which holds no such bench records; name another file"
            )
    return path


def _row(result: Json, peers: Sequence[str]) -> list[str]:
    if not result["verified"]:
        return [result["name"], "WRONG"]
    return [
        result["name"],
        f"{result['time_us']:,.1f}",
        f"{result['noise']:.1%}",
        f"{result['gb_s']:,.1f}",
        f"{result['share_of_copy']:.2f}",
        f"{result['speedup']:.2f}x" if result["speedup"] else "-",
        result["fastest_peer"] or "-",
        f"{result['copy']['time_us']:,.1f}",
        *(f"{time:,.1f}" if (time := result["peers"][peer].get("time_us")) else "-" for peer in peers),
    ]


def _print_report(document: Json) -> None:
    table = Table("workload", box=None, pad_edge=False)
    for title in (
        "median µs",
        "noise",
        "GB/s",
        "share of copy",
        "vs fastest",
        "fastest peer",
        "copy",
        *document["peers"],
    ):
        table.add_column(title, justify="right")
    for result in document["results"]:
        table.add_row(*_row(result, list(document["peers"])))
    print(f"{document['device']['name']}; cold cache; times in µs")
    Console(width=10_000, markup=False, emoji=False, highlight=False).print(table)
    for family, means in document["summary"].items():
        versus = f", {means['speedup']:.2f}x the fastest peer" if means["speedup"] else ""
        print(
            f"{family}: {means['share_of_copy']:.3f} of copy{versus} (geometric mean of {means['workloads']})"
        )
    skips: dict[tuple[str, str], list[str]] = {}
    for result in document["results"]:
        for peer, figures in result.get("peers", {}).items():
            if "skipped" in figures:
                skips.setdefault((peer, figures["skipped"]), []).append(result["name"])
    for (peer, reason), names in skips.items():
        print(f"{peer} skipped {names[0] if len(names) == 1 else f'{len(names)} workloads'}: {reason}")
    for peer, reason in document["peers_lacking"].items():
        print(f"Lacking {peer}: {reason}")


def main(words: Sequence[str]) -> int:
    flags = _parser().read(words)
    device = find_device(flags.device)
    if flags.models:
        return bench_models.main(flags, device, _record_path(flags.json, bench_models.FORMAT))
    workloads = chosen_workloads(flags, device)
    path = _record_path(flags.json, FORMAT)
    peers, lacking = find_peers(flags.peers, device)
    method = Method(warmup=3, repeat=flags.repeat)
    document = new_document(device, method, peers, lacking)

    console = Console(stderr=True)
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with (
        running_on(device),
        Progress(*columns, console=console, transient=True, auto_refresh=False) as progress,
    ):
        task = progress.add_task("", total=len(workloads))
        for done, workload in enumerate(workloads):

            def announce(step: str, name: str = workload.name, done: int = done) -> None:
                progress.update(task, description=f"{name}: {step}", completed=done, refresh=True)

            if not console.is_terminal:
                print(f"[{done + 1}/{len(workloads)}] {workload.name}", file=sys.stderr, flush=True)
            document["results"].append(run_workload(workload, device, peers, method, announce))
            document["summary"] = summarise(document["results"])
            if path:
                write_json(path, document)

    if flags.json == "-":
        print(json.dumps(document, indent=1))
    else:
        _print_report(document)
    wrong = [result for result in document["results"] if not result["verified"]]
    for result in wrong:
        print(f"tilewright: verification failed: {result['name']}: {result['mismatch']}", file=sys.stderr)
    return 1 if wrong else 0
