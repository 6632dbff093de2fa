"""Argument parsing in CK's `-key=value` style."""

from __future__ import annotations

import argparse
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tilewright.core.arguments import INT32_MAX
from tilewright.core.errors import ArgumentError, suggest

_BOOLEANS = {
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
    if text.lower() not in _BOOLEANS:
        raise argparse.ArgumentTypeError(f"{text!r} is not a truth value; use true, false, 1 or 0")
    return _BOOLEANS[text.lower()]


def integer(lowest: int, highest: int = INT32_MAX) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"\s*[-+]?[0-9]{1,19}\s*", text) or not lowest <= int(text) <= highest:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {lowest} to {highest}")
        return int(text)

    return read


def integers(lowest: int, highest: int = INT32_MAX) -> Callable[[str], tuple[int, ...]]:
    return lambda text: tuple(map(integer(lowest, highest), text.split(",")))


class Parser(argparse.ArgumentParser):
    """A parser whose flags take one dash or two, and dashes for underscores. Errors are one line.

    The flags that it returns include `typed`, the set of the keys that the user wrote.
    """

    def __init__(self, command: str, description: str) -> None:
        super().__init__(
            f"tilewright {command}", "%(prog)s [flags]", description, allow_abbrev=False, add_help=False
        )
        self._canonical: dict[str, str] = {}
        self.flag("--help", action="help", help="show this message; so does -h alone")

    def flag(self, *names: str, **options: Any) -> None:
        """Add a flag. One of type `boolean` may stand alone, which means true."""
        if options.get("type") is boolean:
            options.update(nargs="?", const=True, metavar="BOOL")
        self._canonical.update({self.key(name): name for name in names})
        self.add_argument(*names, **options)

    @staticmethod
    def key(name: str) -> str:
        """A flag's name without its dashes, which is also its attribute in the parsed flags."""
        return name.lstrip("-").replace("-", "_")

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        spelled: list[str] = []
        typed = set()
        for word, following in itertools.zip_longest(words, words[1:], fillvalue=""):
            if word in ("-h", "--h") and not ("h" in self._canonical and following.isdigit()):
                word = "--help"  # with a number, it is a height
            name, equals, value = word.partition("=")
            if re.match(r"--?[A-Za-z]", name):
                if self.key(name) not in self._canonical:
                    raise ArgumentError(
                        f"the flag {name} is unknown; {suggest(name, self._canonical.values())}"
                    )
                typed.add(self.key(name))
                word = self._canonical[self.key(name)] + equals + value
            elif re.match(r"-[0-9.]+,", word) and spelled:  # a list that starts with a negative number
                word = f"{spelled.pop()}={word}"
            spelled.append(word)
        return self.parse_intermixed_args(spelled, argparse.Namespace(typed=typed))

    def error(self, message: str) -> NoReturn:
        raise ArgumentError(message)
