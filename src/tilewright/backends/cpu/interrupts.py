"""Hold Ctrl-C back while LLVM runs.

LLVM calls back into Python, and llvmlite frees its objects in finalizers. Python prints and then drops
a KeyboardInterrupt that is raised in either.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def deferred_interrupt() -> Iterator[None]:
    """Run the handler of SIGINT after the block. A second Ctrl-C does not wait."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    pending: list[FrameType | None] = []

    def defer(number: int, frame: FrameType | None) -> None:
        pending.append(frame)
        signal.signal(signal.SIGINT, handler)

    try:
        signal.signal(signal.SIGINT, defer)
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pending:
            handler(signal.SIGINT, pending[0])
