"""`tilewright compare A B`: exit code 1 if B has a regression."""

from __future__ import annotations

import argparse
import dataclasses
import json
import re
import statistics
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tilewright.cli.report import RESULTS_HELP, read_and_warn
from tilewright.cli_base.flags import Parser
from tilewright.core.errors import ArgumentError
from tilewright.engine.results.compare import REGRESSIONS, Change, compare
from tilewright.engine.results.report import duration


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
    counts = [f"{count} {verdict}" for verdict, count in Counter(each.verdict for each in changes).items()]
    ratios = [each.ratio for each in changes if each.ratio]
    mean = f"; time {statistics.geometric_mean(ratios) - 1:+.1%} (geometric mean)" if ratios else ""
    print(", ".join(counts) + mean)


def main(words: Sequence[str]) -> int:
    parser = Parser("compare", "Say of each case whether B is faster or slower than A, or within noise.")
    parser.add_argument("old", type=Path, metavar="A", help=RESULTS_HELP)
    parser.add_argument("new", type=Path, metavar="B")
    parser.flag(
        "--threshold", type=_percent, default=0.05, help="the smallest change that counts, in %% (default: 5)"
    )
    parser.flag("--json", action="store_true", help="print one JSON object")
    flags = parser.read(words)
    old, new = read_and_warn([flags.old, flags.new])
    changes = compare(old, new, flags.threshold)
    devices = [sorted({case.device for case in each.cases}) for each in (old, new)]
    if devices[0] != devices[1]:
        print(f"tilewright: warning: A ran on {devices[0]}, and B on {devices[1]}", file=sys.stderr)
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
