"""Importing this keeps `python -m tilewright` from importing the current folder's modules, as -P does.

Python imports the package, and so NumPy, before it runs `__main__`. So `__init__` imports this first.
"""

import os
import sys


def _is_run_as_a_module() -> bool:
    # While Python looks for the module of -m, argv is "-m" and then that module's arguments.
    if sys.argv[:1] != ["-m"] or len(sys.orig_argv) < len(sys.argv):
        return False
    return sys.orig_argv[-len(sys.argv)] in ("tilewright", "-mtilewright")


def _drop_the_current_folder() -> None:
    first = sys.path[0]
    holds_the_package = first == os.path.dirname(os.path.dirname(__file__))  # workers must find it too
    if os.path.isdir(first) and os.path.samefile(first, os.curdir) and not holds_the_package:
        del sys.path[0]


if _is_run_as_a_module() and not sys.flags.safe_path:
    _drop_the_current_folder()
