"""`tilewright list`."""

from collections.abc import Sequence

from tilewright.cli import build


def main(words: Sequence[str]) -> int:
    return build.main(words, "list")
