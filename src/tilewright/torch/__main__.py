"""`python -m tilewright.torch SCRIPT [ARGS]`: run a script unchanged, with `enable()` in force."""

import argparse
import os
import runpy
import sys

from tilewright.core.errors import TilewrightError
from tilewright.torch import enable, report


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m tilewright.torch", description="Run a script with Tilewright enabled."
    )
    parser.add_argument("--report", action="store_true", help="at the end, print the calls taken and left")
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGS")
    flags = parser.parse_args()
    if not os.path.exists(flags.script):
        parser.error(f"there is no file {flags.script}")
    try:
        enable()
    except TilewrightError as error:
        parser.exit(2, f"tilewright: error: {error}\n")
    sys.argv = sys.argv[sys.argv.index(flags.script, 1) :]  # argparse would drop a "--"
    if not sys.flags.safe_path:  # as `python SCRIPT` would have it
        sys.path[0] = os.path.dirname(os.path.realpath(flags.script))
    try:
        runpy.run_path(flags.script, run_name="__main__")
    finally:
        if flags.report:
            print(report(), file=sys.stderr)


if __name__ == "__main__":
    main()
