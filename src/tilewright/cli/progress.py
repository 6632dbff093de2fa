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
    """Yields advance(stage, done, total). It draws a bar on a terminal, and elsewhere prints a few lines."""
    last = time.monotonic()
    starts: dict[str, tuple[float, int]] = {}

    def log(stage: str, done: int, total: int) -> None:
        nonlocal last
        # The first step also starts the workers, so the pace is taken from the later ones.
        start, before = starts.setdefault(stage, (time.monotonic(), done))
        if done == total or (done > before and time.monotonic() - last >= _LOG_SECONDS):
            last = time.monotonic()
            left = (last - start) / max(1, done - before) * (total - done)
            print(f"{stage}: {done}/{total}, about {left:.0f} s left", file=sys.stderr, flush=True)

    if not sys.stderr.isatty():
        yield log
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        task = cache(bars.add_task)
        yield lambda stage, done, total: bars.update(task(stage), completed=done, total=total)
