"""Progress with the time left, on standard error."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

_LOG_SECONDS = 5.0


@contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    """Gives advance(stage, done, total): a bar on a terminal, and otherwise a line now and then."""
    start = last = time.monotonic()

    def log(stage: str, done: int, total: int) -> None:
        nonlocal start, last
        if done == total or time.monotonic() - last >= _LOG_SECONDS:
            last = time.monotonic()
            left = (last - start) / done * (total - done)
            print(f"{stage}: {done}/{total}, about {left:.0f} s left", file=sys.stderr, flush=True)
            start = last if done == total else start

    if not sys.stderr.isatty():
        yield log
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        task = cache(bars.add_task)
        yield lambda stage, done, total: bars.update(task(stage), completed=done, total=total)
