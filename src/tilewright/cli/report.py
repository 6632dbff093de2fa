"""`tilewright report`: results as one HTML page."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from tilewright.cli_base.flags import Parser
from tilewright.core.errors import ArgumentError
from tilewright.core.files import check_writable, replacing
from tilewright.engine.results.read import Results, read_results
from tilewright.engine.results.report import page

RESULTS_HELP = "the --json file of a bench or a sweep, a sweep's journal, or a build folder that was swept"


def read_and_warn(paths: Sequence[Path]) -> list[Results]:
    files = list(map(read_results, paths))
    for damage in filter(None, (each.damage for each in files)):
        print(f"tilewright: warning: {damage}", file=sys.stderr)
    return files


def _holds_other_data(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(1024)
    return bool(head) and b'name="generator" content="tilewright' not in head


def main(words: Sequence[str]) -> int:
    parser = Parser("report", "Turn bench or sweep results into one self-contained HTML page.")
    parser.add_argument("results", nargs="+", type=Path, metavar="RESULTS", help=RESULTS_HELP)
    parser.flag("--output", "-o", type=Path, default=Path("report.html"), help="(default: report.html)")
    parser.flag("--title", default="Tilewright results")
    flags = parser.read(words)
    check_writable(flags.output)
    if _holds_other_data(flags.output):
        raise ArgumentError(
            f"--output would overwrite {flags.output}, which is not a report; name another file"
        )
    text = page(read_and_warn(flags.results), flags.title).lstrip()
    with replacing(flags.output) as file:
        file.write(text.encode(errors="backslashreplace"))
    print(f"Wrote {flags.output}")
    return 0
