"""`tilewright compare A B`: exit code 1 if B has a regression."""

from __future__ import annotations

import argparse
import dataclasses
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from tilewright.cli.report import RESULTS_HELP, check_page_path, warn_of_damage, write_page
from tilewright.cli_base.flags import Parser
from tilewright.core.errors import ArgumentError
from tilewright.engine.results.compare import DEFAULT_THRESHOLD, REGRESSIONS, Change, compare, summary
from tilewright.engine.results.read import read_results
from tilewright.engine.results.report import duration
from tilewright.engine.results.side_by_side import side_by_side


def _percent(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,9})?%?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage; use a number such as 5")
    return float(text.rstrip("%")) / 100


def _line(change: Change) -> str:
    before, after = (duration(each) if each else "-" for each in (change.before, change.after))
    ratio, margin = (f"{change.ratio - 1:+.1%}", f"{change.margin:.1%}") if change.ratio else ("", "")
    name = change.name if change.name.isprintable() else ascii(change.name)
    return f"{change.verdict:14} {before:>12} {after:>12} {ratio:>8} {margin:>7}  {name}"


def _print_table(changes: Sequence[Change]) -> None:
    print(f"{'':14} {'A':>12} {'B':>12} {'time':>8} {'margin':>7}", *map(_line, changes), sep="\n")
    print(summary(changes))


def main(words: Sequence[str]) -> int:
    parser = Parser("compare", "Say of each case whether B is faster or slower than A, or within noise.")
    parser.add_argument("old", type=Path, metavar="A", help=RESULTS_HELP)
    parser.add_argument("new", type=Path, metavar="B")
    parser.flag(
        "--threshold",
        type=_percent,
        default=DEFAULT_THRESHOLD,
        help="the smallest change that counts, in %% (default: 5)",
    )
    parser.flag("--json", action="store_true", help="print one JSON object")
    parser.flag(
        "--output", "-o", "--html", type=Path, metavar="F.html", help="also write the two runs as a page"
    )
    flags = parser.read(words)
    if flags.output:
        check_page_path(flags.output)
    old = read_results(flags.old)
    new = read_results(flags.new)
    warn_of_damage([old, new])
    changes = compare(old, new, flags.threshold)
    devices = [sorted({case.device for case in each.cases}) for each in (old, new)]
    if devices[0] != devices[1]:
        print(f"tilewright: warning: A ran on {devices[0]}, and B on {devices[1]}", file=sys.stderr)
    if flags.output:
        comparison = side_by_side(old, new, flags.threshold)
        write_page(flags.output, [old, new], [comparison], "Tilewright comparison")
        print(f"Wrote {flags.output}", file=sys.stderr)
    if flags.json:
        header = {"format": "tilewright-comparison", "format_version": 1}
        print(json.dumps({**header, "cases": list(map(dataclasses.asdict, changes))}, indent=1))
    else:
        _print_table(changes)
    verdicts = {change.verdict for change in changes}
    if not verdicts.isdisjoint(REGRESSIONS):
        return 1
    for results, verdict in ((new, "missing"), (old, "new")):
        if results.damage and verdict in verdicts:
            raise ArgumentError(
                f"{results.path} lacks cases because it is damaged, so a regression could be hidden"
            )
    return 0
