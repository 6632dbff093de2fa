"""The warning for a kernel cache that cannot be used."""

import warnings

from tilewright.core.errors import CacheWarning

_warned: set[str] = set()


def warn_once(variable: str, folder: object, cause: object) -> None:
    """Warn once in a process for each cache. `variable` is the environment variable that moves it."""
    if variable not in _warned:
        _warned.add(variable)
        message = (
            f"cannot cache kernels in {folder}: {cause}. Every process will compile them again; "
            f"set {variable} to a writable folder with free space"
        )
        warnings.warn(message, CacheWarning, stacklevel=2)
