"""`tilewright report`: results as one HTML page."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from tilewright.cli_base.flags import Parser
from tilewright.core.errors import ArgumentError
from tilewright.core.files import check_writable, replacing
from tilewright.engine.results.read import Results, read_for_report
from tilewright.engine.results.report import page
from tilewright.engine.results.side_by_side import SideBySide, repeated_runs

RESULTS_HELP = "the --json file of a bench or a sweep, a sweep's journal, or a build folder"


def warn_of_damage(files: Sequence[Results]) -> None:
    for damage in filter(None, (each.damage for each in files)):
        print(f"tilewright: warning: {damage}", file=sys.stderr)


def _holds_other_data(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(1024)
    return bool(head) and b'name="generator" content="tilewright' not in head


def check_page_path(path: Path) -> None:
    check_writable(path)
    if _holds_other_data(path):
        raise ArgumentError(f"--output would overwrite {path}, which is not a report; name another file")


def write_page(path: Path, files: Sequence[Results], comparisons: Sequence[SideBySide], title: str) -> None:
    text = page(files, comparisons, title).lstrip()
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def main(words: Sequence[str]) -> int:
    parser = Parser("report", "Turn bench or sweep results, or a build, into one self-contained HTML page.")
    parser.add_argument("results", nargs="+", type=Path, metavar="RESULTS", help=RESULTS_HELP)
    parser.flag("--output", "-o", type=Path, default=Path("report.html"), help="(default: report.html)")
    parser.flag("--title", default="Tilewright results")
    flags = parser.read(words)
    check_page_path(flags.output)
    files = [results for path in flags.results for results in read_for_report(path)]
    warn_of_damage(files)
    write_page(flags.output, files, list(repeated_runs(files)), flags.title)
    print(f"Wrote {flags.output}")
    return 0
