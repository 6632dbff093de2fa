"""Write docs/api.md from the docstrings of the public modules. With --check, only compare.

A docstring is Markdown, with sections in Google's style: "Args:", "Attributes:", "Returns:", "Examples:".
"""

import inspect
import re
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import tilewright
import tilewright.ndimage
import tilewright.torch

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
INTRODUCTION = """\
# API reference

`python scripts/api_reference.py` writes this page from the docstrings. `tw` is `tilewright`.
[Semantics](semantics.md) has the edge cases, and the [glossary](glossary.md) the terms.
"""
WIDTH = 110


def sections(docstring: str) -> dict[str, str]:
    """A docstring's sections by title. The title of the text before the first is ""."""
    text, *rest = re.split(r"^([A-Z][a-z]+):\n(?=    )", docstring, flags=re.MULTILINE)
    pairs = zip(["", *rest[::2]], [text, *rest[1::2]], strict=True)
    return {title: textwrap.dedent(body).strip() for title, body in pairs}


def entries(section: str) -> Iterator[tuple[list[str], str]]:
    """The names and the description of each entry, such as "out, config: As in `max_pool`."."""
    for entry in re.split(r"\n(?=\S)", section):
        names, _, description = entry.partition(": ")
        yield names.split(", "), " ".join(description.split())


def own_docstring(item: Any) -> str:
    """The docstring, unless it is inherited or is the signature that `dataclass` puts in its place."""
    docstring = inspect.cleandoc(item.__doc__ or "")
    return "" if inspect.isclass(item) and docstring.startswith(f"{item.__name__}(") else docstring


def markdown(docstring: str) -> Iterator[str]:
    for title, body in sections(docstring).items():
        if title in ("Args", "Attributes"):
            rows = [f"| {'argument' if title == 'Args' else 'attribute'} | meaning |", "|---|---|"]
            for names, description in entries(body):
                cells = ", ".join(f"`{name}`" for name in names), description.replace("|", r"\|")
                rows.append(f"| {' | '.join(cells)} |")
            yield "\n".join(rows)
            continue
        if title not in ("", "Examples"):
            body = f"**{title}:** {body}"
        for paragraph in filter(None, body.split("\n\n")):
            yield f"```pycon\n{paragraph}\n```" if paragraph.startswith(">>>") else paragraph


def signature(name: str, function: Any) -> str:
    """The call without annotations, wrapped between parameters."""
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    indent = " " * (len(name) + 1)
    return textwrap.fill(f"{name}{bare}", WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def members(item: Any) -> list[str]:
    """A list item for each public method or property of a class that has a docstring of its own."""
    items = []
    for name, member in vars(item).items():
        function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        if name.startswith("_") or not inspect.isfunction(function) or not function.__doc__:
            continue
        if function.__name__ != name:  # an attribute that holds some other function
            continue
        _, *parameters = inspect.signature(function).parameters.values()
        words = [str(each.replace(annotation=each.empty)) for each in parameters]
        call = name if isinstance(member, property) else f"{name}({', '.join(words)})"
        items.append(f"- `{call}`: {own_docstring(function).splitlines()[0]}")
    return items


def public_bases(item: Any) -> list[str]:
    names = []
    for base in item.__bases__:
        if base.__module__.startswith("torch.nn"):
            names.append(f"`torch.nn.{base.__name__}`")
        elif is_exception(base):
            names.append(f"`{base.__name__}`")
    return names


def describe(name: str, item: Any) -> Iterator[str]:
    yield f"### `{name}`"
    if inspect.isfunction(item):
        yield f"```py\n{signature(name, item)}\n```"
    if inspect.isclass(item) and (bases := public_bases(item)):
        yield f"A subclass of {' and '.join(bases)}."
    yield from markdown(own_docstring(item))
    if inspect.isclass(item) and (items := members(item)):
        yield "\n".join(items)
    if inspect.ismodule(item):
        functions = [
            f"`{key}`"
            for key, value in vars(item).items()
            if inspect.isfunction(value) and value.__module__ == item.__name__ and not key.startswith("_")
        ]
        yield textwrap.fill(f"Its functions are {', '.join(sorted(functions))}.", WIDTH)


def links(names: list[str]) -> Iterator[str]:
    """A link to each name's heading. GitHub numbers the anchors that differ only in case."""
    seen: Counter[str] = Counter()
    for name in names:
        anchor = name.replace(".", "").lower()
        suffix = f"-{seen[anchor]}" if seen[anchor] else ""
        seen[anchor] += 1
        yield f"[`{name}`](#{anchor}{suffix})"


def chapter(prefix: str, module: ModuleType) -> Iterator[str]:
    items = {f"{prefix}.{name}": getattr(module, name) for name in module.__all__ if name != "__version__"}
    # Functions come first, then classes, then errors and warnings.
    names = sorted(items, key=lambda name: (is_exception(items[name]), inspect.isclass(items[name]), name))
    yield f"## `{module.__name__}`"
    yield ",\n".join(links(names))
    for name in names:
        yield from describe(name, items[name])


def is_exception(item: Any) -> bool:
    return inspect.isclass(item) and issubclass(item, Exception)


def page() -> str:
    paragraphs = [
        *chapter("tw", tilewright),
        *chapter("tw.ndimage", tilewright.ndimage),
        *chapter("tw.torch", tilewright.torch),
    ]
    return INTRODUCTION + "\n" + "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(page(), "utf-8")
    elif PAGE.read_text("utf-8") != page():
        sys.exit(f"{PAGE} differs from the docstrings; run python scripts/api_reference.py")
