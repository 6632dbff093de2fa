"""The examples run, and print what the docs say."""

import doctest
import importlib
import pkgutil
import re

import pytest
from support import ROOT, run_python

from tilewright import api

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_tables_match_the_records():
    assert run_python("benchmarks/tables.py", "--check") == ""


@pytest.mark.slow
def test_photograph_example():
    assert run_python("examples/photograph.py").count("equal PyTorch's") == 3


@pytest.mark.slow
def test_resnet_example():
    pytest.importorskip("transformers")
    assert "cat" in run_python("examples/resnet.py")


@pytest.mark.parametrize(
    "name", [*(f"api.{each.name}" for each in pkgutil.iter_modules(api.__path__)), "torch.drop_in"]
)
def test_docstrings(name):
    failed, attempted = doctest.testmod(importlib.import_module(f"tilewright.{name}"))
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    text, names = page.read_text(), {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
