"""File locks. The system releases one when its file is closed or its process dies."""

from __future__ import annotations

from typing import IO

from tilewright.core.errors import TilewrightError


def lock(file: IO[bytes], flag: str, *, wait: bool) -> bool:
    """Take an exclusive lock. Returns False if another process holds it and `wait` is off.

    `flag` is the command-line flag that moves the file, for the error message.
    """
    try:
        import fcntl  # here, so that the commands that take no lock work on Windows
    except ImportError:
        raise TilewrightError(
            f"cannot lock {file.name}: this system has no fcntl; run builds and sweeps on Linux, or under WSL"
        ) from None
    try:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise TilewrightError(
            f"cannot lock {file.name}: its file system refuses flock ({error.strerror}); "
            f"give {flag} a path on a local disk"
        ) from None
    return True
