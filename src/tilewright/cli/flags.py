"""Argument parsing in CK's `-key=value` style."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tilewright.core.arguments import INT32_MAX
from tilewright.core.errors import ArgumentError, suggest

_TRUTHS = {
    "1": True,
    "true": True,
    "yes": True,
    "on": True,
    "0": False,
    "false": False,
    "no": False,
    "off": False,
}


def boolean(text: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise argparse.ArgumentTypeError(f"{text!r} is not a truth value; use true, false, 1 or 0")
    return _TRUTHS[text.lower()]


def integer(lowest: int, highest: int = INT32_MAX) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"\s*[-+]?[0-9]{1,19}\s*", text) or not lowest <= int(text) <= highest:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {lowest} to {highest}")
        return int(text)

    return read


def integers(lowest: int, highest: int = INT32_MAX) -> Callable[[str], tuple[int, ...]]:
    return lambda text: tuple(map(integer(lowest, highest), text.split(",")))


class Parser(argparse.ArgumentParser):
    """Each flag works with one dash or two, and with dashes for underscores. Errors are one line."""

    def __init__(self, command: str, description: str) -> None:
        super().__init__(f"tilewright {command}", "%(prog)s [flags]", description, allow_abbrev=False)
        self._canonical = {"h": "-h", "help": "--help"}

    def flag(self, *names: str, **options: Any) -> None:
        """A truth flag may stand alone, which means true."""
        if options.get("type") is boolean:
            options.update(nargs="?", const=True, metavar="BOOL")
        self._canonical.update({self._key(name): name for name in names})
        self.add_argument(*names, **options)

    @staticmethod
    def _key(name: str) -> str:
        return name.lstrip("-").replace("-", "_")

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        spelled: list[str] = []
        for word in words:
            name, equals, value = word.partition("=")
            if re.match(r"--?[A-Za-z]", name):
                if self._key(name) not in self._canonical:
                    raise ArgumentError(
                        f"the flag {name} is unknown; {suggest(name, self._canonical.values())}"
                    )
                word = self._canonical[self._key(name)] + equals + value
            elif re.match(r"-[0-9.]+,", word) and spelled:  # a list that starts with a negative number
                word = f"{spelled.pop()}={word}"
            spelled.append(word)
        return self.parse_intermixed_args(spelled)

    def error(self, message: str) -> NoReturn:
        raise ArgumentError(message)
