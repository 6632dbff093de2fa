"""Tell whether a kernel's source has changed."""

import hashlib
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


@cache
def source_digest(kernel: str, backend: str) -> str:
    """Of the helpers that a kernel may call: its back end's, and its family's for that back end."""
    family = _PACKAGE.joinpath(*kernel.partition(":")[0].split(".")[1:3])
    sources = [*sorted(family.rglob(f"{backend}/*.py")), *sorted(_PACKAGE.glob(f"backends/{backend}/*.py"))]
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]


@cache
def package_digest() -> str:
    """Of all of Tilewright's code."""
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(_PACKAGE.rglob("*.py"))))).hexdigest()[:16]
